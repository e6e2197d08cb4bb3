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
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::flashmsa;

/// About as many points as keep a large GPU busy. Loops with far more give each
/// point more to do.
constexpr int64_t kEnoughPoints = 16384;

namespace {

using Combiner = Emitter::Combiner;

class TileMap : public TilePlan {
public:
  TileMap(MaskStructure &analysis, const Tiling &tiling, bool refineDoubts);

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
  const TiledAxis &getAxis(Coordinate side) const {
    return side == Coordinate::Row ? rows : columns;
  }
  void forEachPatch(Expr height, Expr width,
                    function_ref<void(Row, Expr)> body);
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
  void classify(Row first, Expr count, Expr group);
  void classifyTiles(Row row, Expr group);
  void refine();
  void refine(Row row, Interval tiles);
  Verdict evaluate(Row row, Expr columnTile, ArrayRef<Value> terms);
  Verdict evaluate(Row row, Expr columnTile);

  MaskStructure &analysis;
  Emitter &e;
  bool usesBatch;
  /// The map's own extents.
  Expr heads;
  TiledAxis rows, columns;
  Expr groups;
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

TileMap::TileMap(MaskStructure &analysis, const Tiling &tiling,
                 bool refineDoubts)
    : analysis(analysis), e(tiling.heads.getEmitter()),
      usesBatch(uses(Coordinate::Batch) || !tiling.rows.isUniform() ||
                !tiling.columns.isUniform()),
      heads(uses(Coordinate::Head) ? tiling.heads : min(tiling.heads, 1)),
      rows(tiling.rows), columns(tiling.columns),
      groups(ceilDiv(columns.getMostTiles(), kGroup)) {
  // With no pairs at all, the predicate's tables may be empty.
  rows.batches = columns.batches =
      select(min(rows.capacity, columns.capacity) > 0,
             usesBatch ? rows.batches : min(rows.batches, 1), 0);
  if (!uses(Coordinate::Row))
    rows = {rows.batches, e.index(1), rows.size};
  map = e.allocate({rows.getLayers(), heads, rows.getEntriesInLayer(), groups},
                   {2}, e.getI32Type());

  summarize();
  classify();
  if (refineDoubts)
    refine();
}

/// Cuts the map into patches of `height` by `width` tiles, and runs `body` for
/// the first row and column of each that exists.
void TileMap::forEachPatch(Expr height, Expr width,
                           function_ref<void(Row, Expr)> body) {
  Exprs extents = {rows.getLayers(), heads,
                   ceilDiv(rows.getEntriesInLayer(), height),
                   ceilDiv(columns.getMostTiles(), width)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    TiledAxis::Place row = rows.locate({at[0], at[2] * height});
    Expr column = at[3] * width;
    e.when(row.exists & (column < columns.getTiles(row.batch)),
           [&] { body({row.batch, at[1], row.tile}, column); });
  });
}

SmallVector<Value> TileMap::locate(Row row, Expr group, Word word) {
  auto orZero = [&](bool used, Expr value) {
    return used ? value : e.index(0);
  };
  auto [layer, index] = rows.getEntry(orZero(usesBatch, row.batch),
                                      orZero(uses(Coordinate::Row), row.tile));
  return {layer, orZero(uses(Coordinate::Head), row.head), index, group,
          e.index(word)};
}

void TileMap::store(Row row, Expr group, Expr live, Expr full) {
  memref::StoreOp::create(e, live, map, locate(row, group, kLive));
  memref::StoreOp::create(e, full, map, locate(row, group, kFull));
}

//===----------------------------------------------------------------------===//
// Summaries: for each tile of rows and then of columns, pairs of i64 bounds
//===----------------------------------------------------------------------===//

static Expr countEntries(const TiledAxis &axis) {
  return axis.getLayers() * axis.getEntriesInLayer();
}

SmallVector<Value> TileMap::locateSummary(Row row, Coordinate side, size_t n,
                                          bool high) {
  const TiledAxis &axis = getAxis(side);
  auto [layer, index] = axis.getEntry(row.batch, row.tile);
  Expr entry = layer * axis.getEntriesInLayer() + index;
  if (side == Coordinate::Column)
    entry = entry + countEntries(rows);
  return {row.head, entry, e.index(static_cast<int64_t>(n)), e.index(high)};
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
  Interval span = getAxis(side).getPositions(row.batch, {row.tile, row.tile});
  auto measure = [&](Expr offset) {
    Expr position = min(span.low + offset, span.high);
    Exprs bounds;
    for (Expr value :
         analysis.emitValues(analysis.getSummaries(side),
                             {row.batch, row.head, position, position}))
      bounds.append(2, value.to(e.getI64Type()));
    return bounds;
  };
  for (auto [n, bound] : llvm::enumerate(e.parallelReduce(
           getAxis(side).size, getSummaryCombiners(side), measure)))
    memref::StoreOp::create(e, bound, summaries,
                            locateSummary(row, side, n / 2, n % 2));
}

void TileMap::summarize() {
  auto most = std::max(std::ssize(analysis.getSummaries(Coordinate::Row)),
                       std::ssize(analysis.getSummaries(Coordinate::Column)));
  if (most == 0)
    return;
  Expr ofRows = countEntries(rows);
  Exprs extents = {heads, ofRows + countEntries(columns)};
  summaries = e.allocate(extents, {most, 2}, e.getI64Type());
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    auto visit = [&](Coordinate side, Expr entry) {
      Expr entries = getAxis(side).getEntriesInLayer();
      TiledAxis::Place place =
          getAxis(side).locate({udiv(entry, entries), urem(entry, entries)});
      e.when(place.exists,
             [&] { summarize({place.batch, at[0], place.tile}, side); });
    };
    e.when(at[1] < ofRows, [&] { visit(Coordinate::Row, at[1]); });
    e.when(at[1] >= ofRows, [&] { visit(Coordinate::Column, at[1] - ofRows); });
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
      makeSide(Coordinate::Row,
               rows.getPositions(row.batch, {row.tile, row.tile}),
               loadSummaries(row, Coordinate::Row)),
      makeSide(Coordinate::Column, columns.getPositions(row.batch, tiles),
               columnSummaries));
}

void TileMap::classifyTiles(Row row, Expr group) {
  Expr columnTiles = columns.getTiles(row.batch);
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

/// Takes one group of columns, for `count` rows of tiles from `first` on.
void TileMap::classify(Row first, Expr count, Expr group) {
  Expr rowTiles = rows.getTiles(first.batch);
  Interval tiles{group * kGroup,
                 min((group + 1) * kGroup, columns.getTiles(first.batch)) - 1};
  auto withTile = [&](Expr tile) { return Row{first.batch, first.head, tile}; };
  Exprs coarse = e.parallelReduce(
      kGroup, getSummaryCombiners(Coordinate::Column), [&](Expr n) {
        return loadSummaries(withTile(min(tiles.low + n, tiles.high)),
                             Coordinate::Column);
      });

  auto settle = [&](Expr n) -> Exprs {
    Row row = withTile(min(first.tile + n, rowTiles - 1));
    Expr mine = (n < count) & (first.tile + n < rowTiles);
    Verdict verdict = ask(row, tiles, coarse);
    Expr settled = ~verdict.some | verdict.all;
    e.when(mine & settled, [&] {
      Expr word = select(verdict.all, bitsOf(tiles), 0);
      store(row, group, word, word);
    });
    return {bit(mine & ~settled, n)};
  };
  forEachBit(e.parallelReduce(kGroup, {unionOfBits(e)}, settle)[0], {},
             [&](Expr n, ArrayRef<Expr>) {
               classifyTiles(withTile(first.tile + n), group);
               return Exprs{};
             });
}

void TileMap::classify() {
  // Rows share the columns' summaries only within a batch.
  Expr words = countEntries(rows) * heads * groups;
  Expr share = rows.isPacked() ? e.index(1)
                               : clamp(udiv(words, kEnoughPoints), 1, kGroup);
  forEachPatch(share, e.index(kGroup), [&](Row row, Expr columnTile) {
    classify(row, share, udiv(columnTile, kGroup));
  });
}

//===----------------------------------------------------------------------===//
// Exact verdicts
//===----------------------------------------------------------------------===//

/// Evaluates `terms` on a tile a few rows at a time, until they have shown both
/// answers or it has no more rows. Rows are taken from both ends, where they
/// differ most. One position of a block stands for all of it.
Verdict TileMap::evaluate(Row row, Expr columnTile, ArrayRef<Value> terms) {
  constexpr int64_t kSeenFalse = 1, kSeenTrue = 2;
  auto sample = [&](Coordinate side) -> std::pair<int64_t, int64_t> {
    int64_t size = getAxis(side).size;
    if (llvm::none_of(terms,
                      [&](Value x) { return analysis.dependsOn(x, side); }))
      return {size, 1};
    auto blocks = analysis.getCommonBlocks(terms, side);
    if (!blocks || blocks->size < 2)
      return {1, size};
    return {blocks->size, llvm::divideCeil(size, blocks->size) + 1};
  };
  auto [rowStep, height] = sample(Coordinate::Row);
  auto [columnStep, width] = sample(Coordinate::Column);
  int64_t rowsAtOnce = std::min(height, std::max<int64_t>(4, 32 / width));
  Interval down = rows.getPositions(row.batch, {row.tile, row.tile});
  Interval across = columns.getPositions(row.batch, {columnTile, columnTile});
  Expr samples = min(ceilDiv(down.high - down.low, rowStep) + 1, height);

  Expr seen = e.whileLoop(
      {e.index(0), e.i32(0)},
      [&](ArrayRef<Expr> state) {
        return (state[0] < samples) & ne(state[1], kSeenFalse | kSeenTrue);
      },
      [&](ArrayRef<Expr> state) -> Exprs {
        auto test = [&](Expr pair) -> Exprs {
          Expr nth = state[0] + udiv(pair, width);
          Expr inward = udiv(nth, 2) * rowStep;
          Expr i = select(eq(urem(nth, 2), 0), down.low + inward,
                          down.high - inward);
          Expr j = across.low + urem(pair, width) * columnStep;
          Expr holds = analysis.emitAll(terms, {row.batch, row.head,
                                                clamp(i, down.low, down.high),
                                                min(j, across.high)});
          return {select(holds, e.i32(kSeenTrue), kSeenFalse)};
        };
        Expr now =
            e.parallelReduce(rowsAtOnce * width, {unionOfBits(e)}, test)[0];
        return {state[0] + rowsAtOnce, state[1] | now};
      })[1];
  return {ne(seen, kSeenFalse), eq(seen, kSeenTrue)};
}

/// Terms that go by blocks cost little, and may settle the tile alone.
Verdict TileMap::evaluate(Row row, Expr columnTile) {
  SmallVector<Value> terms = analysis.getTerms();
  auto quick = llvm::filter_to_vector(terms, [&](Value term) {
    return analysis.getBlockSize(term, Coordinate::Row) > 1 ||
           analysis.getBlockSize(term, Coordinate::Column) > 1;
  });
  if (quick.empty() || quick.size() == terms.size())
    return evaluate(row, columnTile, terms);
  Exprs flags = e.ifElse(
      evaluate(row, columnTile, quick).some,
      [&] {
        auto [some, all] = evaluate(row, columnTile, terms);
        return Exprs{some, all};
      },
      [&] { return Exprs(2, e.i1(false)); });
  return {flags[0], flags[1]};
}

/// Takes `tiles`, which lie within one group.
void TileMap::refine(Row row, Interval tiles) {
  Expr group = udiv(tiles.low, kGroup);
  Expr doubts =
      load(row, group, kLive) & ~load(row, group, kFull) & bitsOf(tiles);
  forEachBit(doubts, {}, [&](Expr n, ArrayRef<Expr>) {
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
    return Exprs{};
  });
}

void TileMap::refine() {
  Expr tiles = countEntries(rows) * heads * columns.getMostTiles();
  Expr share = select(tiles <= 2 * kEnoughPoints, e.index(1),
                      select(tiles <= 16 * kEnoughPoints, e.index(8), kGroup));
  forEachPatch(e.index(1), share, [&](Row row, Expr first) {
    refine(row, {first, first + share - 1});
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

/// Counts the live tiles of the longest row, in a sample of the groups. A cost
/// that is asked for each head or batch anew looks only at the first and last.
Expr TileMap::emitCost(Expr batch, Expr head, Interval rowTiles) {
  constexpr int64_t kSamples = 8;
  Expr used = ceilDiv(columns.getTiles(batch), kGroup);
  Expr step = max(ceilDiv(used, kSamples), 1);
  auto count = [&](Expr tile, ArrayRef<Expr> most) -> Exprs {
    auto add = [&](Expr group, ArrayRef<Expr> live) -> Exprs {
      return {live[0] + countBits(load({batch, head, tile}, group, kLive))};
    };
    return {max(most[0], e.forLoop(0, used, step, e.i32(0), add)[0])};
  };
  Expr stride = usesBatch || uses(Coordinate::Head)
                    ? max(rowTiles.high - rowTiles.low, 1)
                    : e.index(1);
  return e.forLoop(rowTiles.low, rowTiles.high + 1, stride, e.i32(0),
                   count)[0] *
         step.to(e.getI32Type());
}

std::unique_ptr<TilePlan> flashmsa::createTileMap(MaskStructure &analysis,
                                                  const Tiling &tiling,
                                                  bool refine) {
  return std::make_unique<TileMap>(analysis, tiling, refine);
}
