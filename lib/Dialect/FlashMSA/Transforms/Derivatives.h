//===- Derivatives.h - The derivative of each scalar op ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_DERIVATIVES_H
#define FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_DERIVATIVES_H

#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// A gradient that is `value` where `live` holds, and elsewhere 0 whatever
/// `value` is. So the side of a selection that was not taken adds nothing, even
/// if its derivative is NaN. A null `live` holds everywhere.
struct Adjoint {
  Adjoint() = default;
  Adjoint(Expr value, Expr live = {}) : value(value), live(live) {}

  Expr value, live;
};

/// An op y = f(x[0], x[1], ...), and the gradient `g` of its result.
struct Application {
  ArrayRef<Expr> x;
  Expr y, g;
  /// The operand whose gradient is wanted.
  unsigned n;
};

using Derivative = Adjoint (*)(const Application &);

/// Null if `op` has none.
Derivative getDerivative(Operation *op);

/// Whether the derivative by `operand` is 0 wherever there is one.
bool isPiecewiseConstantIn(OpOperand &operand);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_DIALECT_FLASHMSA_TRANSFORMS_DERIVATIVES_H
