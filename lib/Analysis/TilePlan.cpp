//===- TilePlan.cpp - Which tiles of a mask are live ----------------------===//

#include "flashmsa/Analysis/TilePlan.h"

#include "TileMap.h"

using namespace mlir;
using namespace mlir::flashmsa;

static Interval getPositions(Interval tiles, int64_t size, Expr extent) {
  return {tiles.low * size, min(tiles.high * size + size, extent) - 1};
}

Interval Tiling::getRows(Interval tiles) const {
  return getPositions(tiles, height, rows);
}

Interval Tiling::getColumns(Interval tiles) const {
  return getPositions(tiles, width, columns);
}

namespace {

/// Answers by arithmetic, with no table and nothing to run beforehand.
class ClosedForm : public TilePlan {
public:
  ClosedForm(MaskAnalysis &analysis, const Tiling &tiling)
      : analysis(analysis), tiling(tiling), tiles(tiling.getColumnTiles()),
        cell(max(ceilDiv(tiles, kCostCells), 1)) {}

  Verdict emitVerdict(Expr batch, Expr head, Expr rowTile,
                      Interval columnTiles) override {
    return ask(batch, head, {rowTile, rowTile}, columnTiles);
  }

  /// Cuts the columns into a few cells, and counts those that may be live.
  Expr emitCost(Expr batch, Expr head, Interval rowTiles) override {
    Emitter &e = batch.getEmitter();
    auto count = [&](Expr first, ArrayRef<Expr> live) -> Exprs {
      Verdict verdict = ask(batch, head, rowTiles, {first, first + cell - 1});
      return {live[0] + verdict.some.to(e.getI32Type())};
    };
    return e.forLoop(0, tiles, cell, {e.i32(0)}, count)[0];
  }

private:
  static constexpr int64_t kCostCells = 32;

  Verdict ask(Expr batch, Expr head, Interval rowTiles, Interval columnTiles) {
    return analysis.emitVerdict(batch, head, {tiling.getRows(rowTiles), {}},
                                {tiling.getColumns(columnTiles), {}});
  }

  MaskAnalysis &analysis;
  Tiling tiling;
  Expr tiles, cell;
};

} // namespace

std::unique_ptr<TilePlan> TilePlan::create(MaskAnalysis &analysis,
                                           const Tiling &tiling, bool refine) {
  if (analysis.isClosedForm())
    return std::make_unique<ClosedForm>(analysis, tiling);
  return createTileMap(analysis, tiling, refine);
}
