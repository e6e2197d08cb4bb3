//===- TiledAxis.cpp - Sequences of any lengths, cut into tiles -----------===//

#include "flashmsa/Analysis/TiledAxis.h"

using namespace mlir;
using namespace mlir::flashmsa;

TiledAxis::TiledAxis(Expr batches, Expr capacity, int64_t size, Region &region)
    : TiledAxis(batches, capacity, size) {
  if (region.empty())
    return;
  spans = [block = &region.front()](Expr batch) {
    return batch.getEmitter().inlineBlock(*block, batch);
  };
  packed = region.front().getTerminator()->getNumOperands() > 1;
}

Interval TiledAxis::getPositions(Expr batch, Interval tiles) const {
  return {tiles.low * size,
          min(tiles.high * size + size, getLength(batch)) - 1};
}

Expr TiledAxis::getLayers() const { return packed ? min(batches, 1) : batches; }

Expr TiledAxis::getEntriesInLayer() const {
  return packed ? udiv(capacity, size) + batches : getMostTiles();
}

/// One spare entry for each batch leaves room for its last tile, with no sum
/// over the batches before it.
Expr TiledAxis::getFirstIndex(Expr batch) const {
  return udiv(spans(batch)[1], size) + batch;
}

TiledAxis::Entry TiledAxis::getEntry(Expr batch, Expr tile) const {
  if (!packed)
    return {batch, tile};
  return {batch.getEmitter().index(0), getFirstIndex(batch) + tile};
}

TiledAxis::Place TiledAxis::locate(Entry entry) const {
  if (!packed)
    return {entry.layer, entry.index, entry.index < getTiles(entry.layer)};

  Emitter &e = entry.index.getEmitter();
  auto bisect = [&](ArrayRef<Expr> range) -> Exprs {
    Expr middle = udiv(range[0] + range[1], 2);
    Expr reached = getFirstIndex(middle) <= entry.index;
    return {select(reached, middle, range[0]),
            select(reached, range[1], middle)};
  };
  Expr batch = e.whileLoop(
      {e.index(0), batches},
      [](ArrayRef<Expr> range) { return range[1] - range[0] > 1; }, bisect)[0];
  Expr tile = entry.index - getFirstIndex(batch);
  return {batch, max(tile, 0), (tile >= 0) & (tile < getTiles(batch))};
}
