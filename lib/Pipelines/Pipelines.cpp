//===- Pipelines.cpp - The stages that all targets share ------------------===//

#include "flashmsa/Pipelines/Pipelines.h"

#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h"
#include "flashmsa/Conversion/SelectionToTile/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h"
#include "flashmsa/Dialect/Tile/Transforms/Passes.h"
#include "flashmsa/Host/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flashmsa {

void addSimplification(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

void buildFrontPipeline(OpPassManager &pm, bool keepTileable, bool rewriteMasks,
                        bool anyType) {
  // Nothing is simplified until it is guarded: folds take a division by zero
  // or a broken promise of no overflow to be impossible.
  pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createPrepareFunctionsPass());
  pm.addPass(createShardAttentionPass());
  pm.addPass(createLowerCollectivesPass());
  pm.addPass(createConvertElementwiseToLinalgPass());
  pm.addPass(createExpandMasksPass());
  pm.addPass(createGuardPass());
  pm.addPass(createGuardSelection());
  pm.addPass(
      createDecomposePass({.keepTileable = keepTileable, .anyType = anyType}));
  pm.addPass(memref::createResolveShapedTypeResultDimsPass());
  addSimplification(pm);
  if (rewriteMasks) {
    pm.addPass(createSplitUnionsPass());
    addSimplification(pm);
    pm.addPass(createFoldResiduesPass());
    pm.addPass(createGatherPass());
    pm.addPass(createFitTilesPass());
  }

  bufferization::OneShotBufferizePassOptions options;
  options.allowUnknownOps = true;
  options.bufferizeFunctionBoundaries = true;
  options.functionBoundaryTypeConversion =
      bufferization::LayoutMapOption::FullyDynamicLayoutMap;
  pm.addPass(bufferization::createOneShotBufferizePass(options));
}

void buildOutputPipeline(OpPassManager &pm) {
  // For a target that has not written its selection as tile programs.
  pm.addPass(createLowerSelection());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(memref::createResolveShapedTypeResultDimsPass());
  pm.addPass(createResultsToArgumentsPass());
}

void buildTilePipeline(OpPassManager &pm, std::unique_ptr<Pass> tiling,
                       unsigned matchedColumns) {
  pm.addPass(std::move(tiling));
  buildOutputPipeline(pm);
  pm.addPass(tile::createTilePlanMasks());
  pm.addPass(tile::createTileSplitGrids());
  pm.addPass(tile::createTileFuseMasks({matchedColumns}));
  addSimplification(pm);
  pm.addPass(tile::createTileNarrowIntegers());
  addSimplification(pm);
}

void buildOffloadPipeline(OpPassManager &pm) {
  pm.addNestedPass<func::FuncOp>(createLowerAffinePass());
  pm.addNestedPass<func::FuncOp>(createUploadConstantsPass());
  pm.addPass(createAssignWorkspacePass());
  pm.addPass(createOutlineLoopsPass());
  pm.addNestedPass<gpu::GPUModuleOp>(createExpandFloat8Pass());
}

void buildHostToLLVMPipeline(OpPassManager &pm) {
  OpPassManager &loops = pm.nest<func::FuncOp>();
  loops.addPass(createLowerToLoopsPass());
  addSimplification(loops);
  loops.addPass(createExpandFloat8Pass());
  pm.addPass(createEmitCInterfacePass());
  pm.addPass(createConvertMathToFuncs());

  OpPassManager &scalars = pm.nest<func::FuncOp>();
  scalars.addPass(memref::createExpandStridedMetadataPass());
  scalars.addPass(createLowerAffinePass());
  scalars.addPass(math::createMathExtendToSupportedTypes());
  scalars.addPass(arith::createArithExpandOpsPass());
  scalars.addPass(createSCFToControlFlowPass());
  pm.addPass(createFinalizeHostPass());
}

void buildReferencePipeline(OpPassManager &pm) {
  buildFrontPipeline(pm, /*keepTileable=*/false);
  buildOutputPipeline(pm);
  pm.addPass(createAssignWorkspacePass());
  buildHostToLLVMPipeline(pm);
}

void registerSharedPipelines() {
  registerFlashMSATransformsPasses();
  registerFlashMSARewritesPasses();
  registerFlashMSAToLinalgPasses();
  registerSelectionToTilePasses();
  registerClusterPasses();
  registerHostPasses();
  PassPipelineRegistration<>(
      "flashmsa-host-to-llvm",
      "Lowers everything outside gpu.modules to the LLVM dialect",
      buildHostToLLVMPipeline);
  PassPipelineRegistration<>(
      "flashmsa-to-reference",
      "Lowers a program to the LLVM dialect, with plain attention for the CPU",
      buildReferencePipeline);
}

} // namespace mlir::flashmsa
