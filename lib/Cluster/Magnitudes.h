//===- Magnitudes.h - The sizes of entries, as integers ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_MAGNITUDES_H
#define FLASHMSA_LIB_CLUSTER_MAGNITUDES_H

#include "Runs.h"

namespace mlir::flashmsa::cluster {

/// The magnitude of an entry is the bits of its largest |x|, as an i32. These
/// are ordered as the numbers are, with NaN last.
class Magnitudes {
public:
  /// Of `data` in entries of `block` elements. Those of blocks are in a buffer,
  /// which the caller fills.
  Magnitudes(ClusterEmitter &e, Value data, int64_t block);

  const Flat &getData() const { return data; }
  /// It has an element for each entry, from which `measure` gives the
  /// magnitude.
  const Flat &getSource() const { return blocks ? blocks : data; }
  Expr measure(Expr value) const;
  Expr get(Expr entry) const { return measure(getSource().load(entry)); }

  /// How many bits they have.
  int64_t getWidth() const { return element.getIntOrFloatBitWidth() - 1; }
  int64_t getLargestFinite() const;
  /// The magnitude that an entry exceeds if it is not finite, or is not zero
  /// and exceeds the f32 `threshold`.
  Expr getLimit(Expr threshold) const;
  /// Up to this magnitude, any sum of `terms` entries is finite.
  Expr getSafeLimit(Expr terms) const;

private:
  APFloat getLargest() const;

  ClusterEmitter &e;
  Type element;
  Flat data, blocks;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_MAGNITUDES_H
