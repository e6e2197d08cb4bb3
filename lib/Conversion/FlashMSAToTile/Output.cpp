//===- Output.cpp - An output, perhaps with its remainder -----------------===//

#include "Output.h"

#include "Buffers.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;

static Output allocateFor(Emitter &e, ValueRange results,
                          ArrayRef<Expr> sizes) {
  return {llvm::map_to_vector(
      results, [&](Value x) { return e.allocateResult(x.getType(), sizes); })};
}

Output Output::allocate(Emitter &e, Value result, ArrayRef<Expr> sizes) {
  if (RoundOutputOp round = getFusedRound(result))
    return allocateFor(e, round.getResults(), sizes);
  return allocateFor(e, result, sizes);
}

Output Output::of(Emitter &e, Value operand) {
  if (auto restore = operand.getDefiningOp<RestoreOutputOp>())
    return {{toBuffer(e, restore.getOutput()),
             toBuffer(e, restore.getRemainder())}};
  return {{toBuffer(e, operand)}};
}

bool Output::isWide() const {
  return buffers.size() > 1 || getElementTypeOrSelf(buffers.front()).isF32();
}

void Output::split(Expr value, function_ref<void(Expr, Value)> put) const {
  if (buffers.size() == 1)
    return put(value, buffers.front());
  // Both come before either store, so that a tile of f32 is not live in one.
  Expr rounded = value.to(getElementTypeOrSelf(buffers.front()));
  Expr lost = (value - rounded.to(value.getEmitter().getF32Type()))
                  .to(getElementTypeOrSelf(buffers.back()));
  put(rounded, buffers.front());
  put(lost, buffers.back());
}

void Output::store(Expr value, ArrayRef<Expr> at) const {
  split(value, [&](Expr x, Value buffer) { storeElement(x, buffer, at); });
}

Expr Output::load(ArrayRef<Expr> at) const {
  return loadRun(at, 1, /*atOnce=*/false).front();
}

Exprs Output::loadRun(ArrayRef<Expr> at, int64_t count, bool atOnce) const {
  Exprs sums = flashmsa::loadRun(buffers.front(), at, count, atOnce);
  for (Value buffer : llvm::drop_begin(buffers))
    for (auto [sum, term] :
         llvm::zip(sums, flashmsa::loadRun(buffer, at, count, atOnce)))
      sum = sum + term;
  return sums;
}

void Output::storeRun(ArrayRef<Expr> values, ArrayRef<Expr> at, Expr atOnce,
                      Expr end) const {
  DenseMap<Value, Exprs> shares;
  for (Expr value : values)
    split(value, [&](Expr x, Value buffer) { shares[buffer].push_back(x); });
  for (Value buffer : buffers)
    flashmsa::storeRun(shares[buffer], buffer, at, atOnce, end);
}

Expr Output::hasAlignedRuns(Emitter &e, int64_t count) const {
  Expr all = e.i1(true);
  for (Value buffer : buffers)
    all = all & flashmsa::hasAlignedRuns(e, buffer, count);
  return all;
}

RoundOutputOp flashmsa::getFusedRound(Value result) {
  Operation *maker = result.getDefiningOp();
  if (!isa_and_present<AttentionOp, MergeOp>(maker) || !result.hasOneUse())
    return {};
  auto round = dyn_cast<RoundOutputOp>(*result.user_begin());
  return round && round->getBlock() == maker->getBlock() ? round
                                                         : RoundOutputOp();
}

/// Bufferization takes the operands of a `flashmsa.restore` to be dead after
/// it, and may have put something else in their buffers.
static bool mayWriteBuffer(Operation &op) {
  auto effects = getEffectsRecursively(&op);
  return !effects || llvm::any_of(*effects, [](const auto &effect) {
    return effect.getValue() &&
           isa<MemoryEffects::Write, MemoryEffects::Free>(effect.getEffect());
  });
}

static bool isFused(RestoreOutputOp op) {
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    auto user = dyn_cast<AttentionBackwardOp>(use.getOwner());
    return user && &use == &user.getOutputMutable() &&
           user->getBlock() == op->getBlock() &&
           std::none_of(op->getIterator(), user->getIterator(), mayWriteBuffer);
  });
}

/// Bufferization leaves a buffer between any two of our ops.
static void bypassBuffer(OpOperand &operand) {
  auto view = operand.get().getDefiningOp<bufferization::ToTensorOp>();
  auto buffer =
      view ? view.getBuffer().getDefiningOp<bufferization::ToBufferOp>()
           : nullptr;
  if (!buffer || !buffer->hasOneUse() || !view->hasOneUse() ||
      buffer.getTensor().getType() != view.getType() ||
      !isa_and_present<AttentionOp, MergeOp, RestoreOutputOp>(
          buffer.getTensor().getDefiningOp()))
    return;
  operand.set(buffer.getTensor());
  view.erase();
  buffer.erase();
}

static void lowerAlone(Operation *op) {
  Emitter e(op);
  Output from{llvm::map_to_vector(op->getOperands(),
                                  [&](Value x) { return toBuffer(e, x); })};
  Output to = allocateFor(e, op->getResults(), getSizes(e, from.buffers[0]));
  forEachElement(e, to.buffers[0],
                 [&](ArrayRef<Expr> at) { to.store(from.load(at), at); });
  replace(e, op->getResults(), to.buffers);
  op->erase();
}

void flashmsa::lowerUnfusedRounding(Operation *root) {
  root->walk([](RoundOutputOp op) { bypassBuffer(op.getInputMutable()); });
  root->walk(
      [](AttentionBackwardOp op) { bypassBuffer(op.getOutputMutable()); });
  root->walk([](RoundOutputOp op) {
    if (!getFusedRound(op.getInput()))
      lowerAlone(op);
  });
  root->walk([](RestoreOutputOp op) {
    if (!isFused(op))
      lowerAlone(op);
  });
}
