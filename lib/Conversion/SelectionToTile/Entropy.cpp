//===- Entropy.cpp - The entropy of a group's mean attention --------------===//

#include "Entropy.h"

#include "../FlashMSAToTile/Buffers.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numbers>

namespace mlir::flashmsa::selection {
namespace {

/// A sequence, a group of heads, and a row counted from the sequence's start.
struct Query {
  Expr b, g, i;
};

class Entropy {
public:
  Entropy(GroupEntropyOp op, const Scoring &x);

  void emitLoops();
  void emitTiles();

private:
  /// Where `q` lies in a buffer that has `head` for its second axis.
  Exprs locate(Query q, Expr head) const {
    return {x.getBatch(q.b), head, x.queries.getStart(q.b) + q.i};
  }
  /// Whether a block that `q` lists has one of the keys from `first` to `last`.
  Expr listsAny(Query q, Expr first, Expr last) const;
  Expr isLive(Query q, Expr j) const;
  /// What a key adds, if the weights of the group's heads add up to `total`.
  Expr getTerm(Expr total) const;
  /// Stores `get` for each query that is in use, and 0 for the others.
  void forEachQuery(function_ref<Expr(Query)> get);
  Expr emitStream(Query q, Value byPosition, Expr doublings, int64_t keys);

  const Scoring &x;
  tile::TileEmitter &e;
  int64_t size, group;
  Value lse, lists, result;
  Exprs sizes;
};

} // namespace

Entropy::Entropy(GroupEntropyOp op, const Scoring &x)
    : x(x), e(x.e), size(op.getSizeAttr().getInt()),
      group(op.getGroupAttr().getInt()), lse(toBuffer(e, op.getLse())),
      lists(toBuffer(e, op.getLists())), sizes(getSizes(e, x.query)) {
  check(op, eq(urem(x.groupSize, group), 0) | eq(x.heads, 0),
        "a group's heads do not share one key head");
  sizes.pop_back();
  for (Axis axis : {kBatch, kHeads, kLength})
    check(op, eq(e.dim(lse, axis), sizes[axis]),
          "the log-sum-exp and the query differ in " + getAxisName(axis));
  sizes[kHeads] = udiv(x.heads, group);
  for (Axis axis : {kBatch, kHeads, kLength})
    check(op, eq(e.dim(lists, axis), sizes[axis]),
          "the lists need a row for each query and group");
  result = replaceWithBuffer(e, op, sizes);
}

Expr Entropy::listsAny(Query q, Expr first, Expr last) const {
  Exprs row = locate(q, q.g);
  Expr low = udiv(first, size), high = udiv(last, size);
  auto test = [&](Expr n, ArrayRef<Expr> found) -> Exprs {
    Expr block =
        e.make<memref::LoadOp>(lists, toValues({row[0], row[1], row[2], n}))
            .to(e.getIndexType());
    return {found[0] | ((block >= low) & (block <= high))};
  };
  return e.forLoop(0, e.dim(lists, 3), 1, e.i1(false), test)[0];
}

Expr Entropy::isLive(Query q, Expr j) const {
  return (j < x.keys.getLength(q.b)) & x.holds({q.b, q.g * group, q.i, j});
}

Expr Entropy::getTerm(Expr total) const {
  Expr mean = total * (1.0 / static_cast<double>(group));
  return select(eq(mean, 0), 0, -mean * e.make<math::LogOp>(mean));
}

void Entropy::forEachQuery(function_ref<Expr(Query)> get) {
  Exprs extents = {sizes[kBatch], sizes[kHeads], sizes[kLength]};
  e.lastingParallel(extents, [&](ArrayRef<Expr> at) {
    Scoring::Place place = x.locate(at[kBatch], at[kLength]);
    Query q{place.sequence, at[kHeads], place.row};
    Exprs value = e.ifElse(
        place.isUsed, [&] { return Exprs{get(q)}; },
        [&] { return Exprs{e.f32(0)}; });
    storeElement(value[0], result, at);
  });
}

void Entropy::emitLoops() {
  forEachQuery([&](Query q) {
    auto addKey = [&](Expr j, ArrayRef<Expr> sum) {
      auto addHead = [&](Expr h, ArrayRef<Expr> total) -> Exprs {
        Expr logit = x.score({q.b, h, q.i, j}) - loadElement(lse, locate(q, h));
        return {total[0] + e.make<math::ExpOp>(logit)};
      };
      auto add = [&]() -> Exprs {
        Expr first = q.g * group;
        return {sum[0] + getTerm(e.forLoop(first, first + group, 1, e.f32(0),
                                           addHead)[0])};
      };
      return e.ifElse(isLive(q, j) & listsAny(q, j, j), add,
                      [&] { return Exprs(sum); });
    };
    return e.forLoop(0, x.keys.getLength(q.b), 1, e.f32(0), addKey)[0];
  });
}

/// The products are transposed, with a row for each key and a column for each
/// head. So the sum over heads is one along rows, and no row is padding.
Expr Entropy::emitStream(Query q, Value byPosition, Expr doublings,
                         int64_t keys) {
  tile::Shape column{keys, 1},
      row{1, (group + x.widths.unit - 1) / x.widths.unit * x.widths.unit};
  Exprs first = locate(q, q.g * group);
  Expr kvHead = udiv(first[kHeads], x.groupSize);
  Expr held = e.load(byPosition, {{first[0], first[2], first[1]}},
                     {row.columns, x.getPaddedDim()});
  Expr heads = e.iota(e.index(0), row);
  Expr offsets = e.map(heads, row, [&](ArrayRef<Expr> n) {
    Expr head = first[kHeads] + min(n[0], group - 1);
    return loadElement(lse, {first[0], head, first[2]}) * -std::numbers::log2e;
  });

  Value zeros = e.broadcast(e.f32(0), column);
  auto stream =
      tile::StreamOp::create(e, zeros.getType(), e.index(keys), x.keys.capacity,
                             e.index(1), zeros, keys, keys);
  x.defineKeySpan(stream);
  e.define(stream.getVerdict(), 3, [&](ArrayRef<Expr> v) -> Exprs {
    return {listsAny(q, v[1] * keys, v[2] * keys + (keys - 1)), e.i1(false)};
  });
  auto step = [&](ArrayRef<Expr> s) -> Exprs {
    Expr start = s[tile::StreamOp::kTile] * keys;
    Expr k = x.loadKeys(q.b, kvHead, start, keys);
    Expr products = e.dot(k, tile::transposed(held));
    // Rounding must not lift a weight above 1, where the scores are huge.
    Expr exponents = fma(products, doublings, offsets);
    Expr weights = e.make<math::Exp2Op>(select(exponents > 0, 0, exponents));
    if (row.columns != group)
      weights =
          e.map({weights, heads}, {keys, row.columns}, [&](ArrayRef<Expr> w) {
            return select(w[1] < group, w[0], 0);
          });
    Expr terms = getTerm(e.reduce(tile::Reduction::Sum, weights));
    auto add = [&](ArrayRef<Expr> y) {
      Expr live = isLive(q, y[0]);
      if (size % keys != 0)
        live = live & listsAny(q, y[0], y[0]);
      return y[2] + select(live, y[1], 0);
    };
    return {e.map({e.iota(start, column), terms, s.back()}, column, add)};
  };
  Type index = e.getIndexType(), i1 = e.getI1Type();
  e.define(stream.getBody(), {index, index, i1, i1, zeros.getType()}, step);
  return e(stream.getResult(0));
}

/// A point for each query and group holds its heads, and streams its blocks.
void Entropy::emitTiles() {
  int64_t keys = size % x.widths.most == 0 ? x.widths.most : 64;
  Value sums = e.allocate(sizes, keys, e.getF32Type());
  auto view = memref::ExtractStridedMetadataOp::create(e, x.query);
  SmallVector<OpFoldResult> shape(view.getSizes()), strides(view.getStrides());
  shape[kDim] = e.getIndexAttr(x.dim);
  std::swap(shape[kHeads], shape[kLength]);
  std::swap(strides[kHeads], strides[kLength]);
  Value byPosition = memref::ReinterpretCastOp::create(
      e, view.getBaseBuffer(), view.getOffset(), shape, strides);
  Expr doublings = (x.scale * std::numbers::log2e).to(e.getF32Type());
  Expr sharers = udiv(x.groupSize, group);
  Expr bytes = x.keys.capacity * (2 * x.dim);

  auto kernel = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  e.createBlock(&kernel.getRegion());
  auto grid = tile::GridOp::create(e, x.sequences.count, sizes[kHeads],
                                   x.queries.capacity, sharers, bytes,
                                   /*ledger=*/Value(), /*parts=*/Value(), 1);
  if (x.queries.starts)
    e.define(grid.getSpan(), 1, [&](ArrayRef<Expr> b) {
      return Exprs{x.queries.getSpan(b[0]), x.queries.getStart(b[0])};
    });
  e.define(grid.getBody(), grid.getNumArguments(), [&](ArrayRef<Expr> at) {
    Query q{at[0], at[1], at[2]};
    Expr column = emitStream(q, byPosition, doublings, keys);
    Exprs indices = locate(q, q.g);
    indices.push_back(e.index(0));
    e.store(column, sums, {indices});
    return Exprs{};
  });

  e.setInsertionPointAfter(kernel);
  forEachQuery([&](Query q) {
    Exprs at = locate(q, q.g);
    return e.parallelReduce(keys, {{e.f32(0), operator+ }}, [&](Expr n) {
      return Exprs{loadElement(sums, {at[0], at[1], at[2], n})};
    })[0];
  });
}

void emitGroupEntropy(GroupEntropyOp op, const Scoring &x, bool byTiles) {
  Entropy entropy(op, x);
  return byTiles ? entropy.emitTiles() : entropy.emitLoops();
}

} // namespace mlir::flashmsa::selection
