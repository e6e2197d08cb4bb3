//===- Merge.h - A loop that joins results ----------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_MERGE_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_MERGE_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// Returns the buffers of the `Output`, and then that of the log-sum-exp, or
/// null if it is not used.
SmallVector<Value> emitMerge(Emitter &e, MergeOp op);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_MERGE_H
