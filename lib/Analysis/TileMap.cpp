//===- TileMap.cpp - A plan that is computed ahead of the kernel ----------===//
//
// The map has two words for each group of 32 tiles in a row: which are live,
// and which are full. It leaves out the axes that the mask ignores. Up to three
// parallel loops fill it:
//
//   summarize  bounds each one-sided value over each tile's positions;
//   classify   asks for a verdict on each group, then on the tiles of the
//              groups still in doubt;
//   refine     evaluates the predicate on the tiles still in doubt.
//
// On a GPU a warp takes each point of such a loop, and its lanes share the
// reductions inside.
//
//===----------------------------------------------------------------------===//

#include "TileMap.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::flashmsa;

/// About as many points as keep a large GPU busy. Loops with far more give each
/// point more to do.
constexpr int64_t kEnoughPoints = 16384;

namespace {

using Combiner = Emitter::Combiner;

class TileMap : public TilePlan {
public:
  TileMap(MaskAnalysis &analysis, const Tiling &tiling, bool refineDoubts);

  Verdict emitVerdict(Expr batch, Expr head, Expr rowTile,
                      Interval columnTiles) override;
  Expr emitCost(Expr batch, Expr head, Interval rowTiles) override;

private:
  enum Word : uint8_t { kLive, kFull };

  /// One row of tiles.
  struct Row {
    Expr batch, head, tile;
  };

  bool uses(Coordinate coordinate) const {
    return analysis.dependsOn(analysis.getResult(), coordinate);
  }
  SmallVector<Value> locate(Row row, Expr group, Word word);
  Expr load(Row row, Expr group, Word word) {
    return e.make<memref::LoadOp>(map, locate(row, group, word));
  }
  void store(Row row, Expr group, Expr live, Expr full);

  SmallVector<Value> locateSummary(Row row, Coordinate side, size_t n,
                                   bool high);
  Exprs loadSummaries(Row row, Coordinate side);
  SmallVector<Combiner> getSummaryCombiners(Coordinate side);
  Verdict ask(Row row, Interval columnTiles, ArrayRef<Expr> columnSummaries);

  void summarize();
  void summarize(Row row, Coordinate side);
  void classify();
  void classifyTiles(Row row, Expr group);
  void refine();
  Verdict evaluate(Row row, Expr columnTile);

  MaskAnalysis &analysis;
  Tiling tiling;
  Emitter &e;
  /// The map's own extents.
  Expr batches, heads, rowTiles, columnTiles, groups;
  Value map, summaries;
};

} // namespace

static Combiner unionOfBits(Emitter &e) { return {e.i32(0), operator| }; }

static Expr bit(Expr flag, Expr position) {
  Type i32 = flag.getEmitter().getI32Type();
  return flag.to(i32) << position.to(i32);
}

/// The bits of a group's word that stand for `tiles`, which lie in that group.
static Expr bitsOf(Interval tiles) {
  Emitter &e = tiles.low.getEmitter();
  Expr beyond = (TilePlan::kGroup - 1 - (tiles.high - tiles.low));
  return ushr(e.i32(-1), beyond.to(e.getI32Type()))
         << urem(tiles.low, TilePlan::kGroup).to(e.getI32Type());
}

static void forEachBit(Expr bits, function_ref<void(Expr)> body) {
  Emitter &e = bits.getEmitter();
  e.whileLoop(
      {bits}, [](ArrayRef<Expr> left) { return ne(left[0], 0); },
      [&](ArrayRef<Expr> left) -> Exprs {
        body(e.make<math::CountTrailingZerosOp>(left[0]).to(e.getIndexType()));
        return {left[0] & (left[0] - 1)};
      });
}

TileMap::TileMap(MaskAnalysis &analysis, const Tiling &tiling,
                 bool refineDoubts)
    : analysis(analysis), tiling(tiling), e(tiling.rows.getEmitter()) {
  auto extent = [&](Coordinate coordinate, Expr whole) {
    return uses(coordinate) ? whole : min(whole, 1);
  };
  // With no pairs at all, the predicate's tables may be empty.
  batches = select(min(tiling.rows, tiling.columns) > 0,
                   extent(Coordinate::Batch, tiling.batches), 0);
  heads = extent(Coordinate::Head, tiling.heads);
  rowTiles = extent(Coordinate::Row, tiling.getRowTiles());
  columnTiles = tiling.getColumnTiles();
  groups = ceilDiv(columnTiles, kGroup);
  map = e.allocate({batches, heads, rowTiles, groups}, {2}, e.getI32Type());

  summarize();
  classify();
  if (refineDoubts)
    refine();
}

SmallVector<Value> TileMap::locate(Row row, Expr group, Word word) {
  auto index = [&](Coordinate coordinate, Expr value) {
    return uses(coordinate) ? value : e.index(0);
  };
  return {index(Coordinate::Batch, row.batch),
          index(Coordinate::Head, row.head), index(Coordinate::Row, row.tile),
          group, e.index(word)};
}

void TileMap::store(Row row, Expr group, Expr live, Expr full) {
  memref::StoreOp::create(e, live, map, locate(row, group, kLive));
  memref::StoreOp::create(e, full, map, locate(row, group, kFull));
}

//===----------------------------------------------------------------------===//
// Summaries: for each tile of rows and then of columns, pairs of i64 bounds
//===----------------------------------------------------------------------===//

SmallVector<Value> TileMap::locateSummary(Row row, Coordinate side, size_t n,
                                          bool high) {
  Expr entry = side == Coordinate::Row ? row.tile : rowTiles + row.tile;
  return {row.batch, row.head, entry, e.index(static_cast<int64_t>(n)),
          e.index(high)};
}

Exprs TileMap::loadSummaries(Row row, Coordinate side) {
  Exprs bounds;
  for (size_t n : llvm::seq(analysis.getSummaries(side).size()))
    for (bool high : {false, true})
      bounds.push_back(
          e.make<memref::LoadOp>(summaries, locateSummary(row, side, n, high)));
  return bounds;
}

SmallVector<Combiner> TileMap::getSummaryCombiners(Coordinate side) {
  SmallVector<Combiner> combiners;
  for ([[maybe_unused]] Value value : analysis.getSummaries(side))
    combiners.append({{e.i64(INT64_MAX), min}, {e.i64(INT64_MIN), max}});
  return combiners;
}

void TileMap::summarize(Row row, Coordinate side) {
  bool ofRows = side == Coordinate::Row;
  Interval tile{row.tile, row.tile};
  Interval span = ofRows ? tiling.getRows(tile) : tiling.getColumns(tile);
  auto measure = [&](Expr offset) {
    Expr position = min(span.low + offset, span.high);
    Exprs bounds;
    for (Expr value :
         analysis.emitValues(analysis.getSummaries(side),
                             {row.batch, row.head, position, position}))
      bounds.append(2, value.to(e.getI64Type()));
    return bounds;
  };
  for (auto [n, bound] :
       llvm::enumerate(e.parallelReduce(ofRows ? tiling.height : tiling.width,
                                        getSummaryCombiners(side), measure)))
    memref::StoreOp::create(e, bound, summaries,
                            locateSummary(row, side, n / 2, n % 2));
}

void TileMap::summarize() {
  auto most = std::max(std::ssize(analysis.getSummaries(Coordinate::Row)),
                       std::ssize(analysis.getSummaries(Coordinate::Column)));
  if (most == 0)
    return;
  Exprs extents = {batches, heads, rowTiles + columnTiles};
  summaries = e.allocate(extents, {most, 2}, e.getI64Type());
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    e.when(at[2] < rowTiles,
           [&] { summarize({at[0], at[1], at[2]}, Coordinate::Row); });
    e.when(at[2] >= rowTiles, [&] {
      summarize({at[0], at[1], at[2] - rowTiles}, Coordinate::Column);
    });
  });
}

//===----------------------------------------------------------------------===//
// Verdicts from intervals
//===----------------------------------------------------------------------===//

Verdict TileMap::ask(Row row, Interval tiles, ArrayRef<Expr> columnSummaries) {
  auto makeSide = [&](Coordinate which, Interval span, ArrayRef<Expr> bounds) {
    Side side{span, {}};
    for (auto [n, value] : llvm::enumerate(analysis.getSummaries(which)))
      side.summaries.push_back({bounds[2 * n].to(value.getType()),
                                bounds[2 * n + 1].to(value.getType())});
    return side;
  };
  return analysis.emitVerdict(
      row.batch, row.head,
      makeSide(Coordinate::Row, tiling.getRows({row.tile, row.tile}),
               loadSummaries(row, Coordinate::Row)),
      makeSide(Coordinate::Column, tiling.getColumns(tiles), columnSummaries));
}

void TileMap::classifyTiles(Row row, Expr group) {
  Exprs words = e.parallelReduce(
      kGroup, {unionOfBits(e), unionOfBits(e)}, [&](Expr n) -> Exprs {
        Expr exists = group * kGroup + n < columnTiles;
        Expr tile = min(group * kGroup + n, columnTiles - 1);
        Verdict verdict =
            ask(row, {tile, tile},
                loadSummaries({row.batch, row.head, tile}, Coordinate::Column));
        return {bit(exists & verdict.some, n), bit(exists & verdict.all, n)};
      });
  store(row, group, words[kLive], words[kFull]);
}

void TileMap::classify() {
  // Each point takes one group of columns, for up to 32 rows of tiles.
  Expr words = batches * heads * rowTiles * groups;
  Expr share = clamp(udiv(words, kEnoughPoints), 1, kGroup);
  Exprs extents = {batches, heads, ceilDiv(rowTiles, share), groups};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr group = at[3], firstRow = at[2] * share;
    Interval tiles{group * kGroup, min((group + 1) * kGroup, columnTiles) - 1};
    Exprs coarse = e.parallelReduce(
        kGroup, getSummaryCombiners(Coordinate::Column), [&](Expr n) {
          return loadSummaries({at[0], at[1], min(tiles.low + n, tiles.high)},
                               Coordinate::Column);
        });

    auto settle = [&](Expr n) -> Exprs {
      Row row{at[0], at[1], min(firstRow + n, rowTiles - 1)};
      Expr mine = (n < share) & (firstRow + n < rowTiles);
      Verdict verdict = ask(row, tiles, coarse);
      Expr settled = ~verdict.some | verdict.all;
      e.when(mine & settled, [&] {
        Expr word = select(verdict.all, bitsOf(tiles), 0);
        store(row, group, word, word);
      });
      return {bit(mine & ~settled, n)};
    };
    forEachBit(
        e.parallelReduce(kGroup, {unionOfBits(e)}, settle)[0],
        [&](Expr n) { classifyTiles({at[0], at[1], firstRow + n}, group); });
  });
}

//===----------------------------------------------------------------------===//
// Exact verdicts
//===----------------------------------------------------------------------===//

/// Evaluates a tile a few rows at a time, until it has shown both answers or
/// has no more rows. Rows are taken from both ends, where they differ most.
Verdict TileMap::evaluate(Row row, Expr columnTile) {
  constexpr int64_t kSeenFalse = 1, kSeenTrue = 2;
  int64_t height = uses(Coordinate::Row) ? tiling.height : 1;
  int64_t rowsAtOnce = std::min<int64_t>(height, 4);
  Interval rows = tiling.getRows({row.tile, row.tile});
  Interval columns = tiling.getColumns({columnTile, columnTile});

  Expr seen = e.whileLoop(
      {e.index(0), e.i32(0)},
      [&](ArrayRef<Expr> state) {
        return (state[0] < height) & ne(state[1], kSeenFalse | kSeenTrue);
      },
      [&](ArrayRef<Expr> state) -> Exprs {
        auto test = [&](Expr pair) -> Exprs {
          Expr nth = state[0] + udiv(pair, tiling.width);
          Expr inward = udiv(nth, 2);
          Expr i = select(eq(urem(nth, 2), 0), rows.low + inward,
                          rows.high - inward);
          Expr j = columns.low + urem(pair, tiling.width);
          Expr holds = analysis.emitValues(analysis.getResult(),
                                           {row.batch, row.head,
                                            clamp(i, rows.low, rows.high),
                                            min(j, columns.high)})[0];
          return {select(holds, e.i32(kSeenTrue), kSeenFalse)};
        };
        Expr now = e.parallelReduce(rowsAtOnce * tiling.width, {unionOfBits(e)},
                                    test)[0];
        return {state[0] + rowsAtOnce, state[1] | now};
      })[1];
  return {ne(seen, kSeenFalse), eq(seen, kSeenTrue)};
}

void TileMap::refine() {
  // Each point takes 1, 8 or 32 tiles, and so stays within one group.
  Expr tiles = batches * heads * rowTiles * columnTiles;
  Expr share = select(tiles <= 2 * kEnoughPoints, e.index(1),
                      select(tiles <= 16 * kEnoughPoints, e.index(8), kGroup));
  Exprs extents = {batches, heads, rowTiles, ceilDiv(columnTiles, share)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Row row{at[0], at[1], at[2]};
    Expr first = at[3] * share, group = udiv(first, kGroup);
    Expr doubts = load(row, group, kLive) & ~load(row, group, kFull) &
                  bitsOf({first, first + share - 1});
    forEachBit(doubts, [&](Expr n) {
      Verdict verdict = evaluate(row, group * kGroup + n);
      e.when(~verdict.some, [&] {
        memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::andi,
                                    ~bit(e.i1(true), n), map,
                                    locate(row, group, kLive));
      });
      e.when(verdict.all, [&] {
        memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::ori,
                                    bit(e.i1(true), n), map,
                                    locate(row, group, kFull));
      });
    });
  });
}

//===----------------------------------------------------------------------===//
// Questions
//===----------------------------------------------------------------------===//

Verdict TileMap::emitVerdict(Expr batch, Expr head, Expr rowTile,
                             Interval tiles) {
  Row row{batch, head, rowTile};
  Expr group = udiv(tiles.low, kGroup), asked = bitsOf(tiles);
  return {ne(load(row, group, kLive) & asked, 0),
          eq(load(row, group, kFull) & asked, asked)};
}

/// Counts the live tiles of the first and last row, in a sample of the groups.
Expr TileMap::emitCost(Expr batch, Expr head, Interval rows) {
  constexpr int64_t kSamples = 8;
  auto count = [&](Expr group, ArrayRef<Expr> sum) -> Exprs {
    Expr live = sum[0];
    for (Expr tile : {rows.low, rows.high})
      live =
          live + e.make<math::CtPopOp>(load({batch, head, tile}, group, kLive));
    return {live};
  };
  return e.forLoop(0, groups, max(ceilDiv(groups, kSamples), 1), {e.i32(0)},
                   count)[0];
}

std::unique_ptr<TilePlan> flashmsa::createTileMap(MaskAnalysis &analysis,
                                                  const Tiling &tiling,
                                                  bool refine) {
  return std::make_unique<TileMap>(analysis, tiling, refine);
}
