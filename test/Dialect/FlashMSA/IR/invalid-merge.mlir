// RUN: msa-opt %s --split-input-file --verify-diagnostics

// (1)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @no_parts(%x: !x) {
  // expected-error @+1 {{needs at least one output}}
  %out, %lse = flashmsa.merge outputs() lses() : () -> (!x, !lse)
  return
}

// -----

// (2)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @shapes(%x: !x, %l: !lse) {
  // expected-error @+1 {{the output has dim 32 but part 0 has 64}}
  %out, %lse = flashmsa.merge outputs(%x) lses(%l) : (!x, !lse) -> (tensor<1x4x8x32xf16>, !lse)
  return
}

// -----

// (2)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @element_type(%x: !x, %l: !lse) {
  // expected-error @+1 {{use f16, bf16 or f32}}
  %out, %lse = flashmsa.merge outputs(%x) lses(%l) : (!x, !lse) -> (tensor<1x4x8x64xi8>, !lse)
  return
}

// -----

// (3)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @lse_shape(%x: !x, %l: tensor<1x4x9xf32>) {
  // expected-error @+1 {{the log-sum-exp of part 0 has length 9 but part 0 has 8}}
  %out, %lse = flashmsa.merge outputs(%x) lses(%l) : (!x, tensor<1x4x9xf32>) -> (!x, !lse)
  return
}
