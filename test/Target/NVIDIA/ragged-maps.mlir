// RUN: msa-opt %s --hopper-lower-tiles --canonicalize | FileCheck %s

#schedule = #tile.schedule<warps = 4, registers = 232, held_slots = 1, slots = 2, hold_in_registers = false,
                           staging_columns = 64, overlap = true, turns = false, cache_mib = 24>
!ring = !tile.ring<2 of <128x64xf16>>
!rows = memref<200x64xf16>
!pool = memref<?x16x64xf16>

// With an end, a copy has two coordinates for its offset. A box is no taller than a page.
// CHECK-LABEL: func @ragged
// CHECK:       %[[WHOLE:.*]] = hopper.tensor_map %arg0 rows %c128 :
// CHECK:       %[[RAGGED:.*]] = hopper.tensor_map %arg0 rows %c128 ragged :
// CHECK:       %[[PAGED:.*]] = hopper.tensor_map %arg1 rows %c16 ragged :
// CHECK:       nvvm.cp.async.bulk.tensor{{.*}} %[[WHOLE]], {{.*}} box[%{{[^,]*}}, %{{[^,]*}}]
// CHECK:       nvvm.cp.async.bulk.tensor{{.*}} %[[RAGGED]], {{.*}} box[%{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}}]
// CHECK:       memref.load %arg2
// CHECK:       scf.for
// CHECK:         nvvm.cp.async.bulk.tensor{{.*}} %[[PAGED]],
func.func @ragged(%rows: !rows, %pool: !pool, %table: memref<?x?xi32>, %n: index, %end: index) {
  tile.kernel blocks(%n) schedule(#schedule) {
    %ring = tile.alloc : !ring
    tile.roles producer {
      tile.push %ring, %rows[%n] : !rows -> !ring
      tile.push %ring, %rows[%n] until %end : !rows -> !ring
      tile.push %ring, %pool[%n, %n] until %end pages(%table : memref<?x?xi32>) : !pool -> !ring
    } consumer {
      %a = tile.acquire %ring : !ring
    }
  }
  return
}
