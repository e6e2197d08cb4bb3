// RUN: msa-opt %s --split-input-file --verify-diagnostics

// (1) to (8) are checked as for the forward op.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @forward_types(%x: !x, %lse: !lse, %y: tensor<1x4x9x64xf16>) {
  // expected-error @+1 {{the output has length 9 but the query has 8}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %y, %lse, %y
      : (!x, !x, !x, tensor<1x4x9x64xf16>, !lse, tensor<1x4x9x64xf16>) -> (!x, !x, !x)
  return
}

// -----

// And so are (9) and (10).
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @forward_regions(%x: !x, %lse: !lse) {
  // expected-error @+3 {{ends a mask region}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      mask(%b, %h, %i, %j) {
        flashmsa.yield %i : index
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// -----

// (12)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @output_element(%x: !x, %lse: !lse, %y: tensor<1x4x8x64xf32>) {
  // expected-error @+1 {{the gradient of the output has type 'tensor<1x4x8x64xf32>'; make it 'tensor<1x4x8x64xf16>'}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %y
      : (!x, !x, !x, !x, !lse, tensor<1x4x8x64xf32>) -> (!x, !x, !x)
  return
}

// -----

// (13)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @lse_shape(%x: !x, %lse: !lse, %y: tensor<8xf32>) {
  // expected-error @+1 {{the gradient of the log-sum-exp has type 'tensor<8xf32>'}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x dlse(%y : tensor<8xf32>)
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// -----

// (14)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @query_shape(%x: !x, %lse: !lse) {
  // expected-error @+1 {{the gradient of the query has type 'tensor<1x4x9x64xf16>'}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      : (!x, !x, !x, !x, !lse, !x) -> (tensor<1x4x9x64xf16>, !x, !x)
  return
}

// -----

// (14)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @key_element(%x: !x, %lse: !lse) {
  // expected-error @+1 {{the gradient of the key has type 'tensor<1x4x8x64xf32>'}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      : (!x, !x, !x, !x, !lse, !x) -> (!x, tensor<1x4x8x64xf32>, !x)
  return
}

// -----

// (14)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @value_rank(%x: !x, %lse: !lse) {
  // expected-error @+1 {{the gradient of the value has type 'tensor<?xf16>'}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, tensor<?xf16>)
  return
}

// -----

// (15)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @integer_wrt(%x: !x, %lse: !lse, %w: i32) {
  // expected-error @+1 {{'wrt' operand 0 has type 'i32'}}
  %d:4 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x wrt(%w : i32)
      score(%s, %b, %h, %i, %j, %a) {
        flashmsa.yield %s : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<f32>)
  return
}

// -----

// (15)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @no_score(%x: !x, %lse: !lse, %w: f32) {
  // expected-error @+1 {{has 'wrt' operands but no score region}}
  %d:4 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x wrt(%w : f32)
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<f32>)
  return
}

// -----

// (15)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @no_argument(%x: !x, %lse: !lse, %w: f32) {
  // expected-error @+1 {{has the wrong arguments in its score region}}
  %d:4 = "flashmsa.attention_backward"(%x, %x, %x, %x, %lse, %x, %w)
      <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 1, 0>}> ({}, {
  ^bb0(%s: f32, %b: index, %h: index, %i: index, %j: index):
    flashmsa.yield %w : f32
  }) : (!x, !x, !x, !x, !lse, !x, f32) -> (!x, !x, !x, tensor<f32>)
  return
}

// -----

// (16)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @wrt_element(%x: !x, %lse: !lse, %w: tensor<3xf16>) {
  // expected-error @+1 {{the gradient of 'wrt' operand 0 has type 'tensor<3xf16>'; make it 'tensor<3xf32>'}}
  %d:4 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x wrt(%w : tensor<3xf16>)
      score(%s, %b, %h, %i, %j, %a) {
        flashmsa.yield %s : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<3xf16>)
  return
}

// -----

// (16)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @spare_result(%x: !x, %lse: !lse) {
  // expected-error @+1 {{has 0 'wrt' operands and 1 results for them}}
  %d:4 = "flashmsa.attention_backward"(%x, %x, %x, %x, %lse, %x)
      <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}> ({}, {})
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<f32>)
  return
}

// -----

// A gradient would be 0 only because the region names something else.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @unused_wrt(%x: !x, %lse: !lse, %w: f32) {
  // expected-error @+1 {{does not use 'wrt' operand 0}}
  %d:4 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x wrt(%w : f32)
      score(%s, %b, %h, %i, %j) {
        flashmsa.yield %s : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<f32>)
  return
}

// -----

// The uses cannot go to both.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @repeated_wrt(%x: !x, %lse: !lse, %w: f32) {
  // expected-error @+1 {{does not use 'wrt' operand 1}}
  %d:5 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x wrt(%w, %w : f32, f32)
      score(%s, %b, %h, %i, %j) {
        flashmsa.yield %w : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<f32>, tensor<f32>)
  return
}

// -----

// The text has a result for each operand that gets a gradient.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @missing_result(%x: !x, %lse: !lse) {
  // expected-error @+2 {{expected a result type for the gradient of the query, the key, the value and each}}
  %d:2 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x)
  return
}
