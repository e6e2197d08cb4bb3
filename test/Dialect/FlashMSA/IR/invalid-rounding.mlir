// RUN: msa-opt %s --split-input-file --verify-diagnostics

// (1)
func.func @narrow_input(%x: tensor<1x2x8x16xf16>) {
  // expected-error @+1 {{must be 4D tensor of 32-bit float values}}
  %r:2 = flashmsa.round %x : tensor<1x2x8x16xf16> to tensor<1x2x8x16xf16>
  return
}

// -----

// (2)
func.func @other_shape(%x: tensor<1x2x8x16xf32>) {
  // expected-error @+1 {{all of {input, output} have same shape}}
  %r:2 = flashmsa.round %x : tensor<1x2x8x16xf32> to tensor<1x2x9x16xf16>
  return
}

// -----

// (1)
func.func @two_shapes(%x: tensor<1x2x8x16xf16>, %y: tensor<1x2x9x16xbf16>) {
  // expected-error @+1 {{the remainder has the output's shape and is of bf16}}
  %r = "flashmsa.restore"(%x, %y) : (tensor<1x2x8x16xf16>, tensor<1x2x9x16xbf16>) -> tensor<1x2x8x16xf32>
  return
}

// -----

// (2)
func.func @narrow_result(%x: tensor<1x2x8x16xbf16>) {
  // expected-error @+1 {{must be 4D tensor of 32-bit float values}}
  %r = flashmsa.restore %x, %x : tensor<1x2x8x16xbf16> to tensor<1x2x8x16xf16>
  return
}
