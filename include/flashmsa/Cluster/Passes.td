#ifndef FLASHMSA_CLUSTER_PASSES_TD
#define FLASHMSA_CLUSTER_PASSES_TD

include "mlir/Pass/PassBase.td"

class ClusterPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerCollectivesPass : ClusterPass<"flashmsa-lower-collectives"> {
  let summary = "Writes sparse collectives as parallel loops and exchanges";
  let description = [{
    The loops select, compact, sum and expand entries, and become kernels as all
    parallel loops do. Between them, host code tells the runtime what to send
    and receive. Communicators become i64.
  }];
}

def ShardAttentionPass : ClusterPass<"flashmsa-shard-attention"> {
  let summary = "Writes attention on shards as local attention and exchanges";
  let description = [{
    Each attention op within a `flashmsa.sharded` becomes two: one on the rank's
    own queries and keys, which runs while blocks travel, and one on the blocks
    that the plan brings together. Their f32 results go back to the owners of
    the rows, and are merged or summed there. Plans become i64.

    For a function `f` that has such ops, derives `f_plan`. It has the same
    arguments and no results, and fills in each plan from the mask of the first
    op that uses it. With `flashmsa.planning = "only"` on `f` it is all that
    remains, and with `"none"` it is left out.
  }];
}

#endif // FLASHMSA_CLUSTER_PASSES_TD
