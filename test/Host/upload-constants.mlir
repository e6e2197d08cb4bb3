// RUN: msa-opt %s --flashmsa-upload-constants | FileCheck %s

memref.global "private" constant @ones : memref<2xf32> = dense<1.0>

// CHECK-LABEL: func @uploaded_once
// CHECK-NEXT: %[[HOST:.*]] = memref.get_global @ones
// CHECK-NEXT: %[[DEVICE:.*]] = memref.alloc
// CHECK-NEXT: gpu.memcpy %[[DEVICE]], %[[HOST]]
// CHECK-NEXT: memref.copy %[[DEVICE]], %arg0
// CHECK-NEXT: memref.copy %[[DEVICE]], %arg1
func.func @uploaded_once(%a: memref<2xf32>, %b: memref<2xf32>) {
  %0 = memref.get_global @ones : memref<2xf32>
  memref.copy %0, %a : memref<2xf32> to memref<2xf32>
  %1 = memref.get_global @ones : memref<2xf32>
  memref.copy %1, %b : memref<2xf32> to memref<2xf32>
  return
}
