//===- CPUPipeline.cpp - The whole pipeline for the CPU -------------------===//

#include "flashmsa/Pipelines/CPUPipeline.h"

#include "flashmsa/Conversion/FlashMSAToTile/Passes.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Pipelines/Pipelines.h"
#include "flashmsa/Target/CPU/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::flashmsa {

void buildCPUPipeline(OpPassManager &pm, unsigned vectorBits) {
  buildFrontPipeline(pm, /*keepTileable=*/true, /*rewriteMasks=*/false,
                     /*anyType=*/true);
  buildTilePipeline(pm, createFlashMSATile({.arrange = false, .split = false},
                                           cpu::chooseShape));
  pm.addPass(cpu::createCPULowerTiles({vectorBits}));
  pm.addPass(cpu::createCPULowerLoops());
  pm.addPass(createAssignWorkspacePass());
  pm.addPass(cpu::createCPUThreadLoops());
  buildHostToLLVMPipeline(pm);
}

namespace {

struct CPUFlags : PassPipelineOptions<CPUFlags> {
  Option<unsigned> vectorBits{*this, "vector-bits",
                              llvm::cl::desc("See --cpu-lower-tiles")};
};

} // namespace

void registerCPUPipeline() {
  cpu::registerCPUPasses();
  PassPipelineRegistration<CPUFlags>(
      "flashmsa-to-cpu", "Lowers a program to the LLVM dialect, for the CPU",
      [](OpPassManager &pm, const CPUFlags &flags) {
        buildCPUPipeline(pm, flags.vectorBits);
      });
}

} // namespace mlir::flashmsa
