//===- Inputs.h - Everything that an op uses --------------------*- C++ -*-===//

#ifndef FLASHMSA_SUPPORT_INPUTS_H
#define FLASHMSA_SUPPORT_INPUTS_H

#include "mlir/IR/Operation.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::flashmsa {

/// The operands of `op`, and the values from outside that its regions use,
/// each once.
inline SmallVector<Value> getInputs(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs.takeVector();
}

} // namespace mlir::flashmsa

#endif // FLASHMSA_SUPPORT_INPUTS_H
