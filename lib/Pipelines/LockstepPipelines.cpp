//===- LockstepPipelines.cpp - Pipelines for GPUs without roles -----------===//

#include "flashmsa/Pipelines/LockstepPipelines.h"

#include "flashmsa/Conversion/SelectionToTile/Passes.h"
#include "flashmsa/Dialect/Tile/Transforms/Passes.h"
#include "flashmsa/Pipelines/Pipelines.h"
#include "flashmsa/Target/AMD/Passes.h"
#include "flashmsa/Target/Lockstep/Chip.h"
#include "flashmsa/Target/NVIDIA/MmaSync.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flashmsa {

/// From the user's functions to a gpu.module for each tile kernel.
static void addTileKernels(OpPassManager &pm, const LockstepOptions &options) {
  const std::string &name = options.schedule.chipName;
  // Without a chip, the schedule will say so.
  const lockstep::Chip *chip = lockstep::Chip::find(name);
  auto chooseShape = [chip](const tile::Footprint &f) {
    return chip ? lockstep::chooseShape(*chip, f)
                : tile::ShapeChoice{{128, 128}};
  };
  buildFrontPipeline(pm, /*keepTileable=*/true);
  if (chip)
    pm.addPass(createTileSelection(chooseShape, options.tile.rows,
                                   {chip->sizes.block.columns,
                                    chip->sizes.getWidthLimit() / 2,
                                    chip->sizes.sharedBytes / 2}));
  FlashMSATileOptions tiling = options.tile;
  tiling.arrange = false;
  tiling.fnuzDots = chip && chip->sizes.float8 == lockstep::Float8::Fnuz;
  buildTilePipeline(pm, createFlashMSATile(tiling, chooseShape));
  pm.addPass(lockstep::createLockstepSchedule(options.schedule));
  pm.addPass(tile::createTilePlaceShared());
  pm.addPass(lockstep::createLockstepPrefetch({name}));
  pm.addPass(tile::createTileLowerGrids());
  addSimplification(pm);
  pm.addPass(tile::createTileHoistInvariants());
  pm.addPass(lockstep::createLockstepLowerTiles({name}));
}

static void addLLVMLowering(OpPassManager &pm, std::unique_ptr<Pass> toTarget) {
  buildOffloadPipeline(pm);
  OpPassManager &device = pm.nest<gpu::GPUModuleOp>();
  device.addPass(createCSEPass());
  device.addPass(memref::createExpandStridedMetadataPass());
  device.addPass(createSCFToControlFlowPass());
  device.addPass(std::move(toTarget));
  device.addPass(createReconcileUnrealizedCastsPass());
  device.addPass(createMem2Reg());
  device.addPass(lockstep::createLockstepExternShared());
  buildHostToLLVMPipeline(pm);
}

void buildMmaSyncPipeline(OpPassManager &pm, const LockstepOptions &options,
                          bool inlineAsm) {
  const std::string &chip = options.schedule.chipName;
  if (chip == "sm_75") {
    buildFrontPipeline(pm, /*keepTileable=*/false);
    buildOutputPipeline(pm);
  } else {
    addTileKernels(pm, options);
  }
  addLLVMLowering(
      pm, hopper::createGPUToNVVM({.chip = chip, .inlineAsm = inlineAsm}));
}

void buildROCDLPipeline(OpPassManager &pm, const LockstepOptions &options) {
  addTileKernels(pm, options);
  addLLVMLowering(pm, amd::createGPUToROCDL({options.schedule.chipName}));
  pm.addPass(amd::createAMDCallHip());
}

namespace {

/// The options of --flashmsa-tile and --lockstep-schedule, under one flag.
struct ROCDLFlags : PassPipelineOptions<ROCDLFlags> {
  template <typename T>
  Option<T> flag(StringRef name, const T &initial, StringRef description) {
    return {*this, name, llvm::cl::desc(description), llvm::cl::init(initial)};
  }

  static constexpr StringLiteral kTile = "See --flashmsa-tile",
                                 kSchedule = "See --lockstep-schedule";
  Option<std::string> chip =
      flag<std::string>("chip", "gfx942", "gfx942 or gfx950");
  Option<unsigned> rows = flag("rows", 0U, kTile);
  Option<unsigned> columns = flag("columns", 0U, kTile);
  Option<unsigned> slack = flag("slack", FlashMSATileOptions().slack, kTile);
  Option<int> warps = flag("warps", -1, kSchedule);
  Option<int> slots = flag("slots", -1, kSchedule);
  Option<int> holdInRegisters = flag("hold-in-registers", -1, kSchedule);
  Option<int> pairWarps = flag("pair-warps", -1, kSchedule);
  Option<int> cacheMib = flag("cache-mib", -1, kSchedule);
};

} // namespace

void registerLockstepPipelines() {
  registerMmaSyncChips();
  amd::registerMfmaChips();
  lockstep::registerLockstepPasses();
  amd::registerAMDPasses();
  PassPipelineRegistration<ROCDLFlags>(
      "flashmsa-to-rocdl",
      "Lowers a program to LLVM host functions and ROCDL kernels",
      [](OpPassManager &pm, const ROCDLFlags &flags) {
        buildROCDLPipeline(pm, LockstepOptions::from(flags));
      });
}

} // namespace mlir::flashmsa
