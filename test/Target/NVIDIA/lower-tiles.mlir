// RUN: msa-opt %s --hopper-lower-tiles --canonicalize | FileCheck %s --implicit-check-not=tile.
// RUN: msa-opt %s --hopper-lower-tiles --hopper-outline-kernels | FileCheck %s --check-prefix=OUTLINE

#layout = #tile.layout<rows = [8:4, 2, 8:32], columns = [2, 4:1]>
#schedule = #tile.schedule<warps = 8, registers = 232, held_slots = 1, slots = 2, hold_in_registers = false,
                           staging_columns = 64, overlap = true, turns = false, cache_mib = 24>
!shared = !tile.shared<128x32xf16>
!ring = !tile.ring<2 of <128x32xf16>>
!product = tensor<128x128xf32, #layout>
!column = tensor<128x1xf32, #layout>

// CHECK-LABEL: func @square
// CHECK:       %[[MAP:.*]] = hopper.tensor_map %{{.*}} rows %c128 :
// CHECK:       gpu.launch {{.*}} = %c384,
// CHECK-COUNT-4: nvvm.mbarrier.init
// CHECK:         nvvm.barrier0
// CHECK:           nvvm.setmaxregister increase
// CHECK:           nvvm.mbarrier.try_wait
// CHECK:           nvvm.wgmma.fence.aligned
// CHECK:           %[[SUMS:.*]]:64 = hopper.wgmma f16(%{{.*}} : i64), %{{[0-9]*}} ->
// CHECK:           hopper.wgmma {{.*}} plus(%[[SUMS]]#0,
// CHECK-NEXT:      nvvm.wgmma.commit.group.sync.aligned
// CHECK-NEXT:      nvvm.wgmma.wait.group.sync.aligned 0
// CHECK-NEXT:      hopper.pin
// CHECK:           nvvm.mbarrier.arrive
// Each of a thread's two rows is spread over four lanes.
// CHECK-COUNT-4:   gpu.shuffle xor
// CHECK:         } else {
// CHECK:           nvvm.setmaxregister decrease
// CHECK:           nvvm.mbarrier.arrive.expect_tx %{{.*}}, %c16384_i32
// CHECK:           nvvm.cp.async.bulk.tensor.shared.cluster.global %{{.*}}, %[[MAP]]

// OUTLINE: gpu.func @square_tiles({{.*}}llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>
// OUTLINE: call @flashmsaRtEncodeTensorMap
// OUTLINE: gpu.launch_func @square_tiles::@square_tiles
func.func @square(%in: memref<?x32xf16>, %out: memref<?xf32>, %n: index) {
  tile.kernel blocks(%n) schedule(#schedule) {
    %ring = tile.alloc : !ring
    tile.roles producer {
      tile.push %ring, %in[%n] : memref<?x32xf16> -> !ring
    } consumer {
      %a = tile.acquire %ring : !ring
      %future = tile.issue %a, %a transposed : (!shared, !shared) -> !tile.future<!product>
      %product = tile.await %future pending 0 : !tile.future<!product>
      tile.release %a : !shared
      %most = tile.reduce max %product : !product -> !column
      tile.store %most, %out[%n] : !column -> memref<?xf32>
    }
  }
  return
}
