//===- Random.h - Random numbers that are functions of positions *- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_RANDOM_H
#define FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_RANDOM_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// 64 random bits, from one step of SplitMix64 for each of `words`.
Expr splitMix(ArrayRef<Expr> words);

/// The result of `op`, in plain arithmetic.
Expr emitDropout(Emitter &e, DropoutOp op);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_RANDOM_H
