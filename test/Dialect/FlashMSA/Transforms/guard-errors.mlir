// RUN: msa-opt %s --flashmsa-guard --verify-diagnostics
// RUN: msa-opt %s --flashmsa-decompose --verify-diagnostics

!x = tensor<1x4x128x64xf16>
!lse = tensor<1x4x128xf32>

func.func @unknown_op(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    // expected-error @+1 {{'tensor.splat' op cannot be lowered in a mask or score region}}
    %row = tensor.splat %s : tensor<4xf32>
    flashmsa.yield %s : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

func.func @wide_integer(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    // expected-error @+1 {{gives 'i128' in a mask or score region}}
    %wide = arith.index_cast %i : index to i128
    flashmsa.yield %s : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

func.func private @external(f32) -> f32

func.func @call(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    // expected-error @+1 {{call a function that can be inlined}}
    %changed = func.call @external(%s) : (f32) -> f32
    flashmsa.yield %changed : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}
