//===- Updates.h - Arguments that are updated in place ----------*- C++ -*-===//
//
// An argument with the attribute `flashmsa.updated_by = n` holds result `n`
// after the call, and that result has no buffer of its own.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_HOST_UPDATES_H
#define FLASHMSA_HOST_UPDATES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

constexpr StringLiteral kUpdatedByAttr = "flashmsa.updated_by";

/// The first argument that names `result`, or null.
BlockArgument getUpdatedArgument(func::FuncOp function, size_t result);

/// Checks that each updated argument names a result of its own, and of its
/// shape and element type.
LogicalResult verifyUpdates(func::FuncOp function);

} // namespace mlir::flashmsa

#endif // FLASHMSA_HOST_UPDATES_H
