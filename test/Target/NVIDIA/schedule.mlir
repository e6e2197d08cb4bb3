// RUN: msa-opt %s --flashmsa-tile="rows=192" --hopper-schedule | FileCheck %s
// RUN: not msa-opt %s --flashmsa-tile="rows=96" --hopper-schedule 2>&1 | FileCheck %s --check-prefix=SHAPE
// RUN: not msa-opt %s --flashmsa-tile --hopper-schedule="slots=9" 2>&1 | FileCheck %s --check-prefix=FIT
// RUN: not msa-opt %s --flashmsa-to-nvvm="chip=sm_12" 2>&1 | FileCheck %s --check-prefix=CHIP

// CHECK: #[[LAYOUT:.*]] = #tile.layout<rows = [8:4, 2, 12:32], columns = [2, 4:1]>
// CHECK: #tile.schedule<warps = 12, {{.*}} overlap = true, turns = true
// CHECK: tile.dot {{.*}} : (tensor<192x64xf16, #[[LAYOUT]]>, tensor<128x64xf16>) -> tensor<192x128xf32, #[[LAYOUT]]>

// SHAPE: error: sm_90a cannot run tiles of 96 by 128; use 64, 128 or 192 rows
// FIT:   error: this schedule's buffers are empty, or do not fit sm_90a's shared memory
// CHIP:  sm_12

!t = tensor<?x?x?x64xf16>

func.func @f(%q: !t) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}
