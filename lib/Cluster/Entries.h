//===- Entries.h - Choosing entries of a vector -----------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_ENTRIES_H
#define FLASHMSA_LIB_CLUSTER_ENTRIES_H

#include "TopK.h"

namespace mlir::flashmsa::cluster {

/// What a rank keeps. At most one is set.
struct Selection {
  Expr threshold, topK;
  Value mask;
};

/// A vector as entries of `block` elements, in `chunks` runs of `perChunk`
/// entries each. The last entries may be short, or missing.
struct Entries {
  Value data;
  int64_t block;
  Expr length, count, chunks, perChunk;

  Expr getBegin(Expr chunk) const { return min(chunk * perChunk, count); }
  Expr getEnd(Expr chunk) const { return getBegin(chunk + 1); }
};

/// Which entries a selection keeps.
class Choice {
public:
  Choice(ClusterEmitter &e, const Magnitudes &magnitudes,
         const Selection &selection);

  /// Whether an entry's fate depends on the others. If so, `compare` must read
  /// all the magnitudes before any test.
  bool isRelative() const { return static_cast<bool>(k); }
  void compare() { topK.emplace(e, magnitudes, k); }

  /// Says whether an entry is kept, given its element of the magnitudes'
  /// source.
  using Test = std::function<Expr(Expr entry, Expr value)>;
  /// In a parallel loop.
  Test getTest() const;

private:
  ClusterEmitter &e;
  const Magnitudes &magnitudes;
  /// One of these is set.
  Expr limit, k;
  Value mask;
  std::optional<TopK> topK;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_ENTRIES_H
