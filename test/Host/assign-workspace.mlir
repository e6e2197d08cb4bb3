// RUN: msa-opt %s --flashmsa-assign-workspace --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

func.func private @flashmsaRtMultiprocessorCount() -> i64

// CHECK-LABEL: func @aligned_views(
// CHECK-SAME: %[[WORKSPACE:arg1]]: memref<?xi8> {flashmsa.workspace})
// CHECK-DAG: memref.view %[[WORKSPACE]][%c0][] : memref<?xi8> to memref<3xf32>
// CHECK-DAG: memref.view %[[WORKSPACE]][%c64][] : memref<?xi8> to memref<20xf32>
// CHECK: cf.assert {{.*}} "the workspace is smaller than aligned_views_workspace_size asks for"
// CHECK: cf.assert {{.*}} "the workspace is null or not aligned to 64 bytes"
// CHECK-NOT: memref.{{(de)?}}alloc
// CHECK-LABEL: func @aligned_views_workspace_size(
// CHECK: return %c192
func.func @aligned_views(%value: f32) {
  %a = memref.alloc() : memref<3xf32>
  linalg.fill ins(%value : f32) outs(%a : memref<3xf32>)
  memref.dealloc %a : memref<3xf32>
  %b = memref.alloc() : memref<20xf32>
  linalg.fill ins(%value : f32) outs(%b : memref<20xf32>)
  return
}

// CHECK-LABEL: func @checks_come_first(
// CHECK: cf.assert %arg2, "late"
// CHECK: linalg.fill
// CHECK-NOT: cf.assert
// CHECK-LABEL: func @checks_come_first_workspace_size(
// CHECK: cf.assert %arg2, "late"
func.func @checks_come_first(%x: memref<f32, strided<[], offset: ?>>, %value: f32, %valid: i1) {
  linalg.fill ins(%value : f32) outs(%x : memref<f32, strided<[], offset: ?>>)
  cf.assert %valid, "late"
  return
}

// CHECK-LABEL: func @from_address_and_device_workspace_size(
// CHECK-DAG: memref.extract_aligned_pointer_as_index %arg0
// CHECK-DAG: call @flashmsaRtMultiprocessorCount
// CHECK: cf.assert {{.*}} "the size of a temporary is negative or overflows"
func.func @from_address_and_device(%x: memref<f32, strided<[], offset: ?>>) {
  %c15 = arith.constant 15 : index
  %address = memref.extract_aligned_pointer_as_index %x : memref<f32, strided<[], offset: ?>> -> index
  %rows = arith.andi %address, %c15 : index
  %count = call @flashmsaRtMultiprocessorCount() : () -> i64
  %columns = arith.index_cast %count : i64 to index
  %0 = memref.alloc(%rows, %columns) : memref<?x?xf32>
  return
}

// -----

func.func @from_contents(%size: memref<index, strided<[], offset: ?>>) {
  %n = memref.load %size[] : memref<index, strided<[], offset: ?>>
  // expected-error @+1 {{the size of this temporary depends on the contents of a tensor}}
  %0 = memref.alloc(%n) : memref<?xf32>
  return
}

// -----

func.func @in_parallel_loop(%n: index) {
  scf.forall (%i) in (%n) {
    // expected-error @+1 {{the points of a parallel loop would share this temporary}}
    %0 = memref.alloc() : memref<4xf32>
  }
  return
}
