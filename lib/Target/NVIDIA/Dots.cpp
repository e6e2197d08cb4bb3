//===- Dots.cpp - Dots as wgmma -------------------------------------------===//

#include "Lowering.h"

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

static Replacement lowerIssue(Emitter &e, const Kernel &kernel, IssueOp op,
                              Operands<IssueOp> operands) {
  Shape lhs = getShape(op.getLhs().getType());
  auto rhs = cast<SharedType>(op.getRhs().getType());
  size_t count = getShape(op.getType()).columns / 2;
  int64_t steps = lhs.columns / kDepth;

  SmallVector<Value> sums;
  if (op.getAccumulator())
    for (size_t nth : llvm::seq(count))
      sums.push_back(operands.getAccumulator()[getFragmentIndex(nth, count)]);
  sums = pin(e, sums);

  SmallVector<SmallVector<Value>> a;
  for (int64_t nth : llvm::seq(steps)) {
    if (isa<SharedType>(op.getLhs().getType())) {
      Expr rows = udiv(e(kernel.warp), kGroupWarps) * kGroupRows;
      a.push_back({describe(e(operands.getLhs()[0]) + rows * kSlabRowBytes, lhs,
                            /*mnMajor=*/false, nth)});
    } else {
      a.push_back(getBlockRegisters(e, operands.getLhs(), lhs.columns, nth));
      if (!op.getLhs().getDefiningOp<ReadOp>())
        a.back() = pin(e, a.back());
    }
  }

  bool mnMajor = !op.getTransposed();
  NVVM::WgmmaFenceAlignedOp::create(e);
  for (int64_t nth : llvm::seq(steps))
    sums = WgmmaOp::create(
               e, SmallVector<Type>(count, e.getF32Type()), a[nth],
               describe(e(operands.getRhs()[0]), getShape(rhs), mnMajor, nth),
               sums, rhs.getElementType(), mnMajor)
               .getResults();
  NVVM::WgmmaGroupSyncAlignedOp::create(e);

  SmallVector<Value> fragment(count);
  for (auto [nth, sum] : llvm::enumerate(sums))
    fragment[getFragmentIndex(nth, count)] = sum;
  return {fragment};
}

static bool isWgmma(IssueOp op) {
  return isa<SharedType>(op.getRhs().getType()) &&
         getShape(op.getLhs().getType()).columns % kDepth == 0;
}

/// ptxas moves a wait to the top of its basic block, above the arithmetic that
/// was to run under the dot. A loop that never runs starts a new block.
static void startBasicBlock(Emitter &e, const Kernel &kernel) {
  e.whileLoop(
      {}, [&](ArrayRef<Expr>) { return e(pin(e, kernel.warp)[0]) < 0; },
      [&](ArrayRef<Expr>) {
        NVVM::NanosleepOp::create(e, e.i32(0));
        return Exprs{};
      });
}

static Replacement lowerAwait(Emitter &e, const Kernel &kernel, AwaitOp op,
                              Operands<AwaitOp> operands) {
  if (Kernel(kernel).op.getSchedule()->getCacheMib() % 2 == 0 &&
      !isa_and_present<IssueOp, PassTurnOp>(op->getPrevNode()))
    startBasicBlock(e, kernel);
  NVVM::WgmmaWaitGroupSyncOp::create(e, op.getPending());
  return {pin(e, operands.getFuture())};
}

/// Warpgroup g waits at named barrier 1 + g, together with the one before it.
static Expr getTurnBarrier(Emitter &e, const Kernel &kernel, int64_t ahead) {
  Expr group = udiv(e(kernel.warp), kGroupWarps);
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

void hopper::populateDotPatterns(KernelPatterns &patterns) {
  patterns.add<IssueOp>(lowerIssue, isWgmma);
  patterns.add<AwaitOp>(lowerAwait);
  patterns.add<TakeTurnOp>(lowerTakeTurn);
  patterns.add<PassTurnOp>(lowerPassTurn);
}
