//===- Paths.h - Where gradients flow in a block ----------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_PATHS_H
#define FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_PATHS_H

#include "mlir/IR/Block.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa {

/// Whether `type` is a float or a ranked tensor of floats.
inline bool hasGradient(Type type) {
  return isa<FloatType, RankedTensorType>(type) &&
         isa<FloatType>(getElementTypeOrSelf(type));
}

/// The paths that lead from `sources` to what a block yields, and along which
/// the derivative need not be 0.
class Paths {
public:
  Paths(Block &block, ValueRange sources);

  /// The ops on the paths, last first.
  ArrayRef<Operation *> getOps() const { return ops; }

  /// Whether a gradient flows into `operand`, which is of one of those ops.
  bool includes(OpOperand &operand) const;

  /// The values outside `region` that a gradient of its results flows into.
  SetVector<Value> getCaptures(Region &region) const;

private:
  SetVector<Value> getInputs(Operation *op) const;

  DenseSet<Value> varying;
  SmallVector<Operation *> ops;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_PATHS_H
