//===- Passes.h - Rewrites within the flashmsa dialect ----------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_PASSES_H
#define FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_PASSES_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h.inc"

/// What `flashmsa-expand-masks` does, for one op.
void expandMasks(AttentionOpInterface op);

/// What `flashmsa-guard` does, for one op.
void checkSizes(AttentionOpInterface op);
void checkSizes(AttentionOpInterface op, Clause clause);
void checkSizes(MergeOp op);
void checkSizes(RestoreOutputOp op);
LogicalResult guardRegions(AttentionOpInterface op);

} // namespace mlir::flashmsa

#endif // FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_PASSES_H
