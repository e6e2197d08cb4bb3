//===- Dots.cpp - Dots as wgmma -------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

/// Describes the `nth` 16 of depth of the tile at `address`. Depth runs along
/// its rows, or down its columns if `mnMajor`.
static Value describe(Expr address, Shape shape, bool mnMajor, int64_t nth) {
  constexpr int64_t kStepsInSlab = kSlabColumns / kDepth;
  int64_t offset = mnMajor ? nth * kDepth * kSlabRowBytes
                           : nth / kStepsInSlab * getSlabBytes(shape) +
                                 nth % kStepsInSlab * kDepth * kElementBytes;

  // The fields count 16 bytes: the start, the step from slab to slab where an
  // instruction spans several, and the step over 8 rows.
  constexpr int64_t kSwizzle128 = int64_t{1} << 62;
  int64_t leading = mnMajor ? getSlabBytes(shape) / kChunkBytes : 1;
  int64_t stride = kSwizzleRows * kSlabRowBytes / kChunkBytes;
  Expr low =
      udiv(address, kChunkBytes) + (offset / kChunkBytes + (leading << 16));
  return low.toUnsigned(address.getEmitter().getI64Type()) |
         (stride << 32 | kSwizzle128);
}

static SmallVector<Value> pin(Emitter &e, ValueRange values) {
  if (values.empty())
    return {};
  return PinOp::create(e, values.getTypes(), values).getResults();
}

/// Where wgmma's `nth` accumulator is in a fragment of `count` elements.
static size_t getFragmentIndex(size_t nth, size_t count) {
  return nth / 2 % 2 * (count / 2) + nth / 4 * 2 + nth % 2;
}

static int64_t getDepth(IssueOp op) {
  Shape lhs = getStoredShape(op.getLhs().getType());
  return op.getLhsTransposed() ? lhs.rows : lhs.columns;
}

/// Whether no arithmetic on A's registers can be left to do.
static bool isSettled(IssueOp op) {
  auto loop = op->getParentOfType<scf::WhileOp>();
  Operation *maker = op.getLhs().getDefiningOp();
  return maker && (isa<ReadOp>(maker) || (loop && !loop->isAncestor(maker)));
}

static Expr getGroup(Emitter &e, const Kernel &kernel) {
  return udiv(e(kernel.warp), kGroupWarps);
}

static Replacement lowerIssue(Emitter &e, const Kernel &kernel, IssueOp op,
                              Operands<IssueOp> operands) {
  Shape lhs = getStoredShape(op.getLhs().getType());
  auto rhs = cast<SharedType>(op.getRhs().getType());
  size_t count = getShape(op.getType()).columns / 2;
  int64_t steps = getDepth(op) / kDepth;

  SmallVector<Value> sums;
  if (op.getAccumulator())
    for (size_t nth : llvm::seq(count))
      sums.push_back(operands.getAccumulator()[getFragmentIndex(nth, count)]);
  sums = pin(e, sums);

  // LLVM would keep each descriptor of a held tile in registers.
  auto getAddress = [&](ValueRange tile) {
    return e(kernel.carriesTiles ? pin(e, tile[0])[0] : tile[0]);
  };
  Expr b = getAddress(operands.getRhs()), own;
  if (isa<SharedType>(op.getLhs().getType())) {
    // Each warpgroup takes 64 rows, which are one slab if transposed.
    int64_t share =
        op.getLhsTransposed() ? getSlabBytes(lhs) : kGroupRows * kSlabRowBytes;
    own = getAddress(operands.getLhs()) + getGroup(e, kernel) * share;
  }

  SmallVector<SmallVector<Value>> a;
  for (int64_t nth : llvm::seq(steps)) {
    if (own) {
      a.push_back({describe(own, lhs, op.getLhsTransposed(), nth)});
    } else {
      a.push_back(getBlockRegisters(e, operands.getLhs(), lhs.columns, nth));
      if (!isSettled(op))
        a.back() = pin(e, a.back());
    }
  }

  bool mnMajor = !op.getRhsTransposed();
  NVVM::WgmmaFenceAlignedOp::create(e);
  for (int64_t nth : llvm::seq(steps))
    sums = WgmmaOp::create(e, SmallVector<Type>(count, e.getF32Type()), a[nth],
                           describe(b, getStoredShape(rhs), mnMajor, nth), sums,
                           rhs.getElementType(), mnMajor, op.getLhsTransposed())
               .getResults();
  NVVM::WgmmaGroupSyncAlignedOp::create(e);

  SmallVector<Value> fragment(count);
  for (auto [nth, sum] : llvm::enumerate(sums))
    fragment[getFragmentIndex(nth, count)] = sum;
  return {fragment};
}

static bool isWgmma(IssueOp op) {
  if (getElementBytes(op.getRhs().getType()) == 1 &&
      (op.getLhsTransposed() || !op.getRhsTransposed()))
    return false;
  return isa<SharedType>(op.getRhs().getType()) &&
         (isa<SharedType>(op.getLhs().getType()) || !op.getLhsTransposed()) &&
         getDepth(op) % kDepth == 0 &&
         Fragment::getRegisters(op.getType()).rows == 2;
}

static Replacement lowerAwait(Emitter &e, const Kernel &, AwaitOp op,
                              Operands<AwaitOp> operands) {
  NVVM::WgmmaWaitGroupSyncOp::create(e, op.getPending());
  return {pin(e, operands.getFuture())};
}

/// Warpgroup g waits at named barrier 1 + g, together with the one before it.
static Expr getTurnBarrier(Emitter &e, const Kernel &kernel, int64_t ahead) {
  Expr group = getGroup(e, kernel);
  return 1 + (ahead ? urem(group + ahead, kernel.warps / kGroupWarps) : group);
}

static Replacement lowerTakeTurn(Emitter &e, const Kernel &kernel, TakeTurnOp,
                                 Operands<TakeTurnOp>) {
  NVVM::BarrierOp::create(e, Type(), getTurnBarrier(e, kernel, 0),
                          e.i32(2 * kGroupThreads), nullptr, Value());
  return {};
}

static Replacement lowerPassTurn(Emitter &e, const Kernel &kernel, PassTurnOp,
                                 Operands<PassTurnOp>) {
  NVVM::BarrierArriveOp::create(e, getTurnBarrier(e, kernel, 1),
                                e.i32(2 * kGroupThreads));
  return {};
}

static Replacement lowerSync(Emitter &e, const Kernel &kernel, SyncOp,
                             Operands<SyncOp>) {
  publishWrites(e);
  NVVM::BarrierOp::create(e, Type(), e.i32(1 + kMaxConsumerGroups),
                          e.i32(kernel.warps * kWarpSize), nullptr, Value());
  return {};
}

/// Each warpgroup waits at barriers of its own, where the others only arrive.
/// It uses two in turn, since another may arrive again before it has waited.
static Expr getWaitBarrier(Emitter &e, const Kernel &kernel, int64_t ahead) {
  Expr parity = e.make<LLVM::LoadOp>(e.getI32Type(), kernel.waitParity);
  return getTurnBarrier(e, kernel, ahead) + (1 + kMaxConsumerGroups) +
         parity * kMaxConsumerGroups;
}

static Replacement lowerArrive(Emitter &e, const Kernel &kernel, ArriveOp,
                               Operands<ArriveOp>) {
  publishWrites(e);
  for (int64_t ahead : llvm::seq<int64_t>(1, kernel.warps / kGroupWarps))
    NVVM::BarrierArriveOp::create(e, getWaitBarrier(e, kernel, ahead),
                                  e.i32(kernel.warps * kWarpSize));
  return {};
}

static Replacement lowerWait(Emitter &e, const Kernel &kernel, WaitOp,
                             Operands<WaitOp>) {
  NVVM::BarrierOp::create(e, Type(), getWaitBarrier(e, kernel, 0),
                          e.i32(kernel.warps * kWarpSize), nullptr, Value());
  LLVM::StoreOp::create(
      e, e.make<LLVM::LoadOp>(e.getI32Type(), kernel.waitParity) ^ 1,
      kernel.waitParity);
  return {};
}

void hopper::populateDotPatterns(KernelPatterns &patterns) {
  patterns.add<IssueOp>(lowerIssue, isWgmma);
  patterns.add<SyncOp>(lowerSync);
  patterns.add<ArriveOp>(lowerArrive);
  patterns.add<WaitOp>(lowerWait);
  patterns.add<AwaitOp>(lowerAwait);
  patterns.add<TakeTurnOp>(lowerTakeTurn);
  patterns.add<PassTurnOp>(lowerPassTurn);
}
