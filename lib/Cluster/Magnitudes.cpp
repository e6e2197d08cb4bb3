//===- Magnitudes.cpp - The sizes of entries, as integers -----------------===//

#include "Magnitudes.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

namespace mlir::flashmsa::cluster {

int64_t getRunLength(const Flat &data, int64_t block) {
  return std::gcd(block, data.getRunLength());
}

Magnitudes::Magnitudes(ClusterEmitter &e, Value data, int64_t block,
                       const Flat &copy)
    : e(e), element(getElementTypeOrSelf(data)), data(e, data) {
  if (block > 1)
    measureBlocks(block, copy);
}

Expr Magnitudes::measure(Expr value) const {
  return value.toUnsigned(e.getI32Type()) & ((int64_t{1} << getWidth()) - 1);
}

void Magnitudes::measureBlocks(int64_t block, const Flat &copy) {
  Expr size = data.getSize(), count = ceilDiv(size, block);
  blocks = Flat(e, e.allocate(count, {}, e.getI32Type()));
  int64_t length = getRunLength(data, block), runs = block / length;
  Expr allowsWide = data.allowsWide() & (copy ? copy : data).allowsWide();

  auto measureRun = [&](const Run &run) -> Exprs {
    Exprs values = run.load(data);
    if (copy)
      run.store(values, copy);
    Expr most = e.i32(0);
    for (Expr value : values)
      most = max(most, measure(value));
    return {most};
  };
  auto visit = [&](Expr entry, Expr n) {
    Expr first = entry * block + n * length;
    return e.ifElse(
        allowsWide & (first + length <= size),
        [&] { return measureRun(Run::wide(first, length)); },
        [&] {
          return measureRun(Run::narrow(first, length, e.index(0), size));
        });
  };

  if (runs >= kLanes / 2)
    return e.forEachWarp(count, [&](Expr entry) {
      blocks.store(e.parallelReduce(runs, {{e.i32(0), max}},
                                    [&](Expr n) { return visit(entry, n); })[0],
                   entry);
    });
  e.parallel(count, [&](ArrayRef<Expr> entry) {
    auto step = [&](Expr n, ArrayRef<Expr> most) -> Exprs {
      return {max(most[0], visit(entry[0], n)[0])};
    };
    blocks.store(e.forLoop(0, e.index(runs), 1, e.i32(0), step)[0], entry[0]);
  });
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
