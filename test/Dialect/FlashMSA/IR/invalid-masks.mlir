// RUN: msa-opt %s --split-input-file --verify-diagnostics

func.func @outside(%i: index) {
  // expected-error @+1 {{move it into that op's mask or score region}}
  %keep = flashmsa.causal %i, %i
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @too_small(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // expected-error @+1 {{has step 0; make it at least 1}}
    %keep = flashmsa.strided %i, %j step 0
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @missing(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // expected-error @+1 {{needs a value for each of its 2 parameters}}
    %keep = "flashmsa.window"(%i, %j) <{static_parameters = array<i64: 1>}> : (index, index) -> i1
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @table_rank(%x: !x, %ids: tensor<i32>) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // expected-error @+1 {{must be [length] or [batch, length] tensor}}
    %keep = flashmsa.documents %i, %j, %ids : tensor<i32>
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}
