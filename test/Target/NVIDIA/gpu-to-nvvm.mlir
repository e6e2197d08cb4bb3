// RUN: msa-opt %s --split-input-file --flashmsa-gpu-to-nvvm --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=__nv_

// CHECK-LABEL: gpu.module @kernels [#nvvm.target<O = 3, chip = "sm_90a"
// CHECK:       llvm.func @by_value({{.*}}%arg3: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
// CHECK:       llvm.inline_asm has_side_effects
// CHECK-SAME:  "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {$0, $1, $2, $3}, {$4, $5, $6, $7}, $8, 1, 1, 1, 1;"
// CHECK-SAME:  "=f,=f,=f,=f,r,r,r,r,l,0,1,2,3"
// CHECK:       "llvm.nvvm.ex2.approx.ftz.f32"
// CHECK:       llvm.intr.tanh{{.*}}afn
// CHECK:       llvm.intr.maxnum
gpu.module @kernels {
  gpu.func @by_value(%out: memref<f32>, %map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>},
                     %a: i32, %b: i64, %x: f32) kernel {
    %d:4 = hopper.wgmma bf16(%a, %a, %a, %a : i32, i32, i32, i32), %b mn_major plus(%x, %x, %x, %x)
        -> f32, f32, f32, f32
    %0 = math.exp %d#0 : f32
    %1 = math.tanh %0 fastmath<afn> : f32
    %2 = arith.maxnumf %1, %x : f32
    %3 = math.sin %2 : f32
    memref.store %3, %out[] : memref<f32>
    gpu.return
  }
}

// -----

gpu.module @unsupported {
  gpu.func @wide(%out: memref<f64>, %x: f64) kernel {
    // expected-error@+1 {{'math.exp' op on 'f64' has no lowering for NVIDIA GPUs; use f32 functions}}
    %0 = math.exp %x : f64
    memref.store %0, %out[] : memref<f64>
    gpu.return
  }
}
