//===- Backward.h - The reference's backward pass ---------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_BACKWARD_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_BACKWARD_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

namespace mlir::flashmsa::reference {

/// Replaces `op`, whose regions are guarded, by upstream ops.
void decompose(AttentionBackwardOp op);

} // namespace mlir::flashmsa::reference

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_BACKWARD_H
