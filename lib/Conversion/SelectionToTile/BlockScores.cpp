//===- BlockScores.cpp - Block scores, a chunk at a time ------------------===//

#include "BlockScores.h"

#include "../FlashMSAToTile/Buffers.h"
#include "Cells.h"
#include "TopK.h"

namespace mlir::flashmsa::selection {
namespace {

/// Turns the cells of a chunk into its blocks' scores.
struct Pooling {
  Pooling(BlockScoresOp op, const Scoring &x)
      : x(x), e(x.e), size(op.getSizeAttr().getInt()),
        queries(static_cast<int64_t>(op.getQueries())),
        first(static_cast<int64_t>(op.getFirst())),
        own(static_cast<int64_t>(op.getOwn())),
        sizes{e.dim(x.query, kBatch), x.heads,
              ceilDiv(x.queries.capacity, queries),
              ceilDiv(x.keys.capacity, size)} {}

  /// Both write the chunk's blocks to `scores`, from its row `offset` on.
  void pool(const Cells &cells, Chunk chunk, Value scores, Expr offset) const;
  void pin(Chunk chunk, Value scores, Expr offset) const;

  const Scoring &x;
  Emitter &e;
  int64_t size, queries, first, own;
  /// Of all the scores.
  Exprs sizes;
};

} // namespace

void Pooling::pool(const Cells &cells, Chunk chunk, Value scores,
                   Expr offset) const {
  bool isMean = cells.counts != nullptr;
  int64_t across = size / cells.grain;
  Exprs extents = sizes;
  extents[kLength] = ceilDiv(chunk.rows, queries);
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr top = at[kLength] * queries, left = at.back() * across;
    Expr right = min(left + across, e.dim(cells.values, 3));
    auto addRow = [&](Expr row, ArrayRef<Expr> before) {
      auto add = [&](Expr column, ArrayRef<Expr> sofar) -> Exprs {
        Exprs cell = {at[kBatch], at[kHeads], row, column};
        Expr value = loadElement(cells.values, cell);
        if (!isMean)
          return {max(sofar[0], value), sofar[1]};
        return {sofar[0] + value, sofar[1] + loadElement(cells.counts, cell)};
      };
      return e.forLoop(left, right, 1, before, add);
    };
    Exprs all = e.forLoop(top, min(top + queries, chunk.rows), 1,
                          {e.f32(isMean ? 0 : -kInfinity), e.f32(0)}, addRow);
    Expr score =
        isMean ? select(all[1] > 0, all[0] / all[1], -kInfinity) : all[0];
    storeElement(score, scores,
                 {at[kBatch], at[kHeads], offset + at[kLength], at.back()});
  });
}

/// Raises the live blocks that are always kept to +∞.
void Pooling::pin(Chunk chunk, Value scores, Expr offset) const {
  if (!first && !own)
    return;
  Exprs extents = {sizes[kBatch], sizes[kHeads], ceilDiv(chunk.rows, queries)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    auto raise = [&](Expr begin, Expr end) {
      auto raiseOne = [&](Expr block) {
        Exprs entry = {at[kBatch], at[kHeads], offset + at[kLength], block};
        e.when(loadElement(scores, entry) > -kInfinity,
               [&] { storeElement(e.f32(kInfinity), scores, entry); });
      };
      e.forRange(max(begin, 0), min(end, sizes.back()), 1, raiseOne);
    };
    raise(e.index(0), e.index(first));
    if (!own)
      return;
    Scoring::Place place =
        x.locate(at[kBatch], chunk.first + at[kLength] * queries);
    e.when(place.isUsed, [&] {
      Expr keys = x.keys.getLength(place.sequence);
      Expr p = place.row + keys - x.queries.getLength(place.sequence);
      Expr last = min(p + queries, keys) - 1;
      raise(floorDiv(p, size) - (own - 1), floorDiv(last, size) + 1);
    });
  });
}

/// The rows of each of several even chunks, which are whole blocks of queries.
static Expr chooseChunkRows(BlockScoresOp op, Expr total, Expr rowBytes) {
  auto queries = static_cast<int64_t>(op.getQueries());
  Expr fitting = udiv(static_cast<int64_t>(op.getScratch()), max(rowBytes, 1));
  Expr chunks = max(ceilDiv(total, max(fitting, 1)), 1);
  return min(ceilDiv(ceilDiv(total, chunks), queries) * queries, total);
}

void emitBlockScores(BlockScoresOp op, Operation *ranking, const Scoring &x,
                     int64_t tileHeight) {
  Emitter &e = x.e;
  Pooling pooling(op, x);
  Cells cells(x, pooling.size, op.getMean(), tileHeight);
  Expr total = x.queries.capacity;
  Expr rows = chooseChunkRows(op, total, cells.getRowBytes());
  check(op, rows * x.groupSize <= kMaxExtent,
        "a chunk has too many queries for one key head; lower 'scratch'");
  cells.allocate(rows);

  std::optional<Ranking> ranks;
  Value scores = cells.values;
  if (!ranking) {
    scores = replaceWithBuffer(e, op, pooling.sizes);
  } else {
    ranks.emplace(e, ranking, pooling.sizes);
    Exprs sizes = pooling.sizes;
    sizes[kLength] = ceilDiv(rows, pooling.queries);
    if (op.getMean() || pooling.queries != 1 || cells.grain != pooling.size)
      scores = e.allocate(sizes, {}, e.getF32Type());
  }

  e.forRange(0, total, max(rows, 1), [&](Expr first) {
    Chunk chunk{first, min(rows, total - first)};
    Chunk blocks{udiv(first, pooling.queries),
                 ceilDiv(chunk.rows, pooling.queries)};
    Expr offset = ranks ? e.index(0) : blocks.first;
    cells.fill(chunk);
    if (scores != cells.values)
      pooling.pool(cells, chunk, scores, offset);
    pooling.pin(chunk, scores, offset);
    if (ranks)
      ranks->emit(scores, blocks);
  });
}

} // namespace mlir::flashmsa::selection
