// RUN: msa-opt %s --flashmsa-derive-backward --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @train_backward
// CHECK: %dq, %dk, %dv, %dsinks = flashmsa.attention_backward
// CHECK-SAME: kv_lengths(%arg2 : tensor<2xi32>) sinks(%arg1 : tensor<4xf32>) weight(
// CHECK-NEXT: flashmsa.dropout
// CHECK: return %{{.*}}, %dsinks :
!x = tensor<2x4x8x64xf16>
func.func @train(%x: !x, %sinks: tensor<4xf32>, %n: tensor<2xi32>, %seed: i64) -> !x {
  %rate = arith.constant 0.25 : f32
  %out, %lse = flashmsa.attention %x, %x, %x kv_lengths(%n : tensor<2xi32>) sinks(%sinks : tensor<4xf32>)
      weight(%b, %h, %i, %j) {
        %w = flashmsa.dropout %b, %h, %i, %j rate %rate seed %seed
        flashmsa.yield %w : f32
      } : (!x, !x, !x) -> (!x, tensor<2x4x8xf32>)
  return %out : !x
}

// -----

!x = tensor<2x4x8x64xf16>
func.func @learned_weight(%x: !x, %w: f32) -> !x {
  // expected-error @+1 {{has a weight region that depends on a float argument}}
  %out, %lse = flashmsa.attention %x, %x, %x weight(%b, %h, %i, %j) {
    flashmsa.yield %w : f32
  } : (!x, !x, !x) -> (!x, tensor<2x4x8xf32>)
  return %out : !x
}

// -----

!x = tensor<2x4x8x64xf16>
func.func @scaled(%x: !x, %s: tensor<1x1xf32>) -> !x {
  // expected-error @+1 {{has k_scale, and attention with it has no backward pass}}
  %out, %lse = flashmsa.attention %x, %x, %x k_scale(%s : tensor<1x1xf32>)
      : (!x, !x, !x) -> (!x, tensor<2x4x8xf32>)
  return %out : !x
}
