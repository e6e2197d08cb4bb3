//===- ToArith.h - One spelling for integer arithmetic ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_TOARITH_H
#define FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_TOARITH_H

#include "mlir/IR/Operation.h"

namespace mlir::flashmsa {

/// Rewrites the `index` ops, `affine.apply`, `affine.min` and `affine.max`
/// within `root` as `arith` ops.
LogicalResult convertToArith(Operation *root);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_TOARITH_H
