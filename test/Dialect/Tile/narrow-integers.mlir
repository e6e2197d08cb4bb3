// RUN: msa-opt %s --tile-narrow-integers --canonicalize | FileCheck %s

// A difference of positions fits 32 bits. Its square does not.
// CHECK-LABEL: func @narrow
// CHECK:       %[[D:.*]] = arith.subi %{{.*}}, %{{.*}} : i32
// CHECK:       %[[WIDE:.*]] = arith.index_cast %[[D]] : i32 to index
// CHECK:       arith.muli %[[WIDE]], %[[WIDE]] : index
// CHECK:       arith.divui %{{.*}}, %c64_i32
// CHECK:       arith.floordivsi %[[D]], %c64_i32
func.func @narrow(%n: index, %out: memref<3xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  tile.kernel {
    tile.grid(%n, %n, %n by 64) sharers %n bytes %n do {
    ^bb0(%b: index, %i: index, %j: index):
      %d = arith.subi %i, %j : index
      %square = arith.muli %d, %d : index
      %natural = arith.floordivsi %i, %c64 : index
      %signed = arith.floordivsi %d, %c64 : index
      memref.store %square, %out[%c0] : memref<3xindex>
      memref.store %natural, %out[%c1] : memref<3xindex>
      memref.store %signed, %out[%c2] : memref<3xindex>
      tile.yield
    }
  }
  return
}
