//===- TopK.h - Finding the k largest entries -------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_TOPK_H
#define FLASHMSA_LIB_CLUSTER_TOPK_H

#include "Magnitudes.h"

namespace mlir::flashmsa::cluster {

/// The cut between the `k` largest entries and the others. It is exact, with
/// ties to the lower index, and the host never reads it. Zeros take no part.
class TopK {
public:
  TopK(ClusterEmitter &e, const Magnitudes &magnitudes, Expr k);

  /// The least magnitude that is among them, and the last entry that is with
  /// just that magnitude. Both are i32.
  struct Cut {
    Expr magnitude, entry;
  };
  /// In a parallel loop.
  Cut getCut() const;

private:
  enum Field : uint8_t;
  Expr get(Field field) const;
  void set(Field field, Expr value) const;

  struct Range;
  Range getRange(Expr pass) const;
  void setRange(Expr pass, Expr low, Expr high) const;
  Expr getKey(Expr entry, Expr magnitude) const;
  Expr getMagnitude(Expr key) const;

  Expr addToCounter(Expr pass, Expr counter, Expr amount) const;
  Expr getCounter(Expr pass, Expr counter) const;
  std::pair<Expr, Expr> findBin(Expr pass, Expr wanted) const;

  void start() const;
  void guessRange() const;
  void countKeys(Expr pass) const;
  Exprs addKey(Expr pass, Expr bin, Expr key, ArrayRef<Expr> backlog) const;
  void narrowRange(Expr pass) const;
  void searchBucket() const;

  ClusterEmitter &e;
  const Magnitudes &magnitudes;
  Expr k, count;
  /// These are i64. Keys of entries that are not zero lie from `leastKey` up to
  /// `endKey`.
  Expr indexBits, leastKey, endKey;
  Value result, ranges, counters, buckets;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_TOPK_H
