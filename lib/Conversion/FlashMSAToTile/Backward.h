//===- Backward.h - The backward pass as tile programs ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARD_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARD_H

#include "Problem.h"

namespace mlir::flashmsa {

/// Emits `op` as up to four kernels, and returns a buffer for each result.
SmallVector<Value> emitBackward(AttentionBackwardOp op, const Problem &problem,
                                ChooseShape chooseShape);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARD_H
