//===- TableGrads.h - Gradients of what a score region reads ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_TABLEGRADS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_TABLEGRADS_H

#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// The gradient of one `wrt` operand, to which any pair may add.
///
/// Atomic sums of floats depend on their order. An exact one has two kernels
/// see the same terms: the first measures the largest, and the second adds
/// them as integer multiples of 2⁻²⁹ of that.
class TableGrad {
public:
  /// Emits what clears the sum. `gradient` is a buffer of f32. The sum is taken
  /// in f32 or f64, or is exact if `type` is i64.
  TableGrad(Emitter &e, Value gradient, Type type);

  Value getBuffer() const { return gradient; }

  /// For one term, inside a kernel.
  void measure(Expr term);
  void add(ArrayRef<Expr> indices, Expr term);

  /// After the kernels.
  void finish();

private:
  Expr loadQuantum();

  Emitter &e;
  /// Sums in f32 are the gradient itself.
  Value gradient, sums;
  /// Only if exact: the bits of the largest term.
  Value largest;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_TABLEGRADS_H
