//===- OverlapLaunches.cpp - Programmatic dependent launches --------------===//

#include "flashmsa/Support/RuntimeCall.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::flashmsa::hopper {
#define GEN_PASS_DEF_HOPPEROVERLAPLAUNCHES
#include "flashmsa/Target/NVIDIA/Passes.h.inc"
} // namespace mlir::flashmsa::hopper

using namespace mlir;
using namespace mlir::flashmsa;

/// Every thread waits, so the end of a kernel implies that of all before it.
static void waitForPrevious(gpu::GPUFuncOp kernel) {
  Emitter e(&kernel.front().front());
  NVVM::GriddepcontrolOp::create(e, NVVM::GridDepActionKind::launch_dependents);
  for (auto fence : kernel.getOps<NVVM::FenceMbarrierInitOp>())
    e.setInsertionPoint(fence);
  NVVM::GriddepcontrolOp::create(e, NVVM::GridDepActionKind::wait);
}

namespace {

struct OverlapLaunches
    : hopper::impl::HopperOverlapLaunchesBase<OverlapLaunches> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    getOperation().walk([&](gpu::LaunchFuncOp launch) {
      auto kernel = symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(
          launch, launch.getKernel());
      if (!kernel)
        return;
      if (kernel.getOps<NVVM::GriddepcontrolOp>().empty())
        waitForPrevious(kernel);
      launch->setAttr(kStartsEarlyAttr, UnitAttr::get(&getContext()));
    });
  }
};

} // namespace
