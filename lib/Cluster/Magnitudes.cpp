//===- Magnitudes.cpp - The sizes of entries, as integers -----------------===//

#include "Magnitudes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::cluster {

Magnitudes::Magnitudes(ClusterEmitter &e, Value data, int64_t block)
    : e(e), element(getElementTypeOrSelf(data)), data(e, data) {
  if (block > 1)
    blocks =
        Flat(e, e.allocate(ceilDiv(e.dim(data, 0), block), {}, e.getI32Type()));
}

Expr Magnitudes::measure(Expr value) const {
  return value.toUnsigned(e.getI32Type()) & ((int64_t{1} << getWidth()) - 1);
}

APFloat Magnitudes::getLargest() const {
  return APFloat::getLargest(cast<FloatType>(element).getFloatSemantics());
}

int64_t Magnitudes::getLargestFinite() const {
  return getLargest().bitcastToAPInt().getSExtValue();
}

Expr Magnitudes::getLimit(Expr threshold) const {
  threshold = select(threshold < 0, 0, threshold);
  Expr rounded = threshold.to(element);
  Expr bits =
      e.make<arith::BitcastOp>(e.getIntegerType(getWidth() + 1), rounded);
  Expr roundedUp = (toF32(rounded) > threshold).to(e.getI32Type());
  return min(measure(bits) - roundedUp, getLargestFinite());
}

/// The half leaves room for rounding.
Expr Magnitudes::getSafeLimit(Expr terms) const {
  return getLimit(getLargest().convertToDouble() / 2 / toF32(terms));
}

} // namespace mlir::flashmsa::cluster
