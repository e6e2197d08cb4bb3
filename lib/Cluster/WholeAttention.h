//===- WholeAttention.h - What attention on shards stands for ---*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_WHOLEATTENTION_H
#define FLASHMSA_LIB_CLUSTER_WHOLEATTENTION_H

#include "Positions.h"

namespace mlir::flashmsa::cluster {

/// The queries or the keys of this rank, within those of all.
struct Shard {
  Shard(ClusterEmitter &e, Expr plan, runtime::RowKind kind, Expr length);

  /// An index from 0 to `kMaxExtent`.
  Expr ask(runtime::PlanSize size) const;

  ClusterEmitter &e;
  Expr plan, kind;
  Expr start, length, total;
};

/// Fails if `op` has something that cannot be cut into shards.
LogicalResult verifyShardable(AttentionOpInterface op);

/// Turns an op on shards into the op on the whole sequence, whose queries, keys
/// and values have only their shapes. Its mask is then plain arithmetic, and
/// `sinks` is the only clause that remains. It serves as a model for the ops
/// that run, and must be erased.
struct WholeAttention {
  /// Emits the checks of sizes at `e`, which must stand before `op`.
  WholeAttention(ClusterEmitter &e, AttentionOpInterface op, Value plan,
                 int64_t block, bool hasRemainder);

  ClusterEmitter &e;
  AttentionOpInterface op;
  Expr plan;
  int64_t block;
  /// The shards.
  Value query, key, value;
  Shard queries, keys;
  /// The address of a signature that is the same for both passes.
  Expr signature;
};

/// Whether the output is rounded or restored with a remainder. The backward
/// pass then sends it in f32, so all ranks must agree.
bool hasRemainder(AttentionOpInterface op);

/// Mixes `word` into the i64 `hash`.
Expr mixIn(Expr hash, Expr word);

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_WHOLEATTENTION_H
