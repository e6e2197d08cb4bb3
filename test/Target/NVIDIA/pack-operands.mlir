// RUN: msa-opt %s --hopper-pack-operands | FileCheck %s

!buffer = memref<?x20xf16, strided<[?, ?], offset: ?>>

// A copy, and its memory, are paid for only by a buffer that needs them.
// CHECK-LABEL: func @pack
// CHECK-SAME:  %[[IN:[^:]*]]: memref
// CHECK-SAME:  %[[OUT:[^:]*]]: memref
// CHECK:       %[[SIZE:.*]] = arith.select %[[PACKS:[^,]*]], %{{.*}}, %c0
// CHECK:       memref.alloc(%[[SIZE]])
// CHECK:       %[[SOURCE:.*]] = arith.select %[[PACKS]], %[[PACKED:[^,]*]],
// CHECK:       scf.if %[[PACKS]]
// CHECK-NEXT:    memref.copy %{{.*}}, %[[PACKED]]
// CHECK:       %[[TARGET:.*]] = arith.select %[[UNPACKS:[^,]*]], %[[STAND_IN:reinterpret[^,]*]],
// CHECK:       tile.kernel
// CHECK:         tile.push %{{.*}}, %[[SOURCE]]
// CHECK:         tile.store %{{.*}}, %[[TARGET]]
// CHECK:       scf.if %[[UNPACKS]]
// CHECK-NEXT:    memref.copy %[[STAND_IN]]
func.func @pack(%in: !buffer, %out: !buffer, %row: index, %x: tensor<64x32xf16>) {
  tile.kernel {
    %ring = tile.alloc : !tile.ring<2 of <64x32xf16>>
    %staging = tile.alloc : !tile.shared<64x64xf16>
    tile.push %ring, %in[%row] : !buffer -> !tile.ring<2 of <64x32xf16>>
    tile.store %x, %out[%row] via(%staging : !tile.shared<64x64xf16>) : tensor<64x32xf16> -> !buffer
  }
  return
}
