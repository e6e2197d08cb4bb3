// RUN: msa-opt %s --split-input-file --verify-diagnostics --flashmsa-derive-backward=deterministic | FileCheck %s
// RUN: msa-opt %s --split-input-file --verify-diagnostics --flashmsa-derive-backward=precise | FileCheck %s --check-prefix=PRECISE

// PRECISE: flashmsa.attention_backward
// PRECISE: {flashmsa.precise} :

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>

// The unused scalar gets zeros, and the integers get nothing.
// CHECK-LABEL: func.func @plain_backward(
// CHECK-SAME:    %arg4: tensor<8xi32>, %arg5: tensor<1x4x8x64xf16>)
// CHECK-SAME:    -> (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<f32>)
// CHECK-NEXT:    %out, %lse = flashmsa.attention %arg0, %arg1, %arg2
// CHECK:         flashmsa.attention_backward %arg0, %arg1, %arg2, %out, %lse, %arg5 deterministic mask
// CHECK-NEXT:      flashmsa.documents
// CHECK:         %[[ZERO:.*]] = linalg.fill
// CHECK-NEXT:    return %dq, %dk, %dv, %[[ZERO]]
func.func @plain(%q: !x, %k: !x, %v: !x, %unused: f32, %ids: tensor<8xi32>) -> !x {
  %out, %lse = flashmsa.attention %q, %k, %v mask(%b, %h, %i, %j) {
    %keep = flashmsa.documents %i, %j, %ids : tensor<8xi32>
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// CHECK-LABEL: func.func @scaled_backward(
// CHECK:         %[[ONE:.*]] = arith.constant 1.0
// CHECK:         dlse(%arg2 : {{.*}}) scale(%[[ONE]]) wrt(%arg1 : f32)
// CHECK-NEXT:      arith.mulf %s, %wrt
func.func @scaled(%x: !x, %scale: f32) -> !lse {
  %out, %lse = flashmsa.attention %x, %x, %x scale(%scale) : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}

// No gradient flows into a mask, so any op may compute its tables.
// CHECK-LABEL: func.func @routed_backward(
// CHECK-NOT:     wrt
// CHECK:         return
func.func @routed(%x: !x, %logits: tensor<8xf32>, %least: f32) -> !x {
  %gates = math.exp %logits : tensor<8xf32>
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    %gate = tensor.extract %gates[%j] : tensor<8xf32>
    %keep = arith.cmpf ogt, %gate, %least : f32
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// CHECK-LABEL: func.func @no_attention(
// CHECK-NOT: func.func @no_attention_backward
func.func @no_attention(%x: !x) -> !x {
  return %x : !x
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @other_op(%x: !x) -> !x {
  // expected-error @+1 {{'math.exp' op cannot be differentiated}}
  %q = math.exp %x : !x
  %out, %lse = flashmsa.attention %q, %x, %x : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @second(%x: !x, %lse: !lse) -> !x {
  // expected-error @+1 {{attention has no second derivative}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return %d#0 : !x
}

// -----

!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func private @taken_backward()
// expected-error @+1 {{the name 'taken_backward' is taken}}
func.func @taken(%x: !x) -> !x {
  %out, %lse = flashmsa.attention %x, %x, %x : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// -----

!x = tensor<1x4x8x64xbf16>
!wide = tensor<1x4x8x64xf32>

// The remainder's gradient, %arg4, goes nowhere.
// CHECK-LABEL: func.func @rounded_backward(
// CHECK:         %[[DOUT:.*]] = linalg.generic {{.*}} ins(%arg3 :
// CHECK:         flashmsa.attention_backward %arg0, %arg1, %arg2, %out, %lse, %[[DOUT]] deterministic {flashmsa.precise}
func.func @rounded(%q: !x, %k: !x, %v: !x) -> (!x, !x) {
  %wide, %lse = flashmsa.attention %q, %k, %v {flashmsa.precise}
      : (!x, !x, !x) -> (!wide, tensor<1x4x8xf32>)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  return %out, %remainder : !x, !x
}
