//===- Paths.cpp - Where gradients flow in a block ------------------------===//

#include "Paths.h"

#include "Derivatives.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::flashmsa {

Paths::Paths(Block &block, ValueRange sources)
    : varying(sources.begin(), sources.end()) {
  // An integer varies if it holds the bits of a float, unlike a loop's count.
  for (Operation &op : block)
    if (!getInputs(&op).empty())
      for (Value result : op.getResults())
        if (op.getNumRegions() == 0 ||
            isa<FloatType>(getElementTypeOrSelf(result)))
          varying.insert(result);

  SetVector<Value> needed = getInputs(&block.back());
  for (Operation &op : llvm::reverse(block))
    if (llvm::any_of(op.getResults(),
                     [&](Value result) { return needed.contains(result); })) {
      ops.push_back(&op);
      needed.insert_range(getInputs(&op));
    }
}

bool Paths::includes(OpOperand &operand) const {
  return varying.contains(operand.get()) && !isPiecewiseConstantIn(operand);
}

SetVector<Value> Paths::getCaptures(Region &region) const {
  SetVector<Value> captures;
  bool yieldsFloats = llvm::any_of(region, [](Block &block) {
    return !block.empty() &&
           llvm::any_of(block.back().getOperandTypes(), hasGradient);
  });
  if (yieldsFloats)
    visitUsedValuesDefinedAbove(region, region, [&](OpOperand *operand) {
      if (includes(*operand))
        captures.insert(operand->get());
    });
  return captures;
}

SetVector<Value> Paths::getInputs(Operation *op) const {
  SetVector<Value> inputs;
  for (OpOperand &operand : op->getOpOperands())
    if (includes(operand))
      inputs.insert(operand.get());
  for (Region &region : op->getRegions())
    inputs.insert_range(getCaptures(region));
  return inputs;
}

} // namespace mlir::flashmsa
