// RUN: msa-opt %s --flashmsa-guard | FileCheck %s --implicit-check-not=cf.assert
// RUN: msa-opt %s --flashmsa-guard --canonicalize | FileCheck %s --check-prefix=UNUSED

// The checks do not keep an unused op alive.
// UNUSED-NOT: = flashmsa

!any = tensor<?x?x?x?xf16>
!static = tensor<1x4x128x64xf16>

// CHECK-LABEL: @dynamic
// CHECK: cf.assert {{.*}} "flashmsa.attention: the key and the query differ in batch size"
// CHECK: cf.assert {{.*}} the value and the key differ in batch size
// CHECK: cf.assert {{.*}} the value and the key differ in head count
// CHECK: cf.assert {{.*}} the value and the key differ in length
// CHECK: cf.assert {{.*}} the key and the query differ in dim
// CHECK: cf.assert {{.*}} the log-sum-exp and the query differ in head count
// CHECK: cf.assert {{.*}} the query's heads are not a whole multiple of the key's
// CHECK: cf.assert {{.*}} the query's dim is not from 1 to 256
// CHECK-COUNT-3: cf.assert {{.*}} the query's {{.*}} is above 2147483647
// CHECK: cf.assert {{.*}} the value's dim is not from 1 to 256
// CHECK-COUNT-3: cf.assert {{.*}} the value's {{.*}} is above 2147483647
func.func @dynamic(%q: !any, %k: !any, %v: !any) {
  %out, %lse = flashmsa.attention %q, %k, %v : (!any, !any, !any) -> (!any, tensor<?x4x?xf32>)
  return
}

// CHECK-LABEL: @static
func.func @static(%x: !static) {
  %out, %lse = flashmsa.attention %x, %x, %x
      : (!static, !static, !static) -> (!static, tensor<1x4x128xf32>)
  return
}

// CHECK-LABEL: @merge
// CHECK: cf.assert {{.*}} "flashmsa.merge: the log-sum-exp of part 0 and part 0 differ in length"
func.func @merge(%x: !static, %l: tensor<1x4x?xf32>) {
  %out, %lse = flashmsa.merge outputs(%x) lses(%l)
      : (!static, tensor<1x4x?xf32>) -> (!static, tensor<1x4x128xf32>)
  return
}

// CHECK-LABEL: @linalg
// CHECK: cf.assert {{.*}} "linalg.matmul: the operands differ in size along loop 2"
func.func @linalg(%a: tensor<2x?xf32>, %b: tensor<?x2xf32>, %c: tensor<2x2xf32>) {
  %0 = linalg.matmul ins(%a, %b : tensor<2x?xf32>, tensor<?x2xf32>) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// CHECK-LABEL: @backward
// CHECK: cf.assert {{.*}} "flashmsa.attention_backward: the output and the query differ in length"
// CHECK: cf.assert {{.*}} the output and its gradient differ in shape
// CHECK: cf.assert {{.*}} the log-sum-exp and its gradient differ in shape
// CHECK: cf.assert {{.*}} 'wrt' operand 0 and its gradient differ in shape
// CHECK: cf.assert {{.*}} "flashmsa.attention_backward: a table that a region reads is empty"
func.func @backward(%x: !static, %out: tensor<1x4x?x64xf16>, %lse: tensor<1x4x128xf32>,
                    %dlse: tensor<1x4x?xf32>, %table: tensor<?xf32>) {
  %d:4 = flashmsa.attention_backward %x, %x, %x, %out, %lse, %x
      dlse(%dlse : tensor<1x4x?xf32>) wrt(%table : tensor<?xf32>)
      score(%s, %b, %h, %i, %j) {
        %y = tensor.extract %table[%j] : tensor<?xf32>
        flashmsa.yield %y : f32
      }
      : (!static, !static, !static, tensor<1x4x?x64xf16>, tensor<1x4x128xf32>, !static)
        -> (!static, !static, !static, tensor<8xf32>)
  return
}
