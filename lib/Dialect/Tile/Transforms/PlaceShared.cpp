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
  unsigned slots = isHeld ? schedule.getHeldSlots() : schedule.getSlots();
  Value ring = allocate(kernel, load.getLoc(),
                        RingType::get(load.getContext(), slots, type));

  Emitter e(load);
  PushOp::create(e, ring, load.getBuffer(), load.getIndices(), ValueRange());
  Value shared = AcquireOp::create(e, type, TypeRange(), ring).getTile();
  bool toRegisters = isHeld && schedule.getHoldInRegisters() &&
                     llvm::all_of(load->getUses(), [](OpOperand &use) {
                       return use.getOperandNumber() == 0;
                     });
  load.replaceAllUsesWith(
      toRegisters ? ReadOp::create(e, load.getType(), shared) : shared);
  e.setInsertionPointAfter(findLastUser(shared));
  ReleaseOp::create(e, shared);
  load.erase();
}

static void stageStore(StoreOp store, KernelOp kernel, ScheduleAttr schedule) {
  RankedTensorType tile = store.getValue().getType();
  if (store.getStaging() || tile.getElementTypeBitWidth() != 16 ||
      tile.getDimSize(1) == 1)
    return;
  int64_t columns =
      std::min<int64_t>(tile.getDimSize(1), schedule.getStagingColumns());
  store.getStagingMutable().assign(
      allocate(kernel, store.getLoc(), getSharedType(tile, columns)));
}

static LogicalResult placeShared(KernelOp kernel) {
  FailureOr<ScheduleAttr> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  kernel.walk([&](LoadOp load) {
    if (llvm::all_of(load->getUses(), [](OpOperand &use) {
          return isa<DotOp>(use.getOwner()) && use.getOperandNumber() < 2;
        }))
      placeLoad(load, kernel, *schedule);
  });
  kernel.walk([&](StoreOp store) { stageStore(store, kernel, *schedule); });
  return success();
}

namespace {

struct PlaceShared : tile::impl::TilePlaceSharedBase<PlaceShared> {
  void runOnOperation() override {
    if (failed(transformEach<KernelOp>(getOperation(), placeShared)))
      signalPassFailure();
  }
};

} // namespace
