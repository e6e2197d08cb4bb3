//===- Bounds.h - How many sums an owner can have ---------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_BOUNDS_H
#define FLASHMSA_LIB_CLUSTER_BOUNDS_H

#include "Compaction.h"

namespace mlir::flashmsa::cluster {

/// After the greetings of an all-reduce, these give `contacts` a bound on the
/// sums that each owner will pass on. The host waits for nothing.
void boundAllSums(ClusterEmitter &e, const Group &group,
                  const Contacts &contacts, const Compaction &compaction,
                  Expr perChunk);
void boundLargestSums(ClusterEmitter &e, const Group &group,
                      const Contacts &contacts);

/// Under top-k, how many sums an owner chooses if it `received` so many
/// entries. These quotas add up to about k, however the entries lie among the
/// owners.
inline Expr getQuota(const Group &group, Expr received) {
  return ceilDiv(received, group.ranks);
}

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_BOUNDS_H
