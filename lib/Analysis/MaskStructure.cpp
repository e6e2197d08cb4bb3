//===- MaskStructure.cpp - How a predicate uses its coordinates -----------===//

#include "flashmsa/Analysis/MaskStructure.h"

#include "flashmsa/Support/Inputs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::arith;
using Blocks = MaskStructure::Blocks;

/// No slope or block is larger, so that products of them cannot wrap.
constexpr int64_t kMaxFactor = int64_t{1} << 24;

static std::optional<int64_t> getFactor(Value value) {
  std::optional<int64_t> known = getConstantIntValue(value);
  return known >= -kMaxFactor && known <= kMaxFactor ? known : std::nullopt;
}

MaskStructure::MaskStructure(Block &predicate) : MaskAnalysis(predicate) {
  for (auto [argument, own] : llvm::zip(predicate.getArguments(), along)) {
    auto coordinate = static_cast<Coordinate>(argument.getArgNumber());
    own.slopes[argument] = 1;
    for (Operation &op : predicate.without_terminator()) {
      if (!op.getNumResults() || !dependsOn(op.getResult(0), coordinate))
        continue;
      if (auto slope = findSlope(&op, coordinate);
          slope && std::abs(*slope) <= kMaxFactor)
        own.slopes[op.getResult(0)] = *slope;
      std::optional<Blocks> blocks = findQuotient(&op, coordinate);
      if (!blocks)
        blocks = getCommonBlocks(getInputs(&op), coordinate);
      for (Value result : op.getResults())
        if (blocks)
          own.blocks[result] = *blocks;
    }
  }
}

//===----------------------------------------------------------------------===//
// Terms
//===----------------------------------------------------------------------===//

template <typename Op>
static SmallVector<Value> flatten(Value flag, Block *predicate) {
  SmallVector<Value> leaves, open = {flag};
  DenseSet<Value> seen;
  while (!open.empty()) {
    Value next = open.pop_back_val();
    if (!seen.insert(next).second)
      continue;
    if (auto op = next.getDefiningOp<Op>(); op && op->getBlock() == predicate)
      open.append({op.getRhs(), op.getLhs()});
    else
      leaves.push_back(next);
  }
  return leaves;
}

SmallVector<Value> MaskStructure::getTerms(Value flag) const {
  return flatten<AndIOp>(flag, &getPredicate());
}

SmallVector<Value> MaskStructure::getAlternatives(Value flag) const {
  return flatten<OrIOp>(flag, &getPredicate());
}

SmallVector<Operation *> MaskStructure::getSlice(Value value) const {
  DenseSet<Value> needed = {value};
  SmallVector<Operation *> slice;
  for (Operation &op : llvm::reverse(getPredicate().without_terminator())) {
    if (llvm::none_of(op.getResults(),
                      [&](Value x) { return needed.contains(x); }))
      continue;
    op.walk([&](Operation *inner) { slice.push_back(inner); });
    needed.insert_range(getInputs(&op));
  }
  return slice;
}

Expr MaskStructure::emitAll(ArrayRef<Value> terms,
                            ArrayRef<Expr> coordinates) const {
  Expr all = coordinates.front().getEmitter().i1(true);
  for (Expr term : emitValues(terms, coordinates))
    all = term & all;
  return all;
}

//===----------------------------------------------------------------------===//
// Slopes
//===----------------------------------------------------------------------===//

Value MaskStructure::stripCasts(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (!isa<IndexCastOp, ExtSIOp, TruncIOp>(op) ||
        !ranges.fits(op->getOperand(0),
                     ConstantIntRanges::getStorageBitwidth(value.getType())))
      break;
    value = op->getOperand(0);
  }
  return value;
}

std::optional<int64_t> MaskStructure::getSlope(Value value,
                                               Coordinate coordinate) const {
  if (!dependsOn(value, coordinate))
    return 0;
  const auto &slopes = getAlong(coordinate).slopes;
  auto found = slopes.find(value);
  return found == slopes.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int64_t> MaskStructure::findSlope(Operation *op,
                                                Coordinate coordinate) {
  if (Value source = stripCasts(op->getResult(0)); source != op->getResult(0))
    return getSlope(source, coordinate);
  if (!isa<AddIOp, SubIOp, MulIOp>(op) || !ranges.cannotWrap(op))
    return std::nullopt;
  std::optional<int64_t> a = getSlope(op->getOperand(0), coordinate);
  std::optional<int64_t> b = isa<MulIOp>(op)
                                 ? getFactor(op->getOperand(1))
                                 : getSlope(op->getOperand(1), coordinate);
  if (!a || !b)
    return std::nullopt;
  return isa<AddIOp>(op) ? *a + *b : isa<SubIOp>(op) ? *a - *b : *a * *b;
}

bool MaskStructure::isLinear(Value flag) const {
  return isTight(flag) && llvm::all_of(getSlice(flag), [&](Operation *op) {
           return isa<CmpIOp, AndIOp, OrIOp, XOrIOp, math::AbsIOp>(op) ||
                  llvm::all_of(op->getResults(), [&](Value result) {
                    return getSlope(result, Coordinate::Column).has_value();
                  });
         });
}

bool MaskStructure::readsTable(Value value,
                               ArrayRef<Coordinate> coordinates) const {
  return llvm::any_of(getSlice(value), [&](Operation *op) {
    return isa<tensor::ExtractOp, memref::LoadOp>(op) &&
           llvm::all_of(coordinates, [&](Coordinate coordinate) {
             return dependsOn(op->getResult(0), coordinate);
           });
  });
}

bool MaskStructure::hasBand() const {
  int64_t edges = 0;
  for (Operation *op : getSlice(getResult())) {
    if (!isa<CmpIOp, math::AbsIOp>(op) || !seesBothSides(op->getResult(0)))
      continue;
    auto test = dyn_cast<CmpIOp>(op);
    edges += test && test.getPredicate() == CmpIPredicate::eq ? 2 : 1;
  }
  return edges > 1;
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

std::optional<Blocks> MaskStructure::findQuotient(Operation *op,
                                                  Coordinate coordinate) {
  if (!isa<FloorDivSIOp, ShRSIOp, DivSIOp, DivUIOp, ShRUIOp>(op))
    return std::nullopt;
  Value dividend = stripCasts(op->getOperand(0)), divisor = op->getOperand(1);
  bool roundsDown =
      isa<FloorDivSIOp, ShRSIOp>(op) || ranges.isNonNegative(dividend);
  if (!roundsDown || getSlope(dividend, coordinate) != 1)
    return std::nullopt;
  for (Coordinate other : {Coordinate::Row, Coordinate::Column})
    if (other != coordinate && dependsOn(dividend, other))
      return std::nullopt;
  if (isa<BlockArgument>(dividend))
    dividend = {};

  std::optional<int64_t> size = getFactor(divisor);
  if (isa<ShRSIOp, ShRUIOp>(op)) {
    if (size < 0 || size > std::countr_zero<uint64_t>(kMaxFactor))
      return std::nullopt;
    return Blocks{dividend, int64_t{1} << *size};
  }
  if (size > 0)
    return Blocks{dividend, *size};
  if (divisor.getParentBlock() != &getPredicate() &&
      ranges.get(divisor).smin().isStrictlyPositive())
    return Blocks{dividend, 0, divisor};
  return std::nullopt;
}

std::optional<Blocks> MaskStructure::getBlocks(Value value,
                                               Coordinate coordinate) const {
  const auto &blocks = getAlong(coordinate).blocks;
  auto found = blocks.find(value);
  return found == blocks.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Blocks>
MaskStructure::getCommonBlocks(ArrayRef<Value> values,
                               Coordinate coordinate) const {
  std::optional<Blocks> common;
  for (Value value : values) {
    if (!dependsOn(value, coordinate))
      continue;
    std::optional<Blocks> own = getBlocks(value, coordinate);
    if (!own || (common && (own->dividend != common->dividend ||
                            own->divisor != common->divisor)))
      return std::nullopt;
    own->size = std::gcd(own->size, common ? common->size : 0);
    common = own;
  }
  return common;
}

int64_t MaskStructure::getBlockSize(Value value, Coordinate coordinate) const {
  std::optional<Blocks> blocks = getBlocks(value, coordinate);
  return blocks && blocks->size ? blocks->size : 1;
}

//===----------------------------------------------------------------------===//
// Congruences
//===----------------------------------------------------------------------===//

/// The `r` of `select(r < 0, r + period, r)`, which is Python's remainder.
static Value matchLifted(Value value, int64_t &period) {
  auto choice = value.getDefiningOp<SelectOp>();
  if (!choice)
    return {};
  Value r = choice.getFalseValue();
  auto test = choice.getCondition().getDefiningOp<CmpIOp>();
  auto sum = choice.getTrueValue().getDefiningOp<AddIOp>();
  if (!test || !sum || test.getPredicate() != CmpIPredicate::slt ||
      test.getLhs() != r || !isZeroInteger(test.getRhs()) || sum.getLhs() != r)
    return {};
  period = getFactor(sum.getRhs()).value_or(0);
  return r;
}

std::optional<MaskStructure::Remainder>
MaskStructure::getRemainder(Value value) {
  value = stripCasts(value);
  int64_t lift = 0;
  if (Value r = matchLifted(value, lift)) {
    std::optional<Remainder> inner = getRemainder(r);
    if (!inner || inner->period != lift)
      return std::nullopt;
    return Remainder{inner->dividend, lift, false};
  }

  Operation *op = value.getDefiningOp();
  if (!isa_and_present<RemSIOp, RemUIOp, AndIOp>(op) || isFlag(value))
    return std::nullopt;
  Value dividend = op->getOperand(0);
  int64_t period = getFactor(op->getOperand(1)).value_or(0) + isa<AndIOp>(op);
  bool isNatural = ranges.isNonNegative(dividend);
  if (period < 2)
    return std::nullopt;
  if (isa<RemSIOp>(op))
    return Remainder{dividend, period, !isNatural};
  if (llvm::isPowerOf2_64(period) || (isa<RemUIOp>(op) && isNatural))
    return Remainder{dividend, period, false};
  return std::nullopt;
}

std::optional<MaskStructure::Congruence>
MaskStructure::getCongruence(Value flag) {
  auto test = flag.getDefiningOp<CmpIOp>();
  if (!test || test.getPredicate() != CmpIPredicate::eq ||
      dependsOn(flag, Coordinate::Head))
    return std::nullopt;
  std::optional<Remainder> a = getRemainder(test.getLhs());
  if (!a)
    return std::nullopt;
  std::optional<Remainder> b = getRemainder(test.getRhs());
  std::optional<int64_t> known = getConstantIntValue(test.getRhs());
  if (known >= 0 && known < a->period)
    b = {test.getRhs(), a->period, false};
  if (!b || b->period != a->period ||
      (known != 0 && (a->mayBeNegative || b->mayBeNegative)))
    return std::nullopt;

  if (auto magnitude = stripCasts(a->dividend).getDefiningOp<math::AbsIOp>();
      magnitude && known == 0)
    a->dividend = magnitude.getOperand();

  auto getDifference = [&](Coordinate coordinate) -> int64_t {
    std::optional<int64_t> x = getSlope(a->dividend, coordinate),
                           y = getSlope(b->dividend, coordinate);
    return x && y ? *x - *y : 0;
  };
  int64_t down = getDifference(Coordinate::Row);
  if (std::abs(down) != 1 || getDifference(Coordinate::Column) != -down)
    return std::nullopt;
  if (down < 0)
    std::swap(a, b);
  return Congruence{a->period, a->dividend, b->dividend};
}
