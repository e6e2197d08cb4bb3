include "mlir/Pass/PassBase.td"

def HopperSchedule : Pass<"hopper-schedule"> {
  let summary = "Gives each tile kernel its layouts and its sm_90a schedule";
  let description = [{
    Every tile in registers takes the layout of wgmma's accumulator, with one
    warpgroup for each 64 rows. That is also the layout of its A operand, so a
    result feeds the next dot without moving. Buffers are sized to fit shared
    memory. An option left at -1 is chosen by the pass.
  }];
  let options = [
    Option<"slots", "slots", "int", "-1", "Slots for each streamed tile">,
    Option<"heldSlots", "held-slots", "int", "-1", "Slots for each held tile">,
    Option<"holdInRegisters", "hold-in-registers", "int", "-1",
           "1 to keep held tiles in registers">,
    Option<"overlap", "overlap", "int", "-1",
           "1 to run dots under other work">,
    Option<"turns", "turns", "int", "-1",
           "1 to make warpgroups take turns at the tensor cores">,
    Option<"cacheMib", "cache-mib", "int", "-1",
           "MiB of streamed data to keep in L2 at once">
  ];
  let dependentDialects = ["tile::TileDialect"];
}

def HopperPackOperands : Pass<"hopper-pack-operands"> {
  let summary = "Copies the buffers that the copy engine cannot address";
  let description = [{
    TMA needs contiguous rows whose addresses are multiples of 16 bytes. The
    host checks each buffer at run time, and goes through a packed copy only if
    it fails.
  }];
  let dependentDialects = [
    "arith::ArithDialect", "memref::MemRefDialect", "scf::SCFDialect"
  ];
}

def HopperLowerTiles : Pass<"hopper-lower-tiles"> {
  let summary = "Turns each tile kernel into a gpu.launch of sm_90a operations";
  let description = [{
    Tiles become each thread's registers, dots become wgmma, rings become TMA
    copies and mbarriers, and roles become warpgroups with their own numbers of
    registers. Each hardware instruction stays one op.

    Every lane frees a ring's slot for itself. But a kernel that passes tiles
    through shared memory is short of its bandwidth, so there one lane does it
    for the warp. compute-sanitizer's racecheck takes that for a race.
  }];
  let options = [
    Option<"electArrivals", "elect-arrivals", "bool", "true",
           "Whether one lane may free a slot for its warp">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "gpu::GPUDialect", "hopper::HopperDialect",
    "LLVM::LLVMDialect", "math::MathDialect", "memref::MemRefDialect",
    "NVVM::NVVMDialect", "scf::SCFDialect", "vector::VectorDialect"
  ];
}

def HopperOutlineKernels : Pass<"hopper-outline-kernels", "ModuleOp"> {
  let summary = "Moves each gpu.launch into a module, with its tensor maps";
  let dependentDialects = [
    "arith::ArithDialect", "func::FuncDialect", "gpu::GPUDialect",
    "LLVM::LLVMDialect", "memref::MemRefDialect", "NVVM::NVVMDialect"
  ];
}

def HopperOverlapLaunches : Pass<"hopper-overlap-launches", "ModuleOp"> {
  let summary = "Lets each kernel start before the one ahead of it has ended";
  let description = [{
    A kernel then waits for that end itself, once it has set up its barriers and
    before it touches global memory. This hides most of the cost of a launch.
  }];
  let dependentDialects = ["NVVM::NVVMDialect"];
}

def GPUToNVVM : Pass<"flashmsa-gpu-to-nvvm", "gpu::GPUModuleOp"> {
  let summary = "Lowers a GPU module to the LLVM and NVVM dialects";
  let description = [{
    The result needs no libdevice: functions become hardware approximations or
    polynomials, and an op that has neither is an error.
  }];
  let options = [
    Option<"chip", "chip", "std::string", [{"sm_90a"}], "The GPU to target">,
    Option<"inlineAsm", "inline-asm", "bool", "true",
           "false to keep each instruction an op, for the simulator">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "cf::ControlFlowDialect", "LLVM::LLVMDialect",
    "math::MathDialect", "NVVM::NVVMDialect", "scf::SCFDialect",
    "vector::VectorDialect"
  ];
}
