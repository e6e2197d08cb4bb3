// RUN: msa-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @region_arguments(%x: !x) {
  // expected-error @+1 {{got 2 arguments; write mask(%b, %h, %i, %j)}}
  %out, %lse = flashmsa.attention %x, %x, %x mask(%i, %j) {
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @mask_after_score(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    flashmsa.yield %s : f32
  // expected-error @+1 {{write one mask region, before the score region}}
  } mask(%b, %h, %i, %j) {
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @one_result(%x: !x) {
  // expected-error @+1 {{expected two result types}}
  %out = flashmsa.attention %x, %x, %x : (!x, !x, !x) -> !x
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @missing_lse(%x: !x, %l: !lse) {
  // expected-error @+1 {{has 2 outputs and 1 lses}}
  %out, %lse = flashmsa.merge outputs(%x, %x) lses(%l) : (!x, !x, !lse) -> (!x, !lse)
  return
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @parameter_name(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // expected-error @+1 {{expected 'left' and its value}}
    %keep = flashmsa.window %i, %j right 0
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}
