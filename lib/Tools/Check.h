//===- Check.h - Comparing a result with the reference ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_CHECK_H
#define FLASHMSA_LIB_TOOLS_CHECK_H

#include "Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// An element may differ from the expected `x` by
/// `relative * (|x| + the root mean square of its row) + absolute`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// Whether a row counts as no smaller than the whole array.
  bool hasCancellation = false;

  /// What rounding can explain in a result of `function`, times `factor`.
  static Tolerance get(func::FuncOp function, unsigned result, double factor);
};

/// Prints how two arrays of one shape differ, and returns whether they agree.
/// An infinity or a NaN agrees only with its like.
bool compare(const Array &actual, const Array &expected, Tolerance tolerance,
             raw_ostream &os);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_CHECK_H
