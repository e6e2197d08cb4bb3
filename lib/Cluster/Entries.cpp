//===- Entries.cpp - Choosing entries of a vector -------------------------===//

#include "Entries.h"

namespace mlir::flashmsa::cluster {

Choice::Choice(ClusterEmitter &e, const Magnitudes &magnitudes,
               const Selection &selection)
    : e(e), magnitudes(magnitudes), k(selection.topK), mask(selection.mask) {
  if (!k && !mask)
    limit = selection.threshold ? magnitudes.getLimit(selection.threshold)
                                : e.i32(0);
}

/// An entry is kept if its magnitude exceeds a limit, which no zero does and
/// all that is not finite does.
Choice::Test Choice::getTest() const {
  Expr finite = e.i32(magnitudes.getLargestFinite());
  std::function<Expr(Expr)> getLimit = [this](Expr) { return limit; };
  if (mask)
    getLimit = [this, finite](Expr entry) {
      return select(e.load(mask, entry), 0, finite);
    };
  if (topK) {
    TopK::Cut cut = topK->getCut();
    getLimit = [last = cut.entry, early = min(cut.magnitude - 1, finite),
                late = min(cut.magnitude, finite)](Expr entry) {
      return select(entry.to(last.getType()) <= last, early, late);
    };
  }
  return [this, getLimit](Expr entry, Expr value) {
    return magnitudes.measure(value) > getLimit(entry);
  };
}

} // namespace mlir::flashmsa::cluster
