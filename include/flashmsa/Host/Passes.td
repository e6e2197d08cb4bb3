#ifndef FLASHMSA_HOST_PASSES_TD
#define FLASHMSA_HOST_PASSES_TD

include "mlir/Pass/PassBase.td"

def PrepareFunctionsPass
    : Pass<"flashmsa-prepare-functions", "::mlir::ModuleOp"> {
  let summary = "Readies inlined functions for bufferization";
  let description = [{
    Refuses a public function that the C interface cannot express: for its name,
    the type of an argument or result, or a call that was not inlined. Marks
    tensor arguments read-only, because they are the caller's, unless they have
    `flashmsa.updated_by`. Decomposes the `linalg` ops that stand for several
    loop nests, such as `softmax`.
    Writes `math.clampf` as selections, and makes a loop around attention carry
    its tensors in place.
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ResultsToArgumentsPass
    : Pass<"flashmsa-results-to-arguments", "::mlir::ModuleOp"> {
  let summary = "Gives public functions outputs that the caller owns";
  let description = [{
    Each result becomes a trailing argument with any strides, marked
    `flashmsa.result`, whose sizes are checked. It takes the place of the
    result's allocation if every user of that accepts any layout, or if it
    leaves its own offset and strides open. Otherwise the result is copied to
    it. Other allocations that leave them open become contiguous.

    A result that an argument names with `flashmsa.updated_by` gets no new
    argument. It is copied to that one, last of all, unless it is already there.

    For a function `f`, derives `f_result_shapes`, which makes the checks of `f`
    and returns the sizes of all results. A size that depends on the contents
    of a tensor is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::memref::MemRefDialect", "::mlir::ub::UBDialect"
  ];
}

def UploadConstantsPass
    : Pass<"flashmsa-upload-constants", "::mlir::func::FuncOp"> {
  let summary = "Copies constant tensors to device memory";
  let description = [{
    Globals are in host memory. Each one that a function uses is copied with
    `gpu.memcpy`, when the function starts, to an allocation that replaces it.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect"];
}

def AssignWorkspacePass
    : Pass<"flashmsa-assign-workspace", "::mlir::ModuleOp"> {
  let summary = "Places every allocation in a workspace that the caller owns";
  let description = [{
    Public functions get a last argument marked `flashmsa.workspace`, and each
    `memref.alloc` becomes an aligned view of it. The views, and all checks that
    read no tensor, move to the start of the function: it fails before it has
    queued any work.

    For a function `f`, derives `f_workspace_size`. Sizes may depend on scalars,
    on the sizes, strides and addresses of buffers, and on runtime functions
    that take no arguments. One that depends on the contents of a tensor, or on
    a loop's iteration, is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::ub::UBDialect"
  ];
}

def LowerToLoopsPass : Pass<"flashmsa-lower-to-loops", "::mlir::func::FuncOp"> {
  let summary = "Writes linalg ops and copies as loops";
  let description = [{
    The loops are serial and keep the order that the op gives them. Copies
    become loops too, so that strided ones need no support library.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def ExpandFloat8Pass : Pass<"flashmsa-expand-float8"> {
  let summary = "Writes conversions of FP8 as arithmetic on bits";
  let description = [{
    LLVM has no 8-bit float, and only moves one as a byte. Widening is exact.
    Narrowing rounds to the nearest value and ties to even, and gives NaN for
    what rounds past 448, or 240 in f8E4M3FNUZ, as folding does. Any other
    arithmetic on a scalar of FP8 is an error. Vectors are left to the target.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def OutlineLoopsPass : Pass<"flashmsa-outline-loops", "::mlir::ModuleOp"> {
  let summary = "Moves every access to device memory into a kernel";
  let description = [{
    `linalg` ops and copies become parallel loops. Each outermost `scf.parallel`
    becomes a kernel whose one-dimensional grid strides over its points.

    A thread takes each point, unless the body holds parallel loops that reduce
    integers with `addi`, `andi`, `ori`, `xori`, a minimum or a maximum, or f32
    with `addf`. Then a warp takes each point. Its lanes share the points of the
    inner loops and all get their results, and the first lane does the writes
    outside them. Such a point must not read what it has written.

    Stores, and serial loops that access memory and have no results, become
    kernels of one thread. Any other load copies its element to the host with
    `gpu.memcpy`, and so waits for the stream. Only `memref.alloca` and globals
    are taken to be in host memory.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def EmitCInterfacePass : Pass<"flashmsa-emit-c-interface", "::mlir::ModuleOp"> {
  let summary = "Gives public functions the signatures of flashmsa-c/Runtime.h";
  let description = [{
    `f`, `f_result_shapes` and `f_workspace_size` come to take an array of
    `FlashmsaBuffer`, check each one's rank, element type, sizes and strides,
    and return a status.

    Their `cf.assert`, `gpu.launch_func`, `gpu.memset` and `gpu.memcpy` ops
    become calls to the runtime, on the function's stream. A launch operand of
    type `!llvm.ptr` is the address of a parameter that is passed by value. The
    binary of a `gpu.module` named `m` is declared as the global `m_image`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def FinalizeHostPass : Pass<"flashmsa-finalize-host", "::mlir::ModuleOp"> {
  let summary = "Converts everything outside gpu.modules to the LLVM dialect";
  let description = [{
    After each call to a function named `flashmsaRt*` that returns i32, the
    caller returns that status unless it is zero. `math` ops become intrinsics,
    or calls to the C library where LLVM has no accurate one. Stack allocations
    move to the entry block.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect"
  ];
}

#endif // FLASHMSA_HOST_PASSES_TD
