//===- Check.cpp - Comparing a result with the reference ------------------===//
//
// A row of attention's output is a weighted mean of n rows of values. Rounding
// the weights disturbs each element by a fraction of a unit in the last place
// of the row's typical size, however large n is, while one wrongly masked key
// moves it by about 1/√n of that size. So errors are measured against the row's
// root mean square, which tells the two apart up to thousands of keys in bf16.
//
// The terms of a gradient cancel, wholly in a row that has one key, and their
// errors do not. There the whole array's root mean square is a floor.
//
//===----------------------------------------------------------------------===//

#include "Check.h"

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

/// One unit in the last place of an 8-bit type, and two of a 16-bit type. For
/// wider types, what sums in another order and approximate exponentials give.
static double getRelativeError(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isFloat(8))
    return 0x1p-3;
  if (element.isBF16())
    return 0x1p-6;
  if (element.isF16())
    return 0x1p-9;
  return 0x1p-16;
}

template <typename... Ops>
static bool isSecondResultOf(Value value) {
  auto result = dyn_cast<OpResult>(value);
  return result && isa<Ops...>(result.getOwner()) &&
         result.getResultNumber() == 1;
}

static bool isForwardOutput(Value value) {
  if (auto round = value.getDefiningOp<RoundOutputOp>())
    value = round.getInput();
  return isa_and_present<AttentionOp, MergeOp>(value.getDefiningOp());
}

Tolerance Tolerance::get(func::FuncOp function, unsigned result,
                         double factor) {
  Type type = function.getResultTypes()[result];
  if (!isa<FloatType>(getElementTypeOrSelf(type)))
    return {};

  // No weight is rounded on the way to a log-sum-exp. Its absolute error is the
  // relative error of the sum.
  auto exit = dyn_cast<func::ReturnOp>(function.getBody().back().back());
  if (exit && isSecondResultOf<AttentionOp, MergeOp>(exit.getOperand(result)))
    return {factor * 0x1p-19, factor * 0x1p-12};
  // A remainder is smaller than the error of the output that it belongs to.
  if (exit && isSecondResultOf<RoundOutputOp>(exit.getOperand(result)))
    return {0, factor > 0 ? HUGE_VAL : 0};

  // Weights are rounded to the operands' type, even for an f32 result.
  double relative = getRelativeError(type);
  bool isGradient = false;
  function.walk([&](AttentionOpInterface op) {
    isGradient |= isa<AttentionBackwardOp>(op);
    relative = std::max(relative, getRelativeError(op.getQuery().getType()));
  });
  // The output, the weights and the scores' gradients are all rounded.
  if (isGradient && !(exit && isForwardOutput(exit.getOperand(result))))
    return {factor * 2 * relative, factor * 0x1p-16, /*hasCancellation=*/true};
  constexpr double kF16Subnormal = 0x1p-24;
  return {factor * relative,
          getElementTypeOrSelf(type).isF16() ? factor * kF16Subnormal : 0};
}

static double getRootMeanSquare(const Array &array, int64_t begin,
                                int64_t end) {
  double sum = 0;
  for (int64_t i = begin; i < end; ++i)
    if (double value = array.get(i); std::isfinite(value))
      sum += value * value;
  return std::sqrt(sum / static_cast<double>(end - begin));
}

static double getError(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected)))
    return 0;
  double error = std::fabs(actual - expected);
  return std::isnan(error) ? HUGE_VAL : error;
}

static void printElement(raw_ostream &os, const Array &actual,
                         const Array &expected, int64_t index) {
  SmallVector<int64_t> coordinates(actual.getShape());
  int64_t rest = index;
  for (int64_t &size : llvm::reverse(coordinates))
    size = std::exchange(rest, rest / size) % size;
  os << llvm::format("%.7g", actual.get(index)) << " for "
     << llvm::format("%.7g", expected.get(index)) << " at [";
  llvm::interleaveComma(coordinates, os);
  os << "]";
}

bool flashmsa::compare(const Array &actual, const Array &expected,
                       Tolerance tolerance, raw_ostream &os) {
  // A short row can be small by chance, so it is measured against all rows.
  constexpr int64_t kMinRow = 16;
  int64_t size = expected.size();
  ArrayRef<int64_t> shape = expected.getShape();
  int64_t row = shape.empty() || shape.back() < kMinRow ? size : shape.back();

  double least = tolerance.hasCancellation && size > 0
                     ? getRootMeanSquare(expected, 0, size)
                     : 0;

  double maxError = 0, maxShare = 0;
  int64_t mismatches = 0, first = 0, worst = 0;
  for (int64_t begin = 0; begin < size; begin += row) {
    double typical =
        std::max(least, getRootMeanSquare(expected, begin, begin + row));
    for (int64_t i = begin; i < begin + row; ++i) {
      double error = getError(actual.get(i), expected.get(i));
      if (error == 0)
        continue;
      double allowed =
          tolerance.absolute +
          tolerance.relative * (std::fabs(expected.get(i)) + typical);
      double share = std::isinf(error) ? error : error / allowed;
      maxError = std::max(maxError, error);
      if (share > maxShare)
        std::tie(maxShare, worst) = std::pair(share, i);
      if (share > 1 && mismatches++ == 0)
        first = i;
    }
  }

  os << (mismatches ? "MISMATCH" : "ok")
     << llvm::format(", max error %.3g, %.3g of the tolerance\n", maxError,
                     maxShare);
  if (mismatches) {
    os << "  " << mismatches << " of " << size << " elements are wrong";
    printElement(os << "\n  first: ", actual, expected, first);
    printElement(os << "\n  worst: ", actual, expected, worst);
    os << "\n";
  }
  return mismatches == 0;
}
