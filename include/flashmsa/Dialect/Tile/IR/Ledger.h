//===- Ledger.h - The record of the points that are split -------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_IR_LEDGER_H
#define FLASHMSA_DIALECT_TILE_IR_LEDGER_H

#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa::tile {

/// A grid's ledger has a row for each slot. The parts of one point have
/// consecutive slots, in order. A slot that is not in use has no parts.
class Ledger {
public:
  Ledger(Emitter &e, Value buffer) : e(e), buffer(buffer) {}

  /// Emits a cleared ledger for a grid of so many `points`, none of which takes
  /// more than `steps`. It has no slots if splitting could not pay. Points
  /// that `areEqual` in length are split only if they are few.
  static Ledger create(Expr points, Expr steps, bool areEqual = false);

  Value getBuffer() const { return buffer; }
  Expr getSlots() const { return e.dim(buffer, 0) - 1; }

  /// The arguments of the grid's body, all of type index.
  struct Row {
    Expr batch, head, tile, part, parts;
  };
  Row load(Expr slot) const;
  void store(Expr slot, Row row) const;

  /// A further row holds sums for the passes that split and deal the grid.
  /// Without slots, it has not been cleared.
  enum Tally : uint8_t {
    kSteps,
    kSlotsInUse,
    kTicketsDrawn,
    /// The points that are split, and the others that are longer than a part.
    kSplitPoints,
    kLongWholes
  };
  Expr load(Tally tally) const;
  /// Adds an i32 atomically, and returns the sum before.
  Expr add(Tally tally, Expr amount) const;

private:
  Emitter &e;
  Value buffer;
};

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_DIALECT_TILE_IR_LEDGER_H
