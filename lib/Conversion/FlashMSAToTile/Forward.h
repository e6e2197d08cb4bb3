//===- Forward.h - The forward pass as a tile program -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H

#include "Problem.h"

namespace mlir::flashmsa {

/// Emits `op` as a kernel for long queries, one for short ones, or both, and
/// returns the buffers of the `Output`, and of the log-sum-exp if it is used.
SmallVector<Value> emitForward(AttentionOp op, const Problem &problem,
                               ChooseShape chooseShape, unsigned slack);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H
