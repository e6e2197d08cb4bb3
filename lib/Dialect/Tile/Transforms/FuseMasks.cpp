//===- FuseMasks.cpp - Applies masks to partial tiles ---------------------===//

#include "PassDetail.h"

#include "flashmsa/Analysis/MaskStructure.h"
#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"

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
constexpr int64_t kMaxSlope = 1 << 16;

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
/// prefixes of rows and from matches, without code for each element.
class MaskFuser {
public:
  MaskFuser(TileEmitter &e, Block &mask, Shape shape, bool canMatch);

  /// The whole mask, or null if it is no pattern.
  Expr emitWhole();
  bool isWhole() const { return patterns.contains(analysis.getResult()); }
  bool isLinear() const { return analysis.isLinear(analysis.getResult()); }
  /// `source` where `within` and the mask hold, and `fill` elsewhere.
  Expr apply(Expr source, Expr within, Expr fill);

  /// The batch, the head, and the tile's first row and column.
  Exprs corner;

private:
  std::optional<int64_t> getSlope(Value value) const {
    return analysis.getSlope(value, Coordinate::Column);
  }
  bool goesByBlocks(Value value) const;
  bool isRuns(Operation *op);
  bool isMatch(Operation *op) const;
  bool variesInColumn(Value value) const {
    return analysis.dependsOn(value, Coordinate::Row);
  }
  bool variesInRow(Value value) const {
    return analysis.dependsOn(value, Coordinate::Column);
  }

  Expr prefix(ArrayRef<Value> values,
              function_ref<Expr(ArrayRef<Expr>)> getLength, Expr column = {});
  Expr emitBlocks(Value value);
  Expr emitComparison(arith::CmpIOp compare);
  Expr emitMatch(Value value);
  Expr emitPattern(Value value);

  TileEmitter &e;
  Block &mask;
  Shape shape;
  MaskStructure analysis;
  StaticRanges &ranges;
  SetVector<Value> patterns;
  DenseSet<Value> matches;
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

MaskFuser::MaskFuser(TileEmitter &e, Block &mask, Shape shape, bool canMatch)
    : e(e), mask(mask), shape(shape), analysis(mask),
      ranges(analysis.getRanges()) {
  for (Operation &op : mask.without_terminator()) {
    if (op.getNumResults() != 1 || !op.getResult(0).getType().isInteger(1) ||
        !variesInRow(op.getResult(0)))
      continue;
    if (isRuns(&op)) {
      patterns.insert(op.getResult(0));
    } else if (canMatch && isMatch(&op)) {
      patterns.insert(op.getResult(0));
      matches.insert(op.getResult(0));
    }
  }
  // A loop over elements would keep all its patterns in registers.
  if (!isWhole() && countOps(mask) > kMostUnrolledOps)
    patterns.clear();
}

/// Whether a row of the flag `value` has only a few blocks.
bool MaskFuser::goesByBlocks(Value value) const {
  constexpr int64_t kMostBlocks = 8;
  return analysis.getBlockSize(value, Coordinate::Column) * kMostBlocks >=
         std::max(shape.columns, 2 * kMostBlocks);
}

bool MaskFuser::isMatch(Operation *op) const {
  if (!variesInColumn(op->getResult(0)))
    return true;
  auto compare = dyn_cast<arith::CmpIOp>(op);
  return compare &&
         llvm::is_contained({Order::eq, Order::ne}, compare.getPredicate()) &&
         ConstantIntRanges::getStorageBitwidth(compare.getLhs().getType()) <=
             64 &&
         llvm::none_of(op->getOperands(), [&](Value side) {
           return variesInRow(side) && variesInColumn(side);
         });
}

/// Whether the flag of `op` is made of prefixes, or of earlier patterns.
bool MaskFuser::isRuns(Operation *op) {
  if (goesByBlocks(op->getResult(0)))
    return true;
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
  return a && b && a != b && std::abs(*a - *b) <= kMaxSlope &&
         llvm::all_of(op->getOperands(), [&](Value side) {
           return ranges.fits(side, variesInRow(side) ? kSafeBits : 64);
         });
}

/// A prefix whose length follows from `values` in each row's `column`, by
/// default its first.
Expr MaskFuser::prefix(ArrayRef<Value> values,
                       function_ref<Expr(ArrayRef<Expr>)> getLength,
                       Expr column) {
  Shape rows{shape.rows, 1};
  Expr lengths = e.map(e.iota(corner[2], rows), rows, [&](ArrayRef<Expr> row) {
    Exprs at = {corner[0], corner[1], row[0], column ? column : corner[3]};
    return toLength(getLength(analysis.emitValues(values, at)), shape);
  });
  return emitPrefix(e, lengths, shape);
}

Expr MaskFuser::emitComparison(arith::CmpIOp compare) {
  // The difference `rising - other` grows by `slope` from column to column.
  Value rising = compare.getLhs(), other = compare.getRhs();
  bool swapped = getSlope(rising) < getSlope(other);
  if (swapped)
    std::swap(rising, other);
  int64_t slope = getSlope(rising).value_or(0) - getSlope(other).value_or(0);

  auto widen = [&](Value side, Expr value) {
    constexpr int64_t kBound = int64_t{1} << kSafeBits;
    value = value.to(e.getI64Type());
    return ranges.fits(side, kSafeBits) ? value : clamp(value, -kBound, kBound);
  };
  auto below = [&](bool orEqual) {
    return prefix({rising, other}, [&](ArrayRef<Expr> x) {
      Expr room = widen(other, x[1]) - widen(rising, x[0]) + orEqual;
      if (slope == 1)
        return room;
      return ceilDiv(clamp(room, 0, slope * shape.columns).to(e.getI32Type()),
                     slope);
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

/// Evaluates `value` once for each row and block.
Expr MaskFuser::emitBlocks(Value value) {
  auto [dividend, size, divisor] = analysis.getBlocks(value, Coordinate::Column)
                                       .value_or(MaskStructure::Blocks());
  bool isAligned =
      !dividend && (size % shape.columns == 0 || shape.columns % size == 0);
  Expr into = e.index(0);
  if (!isAligned) {
    Expr first =
        dividend ? analysis.emitValues(dividend, corner)[0] : corner[3];
    into = urem(first.to(e.getIndexType()) % size + size, size);
  }
  Expr bits;
  for (int64_t n :
       llvm::seq<int64_t>(llvm::divideCeil(shape.columns, size) + !isAligned)) {
    Expr begin = max(n * size - into, 0), end = (n + 1) * size - into;
    Expr block = prefix(
        value, [&](ArrayRef<Expr> holds) { return select(holds[0], end, 0); },
        min(corner[3] + begin, INT32_MAX));
    bits = n == 0
               ? block
               : bits | (block & ~emitPrefix(e, toLength(begin, shape), shape));
  }
  return bits;
}

/// A flag of the column alone is a match for `true`.
Expr MaskFuser::emitMatch(Value value) {
  Shape rows{shape.rows, 1};
  auto getKey = [&](Value side, Expr row, Expr column) {
    Expr key =
        analysis.emitValues(side, {corner[0], corner[1], row, column})[0];
    if (side == value)
      return key;
    return key.to(ranges.fits(value.getDefiningOp()->getOperand(0), 32) &&
                          ranges.fits(value.getDefiningOp()->getOperand(1), 32)
                      ? e.getI32Type()
                      : e.getI64Type());
  };

  Value ofColumn = value;
  Expr keys = e.broadcast(e.i1(true), rows);
  bool isInverse = false;
  if (variesInColumn(value)) {
    auto compare = value.getDefiningOp<arith::CmpIOp>();
    bool onLeft = variesInRow(compare.getLhs());
    ofColumn = compare->getOperand(!onLeft);
    keys = e.map(e.iota(corner[2], rows), rows, [&](ArrayRef<Expr> row) {
      return getKey(compare->getOperand(onLeft), row[0], corner[3]);
    });
    isInverse = compare.getPredicate() == Order::ne;
  }
  auto match =
      MatchOp::create(e, e.getTileType(shape, e.getI1Type()), keys, corner[3]);
  e.define(match.getBody(), 1, [&](ArrayRef<Expr> column) -> Exprs {
    return {getKey(ofColumn, corner[2], column[0])};
  });
  return isInverse ? ~e(match) : e(match);
}

Expr MaskFuser::emitPattern(Value value) {
  if (matches.contains(value))
    return emitMatch(value);
  if (!variesInRow(value))
    return prefix(value, [&](ArrayRef<Expr> holds) {
      return select(holds[0], e.i32(shape.columns), 0);
    });
  if (goesByBlocks(value))
    return emitBlocks(value);
  Operation *op = value.getDefiningOp();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return emitComparison(compare);
  auto get = [&](Value operand) {
    return variesInRow(operand) ? emitted.at(operand) : emitPattern(operand);
  };
  Expr a = get(op->getOperand(0)), b = get(op->getOperand(1));
  return isa<arith::AndIOp>(op) ? a & b : isa<arith::OrIOp>(op) ? a | b : a ^ b;
}

Expr MaskFuser::emitWhole() {
  for (Value pattern : patterns) {
    if (goesByBlocks(pattern) &&
        llvm::all_of(pattern.getUsers(), [&](Operation *user) {
          return user->getNumResults() == 1 &&
                 patterns.contains(user->getResult(0)) &&
                 goesByBlocks(user->getResult(0));
        }))
      continue;
    Expr bits = emitPattern(pattern);
    emitted[pattern] = bits;
  }
  return emitted.lookup(analysis.getResult());
}

Expr MaskFuser::apply(Expr source, Expr within, Expr fill) {
  if (Expr whole = emitWhole())
    return select(within & whole, source, fill);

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

static void fuse(MaskedOp op, int64_t matchedColumns) {
  StreamOp stream = op.getParentOp();
  TileEmitter e(op);
  e.setLayout(getLayout(op.getType()));
  Shape shape = getShape(op.getType());
  Expr source = e(op.getSource()), fill = e(op.getFill());
  Expr isPartial = e(stream.get(StreamOp::kPartial));
  std::optional<MaskFuser> fuser;
  if (!stream.getMask().empty())
    fuser.emplace(e, stream.getMask().front(), shape,
                  shape.columns <= matchedColumns);

  // Tells the fuser which tile this is, and gives the columns that exist.
  auto begin = [&] {
    Exprs point = e.wrap(stream.getParentOp().getBody().getArguments());
    Exprs corner = {point[0], e(stream.get(StreamOp::kHead)),
                    point[2] * shape.rows,
                    e(stream.get(StreamOp::kTile)) * shape.columns};
    if (fuser)
      fuser->corner = corner;
    Expr columns = getColumns(e, stream).getLength(point[0]);
    return emitPrefix(e, toLength(columns - corner.back(), shape), shape);
  };

  // A pattern needs no score, so one that reads tables is made while the dots
  // run.
  Expr bits;
  if (fuser && fuser->isWhole() && !fuser->isLinear()) {
    OpBuilder::InsertionGuard guard(e);
    for (DotOp dot : stream.getBody().getOps<DotOp>())
      if (dot->isBeforeInBlock(op))
        e.setInsertionPointAfter(dot);
    auto make = [&]() -> Exprs {
      Expr within = begin();
      return {within & fuser->emitWhole()};
    };
    bits = e.ifElse(isPartial, make,
                    [&] { return Exprs{e.broadcast(e.i1(true), shape)}; })[0];
  }

  auto mask = [&]() -> Exprs {
    if (bits)
      return {select(bits, source, fill)};
    Expr within = begin();
    return {fuser ? fuser->apply(source, within, fill)
                  : select(within, source, fill)};
  };
  op.replaceAllUsesWith(
      Value(e.ifElse(isPartial, mask, [&] { return Exprs{source}; })[0]));
  op.erase();
}

static LogicalResult fuseMask(StreamOp stream, int64_t matchedColumns) {
  Region &mask = stream.getMask();
  if (stream.getVerdict().empty())
    return stream.emitOpError("has no verdict; run --tile-plan-masks first");
  if (!mask.empty())
    splitMagnitudes(mask.front());
  for (MaskedOp op : llvm::to_vector(stream.getBody().getOps<MaskedOp>()))
    fuse(op, matchedColumns);
  mask.dropAllReferences();
  mask.getBlocks().clear();
  return success();
}

namespace {

struct FuseMasks : tile::impl::TileFuseMasksBase<FuseMasks> {
  using Base::Base;

  void runOnOperation() override {
    auto transform = [&](StreamOp op) { return fuseMask(op, matchedColumns); };
    if (failed(transformEach<StreamOp>(getOperation(), transform)))
      signalPassFailure();
  }
};

} // namespace
