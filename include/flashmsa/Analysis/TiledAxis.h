//===- TiledAxis.h - Sequences of any lengths, cut into tiles ---*- C++ -*-===//

#ifndef FLASHMSA_ANALYSIS_TILEDAXIS_H
#define FLASHMSA_ANALYSIS_TILEDAXIS_H

#include "flashmsa/Support/Expr.h"

#include <functional>

namespace mlir::flashmsa {

/// Inclusive bounds on an integer: signed, except that false is below true.
struct Interval {
  Expr low, high;
};

/// The rows or the columns of each batch's matrix, cut into tiles of `size`.
/// No batch has more than `capacity` positions. If they are packed, they lie
/// one after another, and that many bounds them all together.
class TiledAxis {
public:
  /// From a batch to its length and, if packed, its start.
  using Spans = std::function<Exprs(Expr)>;

  /// Without `spans`, every batch is at capacity.
  TiledAxis(Expr batches, Expr capacity, int64_t size, Spans spans = {},
            bool packed = false)
      : batches(batches), capacity(capacity), size(size),
        spans(std::move(spans)), packed(packed) {}
  /// The same, from a region that may be empty.
  TiledAxis(Expr batches, Expr capacity, int64_t size, Region &spans);

  bool isUniform() const { return !spans; }
  bool isPacked() const { return packed; }

  Expr getLength(Expr batch) const {
    return spans ? spans(batch)[0] : capacity;
  }
  Expr getTiles(Expr batch) const { return ceilDiv(getLength(batch), size); }
  Expr getMostTiles() const { return ceilDiv(capacity, size); }
  /// The positions that exist in a range of tiles.
  Interval getPositions(Expr batch, Interval tiles) const;

  // A table with an entry for each tile has a layer for each batch, or one for
  // all if they are packed. Its size follows from shapes, so some entries may
  // stand for nothing.

  Expr getLayers() const;
  Expr getEntriesInLayer() const;

  struct Entry {
    Expr layer, index;
  };
  Entry getEntry(Expr batch, Expr tile) const;

  struct Place {
    Expr batch, tile, exists;
  };
  /// The inverse of `getEntry`. The batch is valid even if the tile is not.
  Place locate(Entry entry) const;

  Expr batches, capacity;
  int64_t size;

private:
  Expr getFirstIndex(Expr batch) const;

  Spans spans;
  bool packed = false;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_ANALYSIS_TILEDAXIS_H
