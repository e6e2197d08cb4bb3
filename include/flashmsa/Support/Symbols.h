//===- Symbols.h - The names that are derived from others -------*- C++ -*-===//

#ifndef FLASHMSA_SUPPORT_SYMBOLS_H
#define FLASHMSA_SUPPORT_SYMBOLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// What the names of a public function's queries end with.
constexpr StringLiteral kResultShapesSuffix = "_result_shapes";
constexpr StringLiteral kWorkspaceSizeSuffix = "_workspace_size";

/// The same for the global that holds the code of a `gpu.module`.
constexpr StringLiteral kImageSuffix = "_image";

/// Adds a function after `function`, with its arguments and no body. Fails,
/// with an error, if the name with `suffix` is taken.
inline FailureOr<func::FuncOp>
deriveFunction(func::FuncOp function, StringRef suffix, TypeRange results) {
  std::string name = (function.getName() + suffix).str();
  if (Operation *other =
          SymbolTable::lookupSymbolIn(function->getParentOp(), name))
    return emitError(other->getLoc())
           << "the name '" << name << "' is needed for a function derived "
           << "from '" << function.getName() << "'; rename one of them";
  OpBuilder b(function);
  b.setInsertionPointAfter(function);
  return func::FuncOp::create(
      b, function.getLoc(), name,
      b.getFunctionType(function.getArgumentTypes(), results));
}

} // namespace mlir::flashmsa

#endif // FLASHMSA_SUPPORT_SYMBOLS_H
