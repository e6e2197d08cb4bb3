// RUN: msa-opt %s --split-input-file --verify-diagnostics --flashmsa-prepare-functions \
// RUN:   --one-shot-bufferize=bufferize-function-boundaries --canonicalize \
// RUN:   --flashmsa-results-to-arguments | FileCheck %s

!x = tensor<?x2x?x8xf16>

// CHECK-LABEL: func @in_place(
// CHECK-NOT: {{flashmsa.result|memref.alloc|memref.copy}}
// CHECK: scf.parallel
// CHECK: memref.store %{{.*}}, %arg1[
// CHECK: memref.store %{{.*}}, %arg2[
// CHECK-NOT: {{scf.parallel|memref.alloc|memref.copy}}
// CHECK-LABEL: func @in_place_result_shapes(
func.func @in_place(%x: !x, %k: !x {flashmsa.updated_by = 0}, %v: !x {flashmsa.updated_by = 1}, %at: tensor<?xi32>) -> (!x, !x) {
  %0:2 = flashmsa.append %x, %x into %k, %v at(%at : tensor<?xi32>) : !x, !x into !x, !x
  return %0#0, %0#1 : !x, !x
}

// An argument without the mark is never written.
// CHECK-LABEL: func @one_marked(
// CHECK: memref.copy %arg1, %[[COPY:[a-z0-9_]+]]
// CHECK: memref.store %{{.*}}, %[[COPY]][
// CHECK: memref.store %{{.*}}, %arg2[
func.func @one_marked(%x: !x, %k: !x, %v: !x {flashmsa.updated_by = 1}, %at: tensor<?xi32>) -> (!x, !x) {
  %0:2 = flashmsa.append %x, %x into %k, %v at(%at : tensor<?xi32>) : !x, !x into !x, !x
  return %0#0, %0#1 : !x, !x
}

// -----

// expected-error @+1 {{'flashmsa.updated_by' of argument 0 is not the number of a result}}
func.func @no_result(%x: tensor<4xf32> {flashmsa.updated_by = 1}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{names result 0, which already updates another argument}}
func.func @twice(%x: tensor<4xf32> {flashmsa.updated_by = 0}, %y: tensor<4xf32> {flashmsa.updated_by = 0}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{both must be tensors of one type}}
func.func @other_type(%x: tensor<4xf32>, %y: tensor<5xf32> {flashmsa.updated_by = 0}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
