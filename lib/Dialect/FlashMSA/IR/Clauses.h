//===- Clauses.h - The optional operands of attention -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_FLASHMSA_IR_CLAUSES_H
#define FLASHMSA_LIB_DIALECT_FLASHMSA_IR_CLAUSES_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

namespace mlir::flashmsa {

/// Checks the clauses of `op`, for which it has `given` operands. Its query,
/// key and value must be valid.
LogicalResult verifyClauses(AttentionOpInterface op, size_t given);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_DIALECT_FLASHMSA_IR_CLAUSES_H
