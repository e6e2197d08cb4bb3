// What a GPU pipeline emits, in small: @f launches a kernel from each of two
// modules, and both kernels have the same name.
module attributes {gpu.container_module} {
  gpu.module @first [#nvvm.target<chip = "sm_90a">] {
    llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<0 x i8>
    llvm.func @kernel(%out: !llvm.ptr<1>) attributes {gpu.kernel, nvvm.kernel} {
      %thread = nvvm.read.ptx.sreg.tid.x : i32
      %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
      %slot = llvm.getelementptr %shared[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
      llvm.store %thread, %slot : i32, !llvm.ptr<3>
      nvvm.barrier0
      %value = llvm.load %shared : !llvm.ptr<3> -> i32
      llvm.store %value, %out : i32, !llvm.ptr<1>
      llvm.return
    }
  }
  gpu.module @second [#nvvm.target<chip = "sm_90a">] {
    llvm.func @kernel(%out: !llvm.ptr<1>) attributes {gpu.kernel, nvvm.kernel} {
      llvm.return
    }
  }

  llvm.mlir.global external constant @first_image() : !llvm.array<0 x i8>
  llvm.mlir.global external constant @second_image() : i8
  llvm.mlir.global internal constant @name("kernel\00")
  llvm.mlir.global internal constant @chip("sm_90a\00")
  llvm.func @flashmsaRtLaunch(!llvm.ptr, i64, i64, i64, !llvm.ptr, !llvm.ptr) -> i32

  llvm.func internal @launch(%image: !llvm.ptr, %blocks: i64) -> i32 {
    %one = llvm.mlir.constant(1 : i64) : i64
    %null = llvm.mlir.zero : !llvm.ptr
    %name = llvm.mlir.addressof @name : !llvm.ptr
    %chip = llvm.mlir.addressof @chip : !llvm.ptr
    %0 = llvm.mlir.zero : !llvm.array<4 x ptr>
    %1 = llvm.insertvalue %image, %0[0] : !llvm.array<4 x ptr>
    %2 = llvm.insertvalue %name, %1[1] : !llvm.array<4 x ptr>
    %3 = llvm.insertvalue %chip, %2[2] : !llvm.array<4 x ptr>
    %kernel = llvm.alloca %one x !llvm.array<4 x ptr> : (i64) -> !llvm.ptr
    llvm.store %3, %kernel : !llvm.array<4 x ptr>, !llvm.ptr
    %status = llvm.call @flashmsaRtLaunch(%kernel, %blocks, %one, %one, %null, %null)
        : (!llvm.ptr, i64, i64, i64, !llvm.ptr, !llvm.ptr) -> i32
    llvm.return %status : i32
  }
  llvm.func @f(%buffers: !llvm.ptr, %workspace: !llvm.ptr, %bytes: i64, %stream: !llvm.ptr) -> i32 {
    %first = llvm.mlir.addressof @first_image : !llvm.ptr
    %second = llvm.mlir.addressof @second_image : !llvm.ptr
    %one = llvm.mlir.constant(1 : i64) : i64
    %two = llvm.mlir.constant(2 : i64) : i64
    %0 = llvm.call @launch(%first, %one) : (!llvm.ptr, i64) -> i32
    %1 = llvm.call @launch(%second, %two) : (!llvm.ptr, i64) -> i32
    llvm.return %1 : i32
  }
  llvm.func @f_result_shapes(%buffers: !llvm.ptr) -> i32 {
    %success = llvm.mlir.zero : i32
    llvm.return %success : i32
  }
  llvm.func @f_workspace_size(%buffers: !llvm.ptr, %bytes: !llvm.ptr) -> i32 {
    %success = llvm.mlir.zero : i32
    llvm.return %success : i32
  }
}
