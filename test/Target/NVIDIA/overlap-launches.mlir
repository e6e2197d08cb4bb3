// RUN: msa-opt %s --hopper-overlap-launches | FileCheck %s --implicit-check-not=griddepcontrol

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // A kernel waits once, before it touches global memory.
    // CHECK-LABEL: gpu.func @plain
    // CHECK-NEXT:    nvvm.griddepcontrol launch_dependents
    // CHECK-NEXT:    nvvm.griddepcontrol wait
    // CHECK-NEXT:    memref.load
    gpu.func @plain(%m: memref<f32>) kernel {
      %x = memref.load %m[] : memref<f32>
      gpu.return
    }

    // Barriers are set up while the kernel ahead still runs.
    // CHECK-LABEL: gpu.func @tiles
    // CHECK-NEXT:    nvvm.griddepcontrol launch_dependents
    // CHECK-NEXT:    nvvm.mbarrier.init
    // CHECK-NEXT:    nvvm.griddepcontrol wait
    gpu.func @tiles(%barrier: !llvm.ptr<3>, %count: i32) kernel {
      nvvm.mbarrier.init %barrier, %count : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
      gpu.return
    }
  }

  // CHECK-LABEL:   func @host
  // CHECK-COUNT-3: gpu.launch_func {{.*}}early
  func.func @host(%n: index, %m: memref<f32>, %barrier: !llvm.ptr<3>, %count: i32) {
    gpu.launch_func @kernels::@plain blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%m : memref<f32>)
    gpu.launch_func @kernels::@plain blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%m : memref<f32>)
    gpu.launch_func @kernels::@tiles blocks in (%n, %n, %n) threads in (%n, %n, %n)
        args(%barrier : !llvm.ptr<3>, %count : i32)
    return
  }
}
