//===- PlaceShared.cpp - Places tiles in shared memory --------------------===//

#include "PassDetail.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILEPLACESHARED
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

static Value allocate(KernelOp kernel, Location loc, Type type) {
  auto first = llvm::find_if_not(*kernel.getBody(), llvm::IsaPred<AllocOp>);
  OpBuilder builder(&*first);
  return AllocOp::create(builder, loc, type);
}

static SharedType getSharedType(RankedTensorType tile, int64_t columns) {
  return SharedType::get(tile.getContext(), tile.getDimSize(0), columns,
                         tile.getElementType());
}

/// The last op in `value`'s block that uses it, or holds a use of it.
static Operation *findLastUser(Value value) {
  Operation *last = value.getDefiningOp();
  for (Operation *user : value.getUsers()) {
    user = value.getParentBlock()->findAncestorOpInBlock(*user);
    if (last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}

static void placeLoad(LoadOp load, KernelOp kernel, ScheduleAttr schedule) {
  bool isHeld = !load->getParentOfType<StreamOp>();
  SharedType type = getSharedType(load.getType(), load.getType().getDimSize(1));
  auto allocateRing = [&](unsigned slots, SharedType tile) {
    return allocate(kernel, load.getLoc(),
                    RingType::get(load.getContext(), slots, tile));
  };
  Shape shape = getShape(type);
  if (load.getTransposed())
    std::swap(shape.rows, shape.columns);
  auto stored = SharedType::get(load.getContext(), shape.rows, shape.columns,
                                load.getBuffer().getType().getElementType());
  Value ring = allocateRing(
      isHeld ? schedule.getHeldSlots() : schedule.getSlots(), stored);

  Emitter e(load);
  PushOp::create(e, ring, load.getBuffer(), load.getIndices(), load.getEnd(),
                 load.getPages(), load.getList(), ValueRange(),
                 /*fleeting=*/Value(), load.getStep());
  if (stored != type || load.getTransposed())
    ring = RelayOp::create(e, ring, allocateRing(kComputedSlots, type),
                           load.getTransposed())
               .getTo();
  Value shared = AcquireOp::create(e, type, TypeRange(), ring).getTile();
  bool keepsRegisters = isHeld && schedule.getHoldInRegisters() &&
                        llvm::none_of(load->getUses(), isSharedOperand);
  load.getResult().replaceUsesWithIf(shared, [&](OpOperand &use) {
    return isa<DotOp>(use.getOwner()) && use.getOperandNumber() < 2 &&
           !keepsRegisters;
  });
  if (!load->use_empty())
    load.replaceAllUsesWith(
        ReadOp::create(e, load.getType(), shared).getResult());
  e.setInsertionPointAfter(findLastUser(shared));
  ReleaseOp::create(e, shared);
  load.erase();
}

/// Writes a tile as soon as it is made, and waits for the other warps as late
/// as possible.
static void placeComputed(OpOperand &use, KernelOp kernel) {
  auto tile = cast<RankedTensorType>(use.get().getType());
  Emitter e(use.getOwner());
  Value ring = allocate(kernel, e.getLoc(),
                        RingType::get(e.getContext(), kComputedSlots,
                                      getSharedType(tile, tile.getDimSize(1))));
  SyncOp::create(e);
  e.setInsertionPointAfterValue(use.get());
  use.set(WriteOp::create(e, use.get(), ring));
}

static bool needsStaging(StoreOp store, bool stageF32) {
  RankedTensorType tile = store.getValue().getType();
  return !store.getStaging() && !store.getSeldom() && tile.getDimSize(1) > 1 &&
         (tile.getElementTypeBitWidth() == 16 ||
          (stageF32 && tile.getElementType().isF32()));
}

/// Stores of one height share a staging tile, which only holds their bits. Its
/// elements have 16.
static void stageStores(KernelOp kernel, ScheduleAttr schedule, bool stageF32) {
  DenseMap<int64_t, Value> staging;
  kernel.walk([&](StoreOp store) {
    if (!schedule.getStagingColumns() || !needsStaging(store, stageF32))
      return;
    RankedTensorType tile = store.getValue().getType();
    if (tile.getElementType().isF32())
      tile = tile.clone(BFloat16Type::get(tile.getContext()));
    Value &shared = staging[tile.getDimSize(0)];
    if (!shared)
      shared = allocate(kernel, store.getLoc(),
                        getSharedType(tile, schedule.getStagingColumns()));
    store.getStagingMutable().assign(shared);
  });
}

static LogicalResult placeShared(KernelOp kernel, bool stageF32) {
  FailureOr<ScheduleAttr> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  kernel.walk([&](LoadOp load) { placeLoad(load, kernel, *schedule); });
  kernel.walk([&](DotOp dot) {
    for (OpOperand &use : dot->getOpOperands())
      if (isSharedOperand(use) && isa<TensorType>(use.get().getType()))
        placeComputed(use, kernel);
  });
  stageStores(kernel, *schedule, stageF32);
  return success();
}

namespace {

struct PlaceShared : tile::impl::TilePlaceSharedBase<PlaceShared> {
  using Base::Base;

  void runOnOperation() override {
    auto place = [&](KernelOp kernel) { return placeShared(kernel, stageF32); };
    if (failed(transformEach<KernelOp>(getOperation(), place)))
      signalPassFailure();
  }
};

} // namespace
