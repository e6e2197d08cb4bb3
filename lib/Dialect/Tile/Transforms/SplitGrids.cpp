//===- SplitGrids.cpp - Splits the points that would set the time ---------===//

#include "PassDetail.h"

#include "flashmsa/Analysis/TilePlan.h"
#include "flashmsa/Dialect/Tile/IR/Ledger.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILESPLITGRIDS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

/// How many tiles a point's stream visits for its first head, as i32. Any other
/// number would cost time, but change no more than rounding.
static Expr countLiveTiles(Emitter &e, StreamOp stream, Expr batch, Expr head,
                           Expr tile) {
  constexpr int64_t kGroup = TilePlan::kGroup;
  GridOp grid = stream.getParentOp();
  IRMapping point;
  point.map(grid.getBody().getArguments(), toValues({batch, head, tile}));
  Type i32 = e.getI32Type();
  Expr tiles = getColumns(e, stream).getTiles(batch);
  auto ask = [&](Expr first, int64_t count) {
    Exprs flags =
        e.inlineBlock(stream.getVerdict().front(),
                      {head * e(stream.getRepeats()), min(first, tiles - 1),
                       min(first + count, tiles) - 1},
                      point);
    return Verdict{flags[0] & (first < tiles), flags[1]};
  };

  Emitter::Combiner sum{e.i32(0), operator+ }, either{e.i32(0), operator| };
  auto sweep = [&](Expr base, ArrayRef<Expr> before) {
    Exprs groups = e.parallelReduce(kGroup, {sum, either}, [&](Expr n) {
      Expr first = base + n * kGroup;
      auto [some, all] = ask(first, kGroup);
      return Exprs{select(some & all, min(tiles - first, kGroup).to(i32), 0),
                   (some & ~all).to(i32) << n.to(i32)};
    });
    auto open = [&](Expr group, ArrayRef<Expr> count) -> Exprs {
      auto isLive = [&](Expr n) -> Exprs {
        return {ask(base + group * kGroup + n, 1).some.to(i32)};
      };
      return {count[0] + e.parallelReduce(kGroup, sum, isLive)[0]};
    };
    return forEachBit(groups[1], before[0] + groups[0], open);
  };
  return e.forLoop(0, tiles, kGroup * kGroup, e.i32(0), sweep)[0];
}

/// A part has about half a block's share of all steps, or a whole one if there
/// are so many that little is lost to rounding. Rounding down keeps the parts
/// of all points within twice the blocks.
static Expr chooseParts(Expr steps, Expr total, Expr blocks) {
  constexpr int64_t kLeastSteps = 2, kManyParts = 16;
  // Joining parts takes about so many steps.
  constexpr int64_t kJoinSteps = 32;
  Expr isLong =
      steps * blocks > total + min(udiv(total, 4), blocks * kJoinSteps);
  Expr halves = udiv(steps * blocks * 2, max(total, 1));
  Expr parts = select(halves >= 2 * kManyParts, udiv(halves, 2), halves);
  return select(isLong, clamp(parts, 1, udiv(steps, kLeastSteps)), 1);
}

static LogicalResult splitGrid(StreamOp stream) {
  GridOp grid = stream.getParentOp();
  if (!grid.getLedger() || grid.getParts())
    return success();
  if (stream.getVerdict().empty())
    return stream.emitOpError("has no verdict; run --tile-plan-masks first");

  Emitter e(grid->getParentOfType<KernelOp>());
  Type i32 = e.getI32Type(), index = e.getIndexType();
  Ledger ledger(e, grid.getLedger());
  TiledAxis rows = getRows(e, grid);
  Exprs points = {select(ledger.getSlots() > 0, rows.getLayers(), 0),
                  e(grid.getHeads()), rows.getEntriesInLayer()};
  Value table = e.allocate(points, {}, i32);
  grid.getPartsMutable().assign(table);

  // Steps are counted in a unit that keeps their sum within 32 bits.
  Expr repeats = e(stream.getRepeats());
  Expr most = getColumns(e, stream).getMostTiles() * repeats;
  Expr unit = udiv(most, max(udiv(e.index(1 << 30),
                                  max(points[0] * points[1] * points[2], 1)),
                             1)) +
              1;
  e.parallel(points, [&](ArrayRef<Expr> at) {
    TiledAxis::Place place = rows.locate({at[0], at[2]});
    Expr live = e.ifElse(
        place.exists,
        [&] {
          return Exprs{
              countLiveTiles(e, stream, place.batch, at[1], place.tile)};
        },
        [&] { return Exprs{e.i32(0)}; })[0];
    Expr steps = ceilDiv(live.to(index) * repeats, unit).to(i32);
    memref::StoreOp::create(e, steps, table, toValues(at));
    ledger.add(Ledger::kSteps, steps);
  });

  Expr blocks = min(countProcessors(e), udiv(ledger.getSlots(), 2));
  e.parallel(points, [&](ArrayRef<Expr> at) {
    Expr steps = e.make<memref::LoadOp>(table, toValues(at));
    Expr total = ledger.load(Ledger::kSteps).to(index);
    Expr parts = chooseParts(steps.to(index), total, blocks);
    e.when((parts <= 1) & (steps.to(index) * blocks * 3 > total * 2),
           [&] { ledger.add(Ledger::kLongWholes, e.i32(1)); });
    memref::StoreOp::create(e, parts.to(i32), table, toValues(at));
    e.when(parts > 1, [&] {
      TiledAxis::Place place = rows.locate({at[0], at[2]});
      ledger.add(Ledger::kSplitPoints, e.i32(1));
      Expr first = ledger.add(Ledger::kSlotsInUse, parts.to(i32)).to(index);
      e.forRange(0, parts, 1, [&](Expr part) {
        ledger.store(first + part,
                     {place.batch, at[1], place.tile, part, parts});
      });
    });
  });
  return success();
}

namespace {

struct SplitGrids : tile::impl::TileSplitGridsBase<SplitGrids> {
  void runOnOperation() override {
    if (failed(transformEach<StreamOp>(getOperation(), splitGrid)))
      signalPassFailure();
  }
};

} // namespace
