//===- StaticRanges.h - What an integer may be, at compile time -*- C++ -*-===//

#ifndef FLASHMSA_ANALYSIS_STATICRANGES_H
#define FLASHMSA_ANALYSIS_STATICRANGES_H

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace mlir::flashmsa {

/// Ranges of integer values, found on demand through InferIntRangeInterface.
/// Unlike upstream's data-flow analysis, this takes assumptions and sees the
/// arguments of regions that are not control flow.
///
/// The size of a buffer along an axis is taken to be below 2⁴⁸.
class StaticRanges {
public:
  void assume(Value value, const ConstantIntRanges &range) {
    known.insert_or_assign(value, range);
  }

  ConstantIntRanges get(Value value);

  /// Whether `value` always fits a signed integer of `bits` bits.
  bool fits(Value value, unsigned bits);
  bool isNonNegative(Value value) { return get(value).smin().isNonNegative(); }
  /// Whether an `addi`, `subi` or `muli` gives the true signed result.
  bool cannotWrap(Operation *op);

private:
  DenseMap<Value, ConstantIntRanges> known;
  unsigned depth = 0;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_ANALYSIS_STATICRANGES_H
