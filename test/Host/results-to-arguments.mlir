// RUN: msa-opt %s --flashmsa-results-to-arguments --split-input-file --verify-diagnostics | FileCheck %s

!any = memref<?xf32, strided<[?], offset: ?>>

// CHECK-LABEL: func @in_place(
// CHECK-SAME: %[[N:.*]]: index, %{{.*}}: f32, %[[OUT:.*]]: memref<?xf32, strided<[?], offset: ?>> {flashmsa.result}) {
// CHECK: %[[SIZE:.*]] = memref.dim %[[OUT]]
// CHECK: %[[SAME:.*]] = arith.cmpi eq, %[[SIZE]], %[[N]]
// CHECK: cf.assert %[[SAME]], "result 0 has the wrong size along axis 0"
// CHECK-NEXT: linalg.fill {{.*}} outs(%[[OUT]]
// CHECK-NOT: memref.copy
// CHECK-LABEL: func @in_place_result_shapes(
// CHECK-NEXT: return %arg0 : index
func.func @in_place(%n: index, %value: f32) -> !any {
  %0 = memref.alloc(%n) : memref<?xf32>
  linalg.fill ins(%value : f32) outs(%0 : memref<?xf32>)
  %1 = memref.cast %0 : memref<?xf32> to !any
  return %1 : !any
}

// CHECK-LABEL: func @needs_layout(
// CHECK: %[[TEMPORARY:.*]] = memref.alloc
// CHECK: memref.copy %[[TEMPORARY]], %arg1
func.func @needs_layout(%value: f32) -> memref<2x2xf32> {
  %0 = memref.alloc() : memref<2x2xf32>
  %flat = memref.collapse_shape %0 [[0, 1]] : memref<2x2xf32> into memref<4xf32>
  linalg.fill ins(%value : f32) outs(%flat : memref<4xf32>)
  return %0 : memref<2x2xf32>
}

// CHECK-LABEL: func @open_layouts(
// CHECK-SAME: %[[N:.*]]: index, %[[OUT:.*]]: memref<?xf32, strided<[?], offset: ?>> {flashmsa.result}) {
// CHECK: memref.alloc(%[[N]]) : memref<?xf32>
// CHECK-NOT: memref.alloc
// CHECK: memref.extract_strided_metadata %[[OUT]]
// CHECK-NOT: memref.copy
// CHECK: return
func.func @open_layouts(%n: index) -> !any {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %result = memref.alloc(%n)[%c0, %c1] : !any
  %temporary = memref.alloc(%n)[%c0, %c1] : !any
  %layout:4 = memref.extract_strided_metadata %result : !any -> memref<f32>, index, index, index
  return %result : !any
}

memref.global "private" constant @ones : memref<2xf32> = dense<1.0>

// CHECK-LABEL: func @argument_constant_and_twice(
// CHECK: %[[ONES:.*]] = memref.get_global
// CHECK-NOT: memref.alloc
// CHECK: memref.copy %arg0, %arg1
// CHECK: memref.copy %[[ONES]], %arg2
// CHECK: memref.copy %arg3, %arg4
func.func @argument_constant_and_twice(%x: !any) -> (!any, memref<2xf32>, memref<3xf32>, memref<3xf32>) {
  %ones = memref.get_global @ones : memref<2xf32>
  %0 = memref.alloc() : memref<3xf32>
  return %x, %ones, %0, %0 : !any, memref<2xf32>, memref<3xf32>, memref<3xf32>
}

// -----

func.func @from_contents(%size: memref<index, strided<[], offset: ?>>) -> memref<?xf32> {
  %n = memref.load %size[] : memref<index, strided<[], offset: ?>>
  %0 = memref.alloc(%n) : memref<?xf32>
  // expected-error @+1 {{the shape of result 0 depends on the contents of a tensor}}
  return %0 : memref<?xf32>
}

// -----

func.func @f() {
  return
}

// expected-error @+1 {{the name 'f_result_shapes' is needed for a function derived from 'f'}}
func.func @f_result_shapes() {
  return
}
