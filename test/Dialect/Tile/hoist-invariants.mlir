// RUN: msa-opt %s --tile-hoist-invariants | FileCheck %s

// CHECK-LABEL: func @hoist
// CHECK:       memref.dim
// CHECK:       arith.subi
// CHECK:       tile.kernel
// CHECK-NEXT:    memref.load
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    arith.divui
func.func @hoist(%table: memref<?xf32>, %x: f32, %n: index) {
  tile.kernel {
    %c0 = arith.constant 0 : index
    %size = memref.dim %table, %c0 : memref<?xf32>
    %last = arith.subi %size, %n : index
    %entry = memref.load %table[%last] : memref<?xf32>
    %rounded = math.exp %x : f32
    %may_trap = arith.divui %size, %n : index
  }
  return
}
