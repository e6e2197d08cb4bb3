//===- NVVMPipeline.cpp - The whole pipeline for NVIDIA GPUs --------------===//

#include "flashmsa/Pipelines/NVVMPipeline.h"

#include "flashmsa/Conversion/SelectionToTile/Passes.h"
#include "flashmsa/Dialect/Tile/Transforms/Passes.h"
#include "flashmsa/Pipelines/LockstepPipelines.h"
#include "flashmsa/Pipelines/Pipelines.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flashmsa {

void buildNVVMPipeline(OpPassManager &pm, const NVVMOptions &options) {
  buildFrontPipeline(pm, /*keepTileable=*/true, options.rewriteMasks);
  pm.addPass(createTileSelection(hopper::chooseShape, options.tile.rows));
  buildTilePipeline(pm, createFlashMSATile(options.tile, hopper::chooseShape),
                    hopper::kMatchedColumns);

  pm.addPass(hopper::createHopperSchedule(options.schedule));
  pm.addPass(tile::createTilePlaceShared({.stageF32 = true}));
  pm.addPass(tile::createTileSpecializeWarps());
  pm.addPass(tile::createTilePipeline());
  pm.addPass(tile::createTileLowerStreams());
  pm.addPass(tile::createTileLowerGrids());
  addSimplification(pm);
  pm.addPass(tile::createTileHoistInvariants());

  pm.addPass(hopper::createHopperPackOperands());
  pm.addPass(hopper::createHopperLowerTiles({options.electArrivals}));
  pm.addPass(hopper::createHopperOutlineKernels());
  buildOffloadPipeline(pm);
  if (options.overlapLaunches)
    pm.addPass(hopper::createHopperOverlapLaunches());

  OpPassManager &device = pm.nest<gpu::GPUModuleOp>();
  device.addPass(createCSEPass());
  device.addPass(memref::createExpandStridedMetadataPass());
  device.addPass(createSCFToControlFlowPass());
  device.addPass(hopper::createGPUToNVVM(
      {.chip = options.chip, .inlineAsm = options.inlineAsm}));
  device.addPass(createReconcileUnrealizedCastsPass());
  buildHostToLLVMPipeline(pm);
}

namespace {

/// The options of --flashmsa-tile and --hopper-schedule, under one flag.
struct Flags : PassPipelineOptions<Flags> {
  template <typename T>
  Option<T> flag(StringRef name, const T &initial, StringRef description) {
    return {*this, name, llvm::cl::desc(description), llvm::cl::init(initial)};
  }

  NVVMOptions defaults;
  Option<bool> inlineAsm =
      flag("inline-asm", defaults.inlineAsm, "See --flashmsa-gpu-to-nvvm");
  Option<bool> overlapLaunches =
      flag("overlap-launches", defaults.overlapLaunches,
           "See --hopper-overlap-launches");
  Option<bool> electArrivals = flag("elect-arrivals", defaults.electArrivals,
                                    "See --hopper-lower-tiles");
  Option<bool> rewriteMasks = flag("rewrite-masks", defaults.rewriteMasks,
                                   "Run the passes that make thin masks dense");
  Option<std::string> chip = flag("chip", defaults.chip, "The GPU to target");
  Option<unsigned> rows =
      flag("rows", defaults.tile.rows, "See --flashmsa-tile");
  Option<unsigned> columns =
      flag("columns", defaults.tile.columns, "See --flashmsa-tile");
  Option<unsigned> slack =
      flag("slack", defaults.tile.slack, "See --flashmsa-tile");
  Option<unsigned> listTiles =
      flag("list-tiles", defaults.tile.listTiles, "See --flashmsa-tile");

  static constexpr StringLiteral kSchedule = "See --hopper-schedule";
  Option<int> slots = flag("slots", -1, kSchedule);
  Option<int> heldSlots = flag("held-slots", -1, kSchedule);
  Option<int> holdInRegisters = flag("hold-in-registers", -1, kSchedule);
  Option<int> overlap = flag("overlap", -1, kSchedule);
  Option<int> turns = flag("turns", -1, kSchedule);
  Option<int> cacheMib = flag("cache-mib", -1, kSchedule);
  Option<int> warps = flag("warps", -1, "See --lockstep-schedule");
  Option<int> pairWarps = flag("pair-warps", -1, "See --lockstep-schedule");
};

} // namespace

void registerNVVMPipeline() {
  registerFlashMSAToTilePasses();
  tile::registerTilePasses();
  hopper::registerNVIDIAPasses();
  PassPipelineRegistration<Flags>(
      "flashmsa-to-nvvm",
      "Lowers a program to LLVM host functions and NVVM kernels",
      [](OpPassManager &pm, const Flags &f) {
        if (f.chip != f.defaults.chip)
          return buildMmaSyncPipeline(pm, LockstepOptions::from(f),
                                      f.inlineAsm);
        buildNVVMPipeline(pm,
                          {.inlineAsm = f.inlineAsm,
                           .overlapLaunches = f.overlapLaunches,
                           .rewriteMasks = f.rewriteMasks,
                           .tile = {.rows = f.rows,
                                    .columns = f.columns,
                                    .slack = f.slack,
                                    .listTiles = f.listTiles},
                           .schedule = {.slots = f.slots,
                                        .heldSlots = f.heldSlots,
                                        .holdInRegisters = f.holdInRegisters,
                                        .overlap = f.overlap,
                                        .turns = f.turns,
                                        .cacheMib = f.cacheMib},
                           .electArrivals = f.electArrivals});
      });
}

} // namespace mlir::flashmsa
