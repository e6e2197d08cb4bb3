//===- Updates.cpp - Arguments that are updated in place ------------------===//

#include "flashmsa/Host/Updates.h"

namespace mlir::flashmsa {

static std::optional<size_t> getUpdater(func::FuncOp function, unsigned n) {
  auto result = function.getArgAttrOfType<IntegerAttr>(n, kUpdatedByAttr);
  if (!result)
    return std::nullopt;
  return result.getValue().getLimitedValue();
}

BlockArgument getUpdatedArgument(func::FuncOp function, size_t result) {
  for (BlockArgument argument : function.getArguments())
    if (getUpdater(function, argument.getArgNumber()) == result)
      return argument;
  return {};
}

LogicalResult verifyUpdates(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    unsigned n = argument.getArgNumber();
    if (!function.getArgAttr(n, kUpdatedByAttr))
      continue;
    auto error = [&] {
      return emitError(function.getLoc())
             << "'" << kUpdatedByAttr << "' of argument " << n << " ";
    };
    std::optional<size_t> result = getUpdater(function, n);
    if (!result || *result >= function.getNumResults())
      return error() << "is not the number of a result";
    if (getUpdatedArgument(function, *result) != argument)
      return error() << "names result " << *result
                     << ", which already updates another argument";
    auto before = dyn_cast<ShapedType>(argument.getType());
    auto after = dyn_cast<ShapedType>(function.getResultTypes()[*result]);
    if (!before || !after || before.getShape() != after.getShape() ||
        before.getElementType() != after.getElementType())
      return error() << "names result " << *result
                     << "; both must be tensors of one type";
  }
  return success();
}

} // namespace mlir::flashmsa
