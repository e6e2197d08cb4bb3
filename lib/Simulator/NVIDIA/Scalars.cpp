//===- Scalars.cpp - Special registers, and scalar arithmetic -------------===//

#include "../Block.h"
#include "flashmsa/Target/NVIDIA/Hopper.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;

template <typename... Ops, typename Read>
static void addRegister(InstructionSet &set, Read) {
  (set.add<Ops>(Scope::Thread,
                [](Thread &thread) { thread.frame.set(0, Read()(thread)); }),
   ...);
}

static void addRegisters(InstructionSet &set) {
  using namespace NVVM;
  addRegister<ThreadIdXOp>(set, [](Thread &t) { return t.index; });
  addRegister<LaneIdOp>(set, [](Thread &t) { return t.getLane(); });
  addRegister<BlockIdXOp>(set, [](Thread &t) { return t.block.index; });
  addRegister<BlockDimXOp>(set,
                           [](Thread &t) { return t.block.launch.threads; });
  addRegister<GridDimXOp>(set, [](Thread &t) { return t.block.launch.blocks; });
  addRegister<WarpSizeOp>(set, [](Thread &) { return kWarpSize; });
  addRegister<hopper::SharedBaseOp>(
      set, [](Thread &) { return SharedMemory::kBase; });
  // Launches have one dimension.
  addRegister<ThreadIdYOp, ThreadIdZOp, BlockIdYOp, BlockIdZOp>(
      set, [](Thread &) { return 0; });
  addRegister<BlockDimYOp, BlockDimZOp, GridDimYOp, GridDimZOp>(
      set, [](Thread &) { return 1; });
}

/// `compute` takes the thread's frame. It is exact where the hardware is off by
/// an ulp or two.
template <typename Compute>
static void addFunction(InstructionSet &set, StringRef name, Compute) {
  set.add(name, [](Thread &thread) {
    thread.frame.set<float>(0, Compute()(thread.frame));
  });
}

static float flush(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
}

void nvidia::addScalars(InstructionSet &set) {
  addRegisters(set);
  addFunction(set, "llvm.nvvm.ex2.approx.ftz.f32",
              [](Frame x) { return flush(std::exp2(x.get<float>(0))); });
  addFunction(set, "llvm.nvvm.lg2.approx.f",
              [](Frame x) { return std::log2(x.get<float>(0)); });
  addFunction(set, "llvm.nvvm.div.full",
              [](Frame x) { return x.get<float>(0) / x.get<float>(1); });
}
