//===- Cells.cpp - Scores pooled over short runs of keys ------------------===//

#include "Cells.h"

#include "../FlashMSAToTile/Buffers.h"

#include "flashmsa/Analysis/TiledAxis.h"
#include "flashmsa/Dialect/Tile/IR/Ledger.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::selection {

using tile::GridOp;
using tile::Reduction;
using tile::StreamOp;

/// A step of the tile program pools all of its keys, or none.
static int64_t chooseGrain(int64_t size, StepWidths widths) {
  for (int64_t width = widths.most; width > 0; width -= widths.unit)
    if (size % width == 0)
      return width;
  return 1;
}

Cells::Cells(const Scoring &x, int64_t size, bool isMean, int64_t tileHeight)
    : grain(tileHeight ? chooseGrain(size, x.widths) : size), x(x), e(x.e),
      isMean(isMean),
      shape{tileHeight, tileHeight && grain == 1 ? x.widths.most : grain},
      perStep(shape.columns / grain),
      steps(ceilDiv(x.keys.capacity, shape.columns)) {}

Expr Cells::getRowBytes() const {
  return e.dim(x.query, kBatch) * x.heads * steps *
         (perStep * (isMean ? 8 : 4));
}

void Cells::allocate(Expr rows) {
  capacity = rows;
  auto make = [&](Value &stepped) -> Value {
    stepped = e.allocate({e.dim(x.query, kBatch), x.heads, rows, steps},
                         perStep, e.getF32Type());
    return memref::CollapseShapeOp::create(
        e, stepped, ArrayRef<ReassociationIndices>{{0}, {1}, {2}, {3, 4}});
  };
  values = make(steppedValues);
  if (isMean)
    counts = make(steppedCounts);
}

void Cells::fill(Chunk chunk) {
  return shape.rows ? fillByTiles(chunk) : fillByLoops(chunk);
}

void Cells::fillByLoops(Chunk chunk) {
  Exprs extents = {e.dim(x.query, kBatch), x.heads, chunk.rows, steps};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Scoring::Place place = x.locate(at[kBatch], chunk.first + at[kLength]);
    auto visit = [&](Expr j, ArrayRef<Expr> cell) {
      Exprs pair = {place.sequence, at[kHeads], place.row, j};
      auto add = [&]() -> Exprs {
        Expr score = x.score(pair);
        return {isMean ? cell[0] + score : max(cell[0], score), cell[1] + 1};
      };
      return e.ifElse(x.holds(pair), add, [&] { return Exprs(cell); });
    };
    Exprs empty = {e.f32(isMean ? 0 : -kInfinity), e.f32(0)};
    auto pool = [&] {
      Expr first = at.back() * grain;
      Expr end = min(first + grain, x.keys.getLength(place.sequence));
      return e.forLoop(first, end, 1, empty, visit);
    };
    Exprs cell = e.ifElse(place.isUsed, pool, [&] { return empty; });
    storeElement(cell[0], values, at);
    if (isMean)
      storeElement(cell[1], counts, at);
  });
}

void Cells::clear(Value buffer, double value) {
  Value flat = memref::CollapseShapeOp::create(
      e, buffer, ArrayRef<ReassociationIndices>{{0, 1, 2, 3, 4}});
  e.parallel(e.dim(flat, 0),
             [&](ArrayRef<Expr> at) { storeElement(e.f32(value), flat, at); });
}

/// The rows of a tile stand for all the heads of one key head, position by
/// position, so that a decoding step reads each key once. Steps carry no state,
/// so the parts of a split point need no joining.
void Cells::fillByTiles(Chunk chunk) {
  // Tiles without a live pair are not visited.
  clear(steppedValues, isMean ? 0 : -kInfinity);
  if (isMean)
    clear(steppedCounts, 0);

  Expr group = x.groupSize, rows = min(capacity * group, kMaxExtent);
  bool isPacked = x.queries.starts != nullptr;
  // Where a sequence's share of the chunk starts, in the chunk and in itself.
  auto toChunk = [&](Expr row) {
    return clamp(row - chunk.first, 0, capacity);
  };
  auto getStart = [&](Expr b) { return toChunk(x.queries.getStart(b)); };
  auto getSkipped = [&](Expr b) {
    return clamp(chunk.first - x.queries.getStart(b), 0, kMaxExtent);
  };
  auto getSpan = [&](Expr b) {
    Expr end = toChunk(x.queries.getStart(b) + x.queries.getLength(b));
    Exprs span = {clamp((end - getStart(b)) * group, 0, rows)};
    if (isPacked)
      span.push_back(clamp(getStart(b) * group, 0, rows));
    return span;
  };
  auto getHead = [&](Expr kvHead, Expr row) {
    return min(kvHead * group + urem(row, group), kMaxExtent);
  };

  TiledAxis axis(x.sequences.count, rows, shape.rows, getSpan, isPacked);
  tile::Ledger ledger = tile::Ledger::create(
      axis.getLayers() * axis.getEntriesInLayer() * x.kvHeads, steps);
  Expr one = e.index(1), bytes = x.keys.capacity * (2 * x.dim);
  Expr scale = x.scale.to(e.getF32Type());
  Expr isNegative = scale < 0, magnitude = abs(scale);

  auto point = [&](ArrayRef<Expr> at) {
    Expr b = at[GridOp::kBatch], kvHead = at[GridOp::kHead];
    tile::Shape column{shape.rows, 1};
    Expr held = e.iota(at[GridOp::kTile] * shape.rows, column);
    auto forRows = [&](function_ref<Expr(Expr)> get) {
      return e.map(held, column, [&](ArrayRef<Expr> r) { return get(r[0]); });
    };
    Expr used = getSpan(b)[0], start = getStart(b);
    Expr exists = forRows([&](Expr row) { return row < used; });
    auto locate = [&](Expr first) -> SmallVector<Value> {
      return {e.broadcast(x.getBatch(b), column),
              forRows([&](Expr row) { return getHead(kvHead, row); }),
              forRows([&](Expr row) { return first + udiv(row, group); })};
    };
    Expr q =
        e.make<tile::GatherOp>(e.getTileType({shape.rows, x.getPaddedDim()},
                                             getElementTypeOrSelf(x.query)),
                               x.query, exists, locate(chunk.first + start));
    // A positive scale can wait until the scores are pooled.
    q = e.ifElse(
        isNegative, [&] { return Exprs{-q}; }, [&] { return Exprs{q}; })[0];
    SmallVector<Value> places = locate(start);

    auto stream = StreamOp::create(e, TypeRange(), rows, x.keys.capacity, one,
                                   ValueRange(), shape.rows, shape.columns);
    e.define(stream.getRowSpan(), 1,
             [&](ArrayRef<Expr> b) { return getSpan(b[0]); });
    x.defineKeySpan(stream);
    if (!x.mask.empty())
      e.define(stream.getMask(), 4, [&](ArrayRef<Expr> p) -> Exprs {
        Expr i = getSkipped(p[0]) + udiv(p[2], group);
        return {x.holds({p[0], getHead(p[1], p[2]), i, p[3]})};
      });

    auto step = [&](ArrayRef<Expr> s) {
      Expr nth = s[StreamOp::kTile];
      auto pool = [&](Expr tile) {
        tile = e.make<tile::MaskedOp>(tile, e.f32(isMean ? 0 : -kInfinity));
        if (grain == 1)
          return tile;
        return e.reduce(isMean ? Reduction::Sum : Reduction::Max, tile);
      };
      auto put = [&](Expr tile, Value buffer) {
        SmallVector<Value> indices = places;
        indices.push_back(e.broadcast(nth, column));
        tile::ScatterOp::create(e, tile, buffer, exists, indices);
      };
      Expr k = x.loadKeys(b, kvHead, nth * shape.columns, shape.columns);
      Expr scores = pool(e.dot(q, tile::transposed(k))) * magnitude;
      // Under a scale of 0, a masked score has become NaN.
      put(isMean ? scores : select(scores > -kInfinity, scores, -kInfinity),
          steppedValues);
      if (isMean)
        put(pool(e.broadcast(e.f32(1), shape)), steppedCounts);
      return Exprs{};
    };
    Type index = e.getIndexType(), i1 = e.getI1Type();
    e.define(stream.getBody(), {index, index, i1, i1}, step);
    return Exprs{};
  };

  auto kernel = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  OpBuilder::InsertionGuard guard(e);
  e.createBlock(&kernel.getRegion());
  auto grid = GridOp::create(e, x.sequences.count, x.kvHeads, rows, one, bytes,
                             ledger.getBuffer(), /*parts=*/Value(), shape.rows);
  if (isPacked)
    e.define(grid.getSpan(), 1,
             [&](ArrayRef<Expr> b) { return getSpan(b[0]); });
  e.define(grid.getBody(), grid.getNumArguments(), point);
}

} // namespace mlir::flashmsa::selection
