//===- Passes.h - Lowering of what ranks do together ------------*- C++ -*-===//

#ifndef FLASHMSA_CLUSTER_PASSES_H
#define FLASHMSA_CLUSTER_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Cluster/Passes.h.inc"

/// Names the function that fills in the plans of another.
constexpr llvm::StringLiteral kPlanSuffix = "_plan";
/// The attribute of a function that keeps only itself, or only that one.
constexpr llvm::StringLiteral kPlanningAttr = "flashmsa.planning";

} // namespace mlir::flashmsa

#endif // FLASHMSA_CLUSTER_PASSES_H
