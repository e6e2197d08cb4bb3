//===- FuseMasks.cpp - Applies masks to partial tiles ---------------------===//

#include "PassDetail.h"

#include "flashmsa/Analysis/MaskAnalysis.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILEFUSEMASKS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

using Order = arith::CmpIPredicate;

/// Comparisons are made on values of this many bits, so that the difference of
/// two cannot wrap.
constexpr unsigned kSafeBits = 61;

static bool isSignedOrder(Order order) {
  return llvm::is_contained({Order::slt, Order::sle, Order::sgt, Order::sge},
                            order);
}

static StaticRanges getRanges(Block &mask) {
  StaticRanges ranges;
  for (Value position : mask.getArguments())
    ranges.assume(position, getPositionRange());
  return ranges;
}

/// Rewrites `|x| < r` as `x < r & -x < r`, and likewise for other orders.
static void splitMagnitudes(Block &mask) {
  StaticRanges ranges = getRanges(mask);
  for (auto compare : llvm::to_vector(mask.getOps<arith::CmpIOp>())) {
    Order order = compare.getPredicate();
    bool onLeft = compare.getLhs().getDefiningOp<math::AbsIOp>();
    auto magnitude = compare->getOperand(!onLeft).getDefiningOp<math::AbsIOp>();
    if (!magnitude || !isSignedOrder(order) ||
        ranges.get(magnitude.getOperand()).smin().isMinSignedValue())
      continue;

    Emitter e(compare);
    auto test = [&](Expr x) {
      Operation *copy = e.clone(*compare);
      copy->setOperand(!onLeft, x);
      return e(copy->getResult(0));
    };
    Expr x = e(magnitude.getOperand()), plus = test(x), minus = test(-x);
    bool isBelow = (order == Order::slt || order == Order::sle) == onLeft;
    compare.replaceAllUsesWith(Value(isBelow ? plus & minus : plus | minus));
  }
}

namespace {

/// Emits a mask for one tile. A "pattern" is a part of it that is built from
/// prefixes of rows, without code for each element.
class MaskFuser {
public:
  MaskFuser(TileEmitter &e, Block &mask, Shape shape, ArrayRef<Expr> corner);

  /// `source` where `within` and the mask hold, and `fill` elsewhere.
  Expr apply(Expr source, Expr within, Expr fill);

private:
  std::optional<int64_t> getSlope(Value value) const;
  void findSlope(Operation *op);
  bool isPattern(Operation *op);
  bool variesInRow(Value value) const {
    return analysis.dependsOn(value, Coordinate::Column);
  }

  Expr prefix(ArrayRef<Value> values,
              function_ref<Expr(ArrayRef<Expr>)> getLength);
  Expr emitComparison(arith::CmpIOp compare);
  Expr emitPattern(Value value);

  TileEmitter &e;
  Block &mask;
  Shape shape;
  /// The batch, the head, and the tile's first row and column.
  Exprs corner;
  MaskAnalysis analysis;
  StaticRanges ranges;
  /// How much a value grows from one column to the next, where that is fixed.
  DenseMap<Value, int64_t> slopes;
  SetVector<Value> patterns;
  DenseMap<Value, Expr> emitted;
};

} // namespace

static Expr emitPrefix(TileEmitter &e, Expr lengths, Shape shape) {
  return e.make<PrefixOp>(e.getTileType(shape, e.getI1Type()),
                          e.broadcast(lengths, {shape.rows, 1}));
}

static Expr toLength(Expr count, Shape shape) {
  return clamp(count, 0, shape.columns).to(count.getEmitter().getI32Type());
}

MaskFuser::MaskFuser(TileEmitter &e, Block &mask, Shape shape,
                     ArrayRef<Expr> corner)
    : e(e), mask(mask), shape(shape), corner(corner), analysis(mask),
      ranges(getRanges(mask)) {
  slopes[mask.getArgument(llvm::to_underlying(Coordinate::Column))] = 1;
  for (Operation &op : mask.without_terminator()) {
    findSlope(&op);
    if (isPattern(&op))
      patterns.insert(op.getResult(0));
  }
}

std::optional<int64_t> MaskFuser::getSlope(Value value) const {
  if (!variesInRow(value))
    return 0;
  auto found = slopes.find(value);
  return found == slopes.end() ? std::nullopt : std::optional(found->second);
}

void MaskFuser::findSlope(Operation *op) {
  if (isa<arith::AddIOp, arith::SubIOp>(op) && ranges.cannotWrap(op)) {
    std::optional<int64_t> a = getSlope(op->getOperand(0));
    std::optional<int64_t> b = getSlope(op->getOperand(1));
    if (a && b && std::abs(*a) + std::abs(*b) <= 1)
      slopes[op->getResult(0)] = isa<arith::AddIOp>(op) ? *a + *b : *a - *b;
  } else if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op)) {
    Value from = op->getOperand(0), to = op->getResult(0);
    std::optional<int64_t> slope = getSlope(from);
    if (slope &&
        ranges.fits(from, ConstantIntRanges::getStorageBitwidth(to.getType())))
      slopes[to] = *slope;
  }
}

bool MaskFuser::isPattern(Operation *op) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isInteger(1) ||
      !variesInRow(op->getResult(0)))
    return false;
  if (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return patterns.contains(operand) || !variesInRow(operand);
    });

  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare ||
      !(isSignedOrder(compare.getPredicate()) ||
        llvm::is_contained({Order::eq, Order::ne}, compare.getPredicate())))
    return false;
  std::optional<int64_t> a = getSlope(compare.getLhs());
  std::optional<int64_t> b = getSlope(compare.getRhs());
  return a && b && std::abs(*a - *b) == 1 &&
         llvm::all_of(op->getOperands(), [&](Value side) {
           return ranges.fits(side, variesInRow(side) ? kSafeBits : 64);
         });
}

/// A prefix whose length follows from `values` in each row's first column.
Expr MaskFuser::prefix(ArrayRef<Value> values,
                       function_ref<Expr(ArrayRef<Expr>)> getLength) {
  Shape column{shape.rows, 1};
  Expr lengths =
      e.map(e.iota(corner[2], column), column, [&](ArrayRef<Expr> row) {
        Exprs at = {corner[0], corner[1], row[0], corner[3]};
        return toLength(getLength(analysis.emitValues(values, at)), shape);
      });
  return emitPrefix(e, lengths, shape);
}

Expr MaskFuser::emitComparison(arith::CmpIOp compare) {
  // The difference `rising - other` grows by one from column to column.
  Value rising = compare.getLhs(), other = compare.getRhs();
  bool swapped = getSlope(rising) < getSlope(other);
  if (swapped)
    std::swap(rising, other);

  auto widen = [&](Value side, Expr value) {
    constexpr int64_t kBound = int64_t{1} << kSafeBits;
    value = value.to(e.getI64Type());
    return ranges.fits(side, kSafeBits) ? value : clamp(value, -kBound, kBound);
  };
  auto below = [&](bool orEqual) {
    return prefix({rising, other}, [&](ArrayRef<Expr> x) {
      return widen(other, x[1]) - widen(rising, x[0]) + orEqual;
    });
  };

  Order order = compare.getPredicate();
  if (!isSignedOrder(order)) {
    Expr equal = below(true) ^ below(false);
    return order == Order::eq ? equal : ~equal;
  }
  bool orEqual = order == Order::sle || order == Order::sge;
  bool isBelow = (order == Order::slt || order == Order::sle) != swapped;
  return isBelow ? below(orEqual) : ~below(!orEqual);
}

Expr MaskFuser::emitPattern(Value value) {
  if (!variesInRow(value))
    return prefix(value, [&](ArrayRef<Expr> holds) {
      return select(holds[0], e.i32(shape.columns), 0);
    });
  Operation *op = value.getDefiningOp();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return emitComparison(compare);
  auto get = [&](Value operand) {
    return variesInRow(operand) ? emitted.at(operand) : emitPattern(operand);
  };
  Expr a = get(op->getOperand(0)), b = get(op->getOperand(1));
  return isa<arith::AndIOp>(op) ? a & b : isa<arith::OrIOp>(op) ? a | b : a ^ b;
}

Expr MaskFuser::apply(Expr source, Expr within, Expr fill) {
  for (Value pattern : patterns) {
    Expr bits = emitPattern(pattern);
    emitted[pattern] = bits;
  }
  if (patterns.contains(analysis.getResult()))
    return select(within & emitted.at(analysis.getResult()), source, fill);

  auto needed = llvm::filter_to_vector(patterns, [&](Value pattern) {
    return llvm::any_of(pattern.getUsers(), [&](Operation *user) {
      return user->getNumResults() != 1 ||
             !patterns.contains(user->getResult(0));
    });
  });
  Exprs inputs = {source, within, e.iota(corner[2], {shape.rows, 1}),
                  e.iota(corner[3], {1, shape.columns})};
  for (Value pattern : needed)
    inputs.push_back(emitted.at(pattern));

  return e.map(inputs, shape, [&](ArrayRef<Expr> x) {
    IRMapping mapping;
    mapping.map(mask.getArguments(),
                toValues({corner[0], corner[1], x[2], x[3]}));
    mapping.map(needed, toValues(x.take_back(needed.size())));
    for (Operation &op : mask.without_terminator())
      if (op.getNumResults() != 1 || !patterns.contains(op.getResult(0)))
        e.clone(op, mapping);
    Expr holds = e(mapping.lookupOrDefault(analysis.getResult()));
    return select(x[1] & holds, x[0], fill);
  });
}

static void fuse(MaskedOp op) {
  StreamOp stream = op.getParentOp();
  TileEmitter e(op);
  e.setLayout(getLayout(op.getType()));
  Shape shape = getShape(op.getType());
  Expr source = e(op.getSource()), fill = e(op.getFill());

  auto mask = [&]() -> Exprs {
    Exprs point = e.wrap(stream.getParentOp().getBody().getArguments());
    Exprs corner = {point[0], e(stream.get(StreamOp::kHead)),
                    point[2] * shape.rows,
                    e(stream.get(StreamOp::kTile)) * shape.columns};
    Expr columns = getColumns(e, stream).getLength(point[0]);
    Expr within =
        emitPrefix(e, toLength(columns - corner.back(), shape), shape);
    if (stream.getMask().empty())
      return {select(within, source, fill)};
    return {MaskFuser(e, stream.getMask().front(), shape, corner)
                .apply(source, within, fill)};
  };
  op.replaceAllUsesWith(Value(e.ifElse(e(stream.get(StreamOp::kPartial)), mask,
                                       [&] { return Exprs{source}; })[0]));
  op.erase();
}

static LogicalResult fuseMask(StreamOp stream) {
  Region &mask = stream.getMask();
  if (stream.getVerdict().empty())
    return stream.emitOpError("has no verdict; run --tile-plan-masks first");
  if (!mask.empty())
    splitMagnitudes(mask.front());
  for (MaskedOp op : llvm::to_vector(stream.getBody().getOps<MaskedOp>()))
    fuse(op);
  mask.dropAllReferences();
  mask.getBlocks().clear();
  return success();
}

namespace {

struct FuseMasks : tile::impl::TileFuseMasksBase<FuseMasks> {
  void runOnOperation() override {
    if (failed(transformEach<StreamOp>(getOperation(), fuseMask)))
      signalPassFailure();
  }
};

} // namespace
