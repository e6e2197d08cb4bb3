//===- StaticRanges.cpp - What an integer may be, at compile time ---------===//

#include "flashmsa/Analysis/StaticRanges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/ShapedOpInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::flashmsa;

/// How far back to follow a chain of ops that have not been asked about.
constexpr unsigned kMaxDepth = 256;

ConstantIntRanges StaticRanges::get(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;

  unsigned width = ConstantIntRanges::getStorageBitwidth(value.getType());
  ConstantIntRanges range = ConstantIntRanges::maxRange(width);
  if (width == 0 || depth == kMaxDepth)
    return range;
  llvm::SaveAndRestore nested(depth, depth + 1);

  Operation *op = value.getDefiningOp();
  if (isa_and_present<ShapedDimOpInterface>(op)) {
    range = ConstantIntRanges::fromSigned(APInt(64, 0),
                                          APInt::getLowBitsSet(64, 48));
  } else if (auto infer = dyn_cast<InferIntRangeInterface>(
                 op ? op : value.getParentBlock()->getParentOp())) {
    auto operands = llvm::map_to_vector(
        infer->getOperands(), [&](Value operand) { return get(operand); });
    infer.inferResultRanges(operands, [&](Value of, const auto &inferred) {
      if (of == value)
        range = inferred;
    });
  }
  assume(value, range);
  return range;
}

bool StaticRanges::fits(Value value, unsigned bits) {
  ConstantIntRanges range = get(value);
  return range.smin().isSignedIntN(bits) && range.smax().isSignedIntN(bits);
}

bool StaticRanges::cannotWrap(Operation *op) {
  auto apply = isa<arith::AddIOp>(op)   ? &APInt::sadd_ov
               : isa<arith::SubIOp>(op) ? &APInt::ssub_ov
                                        : &APInt::smul_ov;
  ConstantIntRanges a = get(op->getOperand(0)), b = get(op->getOperand(1));
  for (const APInt &x : {a.smin(), a.smax()}) {
    for (const APInt &y : {b.smin(), b.smax()}) {
      bool wraps = false;
      (void)(x.*apply)(y, wraps);
      if (wraps)
        return false;
    }
  }
  return true;
}
