include "mlir/Pass/PassBase.td"

class Lockstep_Pass<string name, string anchor = ""> : Pass<name, anchor> {
  Option chip = Option<"chipName", "chip", "std::string", [{"sm_80"}],
                       "The GPU to target">;
  let options = [chip];
  let dependentDialects = [
    "arith::ArithDialect", "gpu::GPUDialect", "LLVM::LLVMDialect",
    "math::MathDialect", "memref::MemRefDialect", "scf::SCFDialect",
    "tile::TileDialect", "vector::VectorDialect"
  ];
}

def LockstepSchedule : Lockstep_Pass<"lockstep-schedule"> {
  let summary = "Gives each tile kernel a layout, and a schedule without roles";
  let description = [{
    Every warp both copies and computes. Tiles in registers take the layout of
    the chip's accumulator, which is also that of a dot's left operand. FP8
    operands are widened to f16, unless the chip multiplies their format. An
    option left at -1 is chosen by the pass.
  }];
  let options = [
    chip,
    Option<"warps", "warps", "int", "-1", "Warps in a block">,
    Option<"slots", "slots", "int", "-1",
           "Slots for each streamed tile: 1 or 2">,
    Option<"holdInRegisters", "hold-in-registers", "int", "-1",
           "1 to keep held tiles in registers">,
    Option<"pairWarps", "pair-warps", "int", "-1",
           "0 to give each warp rows of its own even in a step that transposes">,
    Option<"cacheMib", "cache-mib", "int", "-1",
           "MiB of streamed data to keep in the cache at once">
  ];
}

def LockstepPrefetch : Lockstep_Pass<"lockstep-prefetch"> {
  let summary = "Turns each stream into a loop whose copies run ahead";
  let description = [{
    Every warp searches for the live tiles, one tile ahead of the arithmetic. A
    step has one phase or two. Each phase acquires its tiles, waits for the other
    warps, and pushes the tiles of the next phase.

    From here on, all threads share each push, an acquire waits for the thread's
    own share alone, and `tile.sync` takes the place of releases. Run it after
    `--tile-place-shared`.
  }];
}

def LockstepLowerTiles : Lockstep_Pass<"lockstep-lower-tiles", "ModuleOp"> {
  let summary = "Turns each tile kernel into a gpu.module for one chip";
  let description = [{
    Tiles become each thread's registers, and rings become swizzled shared
    memory, which tiles that are not in use at once share. The chip supplies the
    instructions. A buffer that 16-byte accesses cannot address is packed first,
    at run time.
  }];
}

def LockstepExternShared : Pass<"lockstep-extern-shared", "gpu::GPUModuleOp"> {
  let summary = "Declares the global of dynamic shared memory as external";
  let description = [{
    Upstream makes it internal, which both back ends take for a static array.
  }];
}
