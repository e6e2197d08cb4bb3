//===- ExpandFloat8.cpp - Conversions of f8E4M3FN, on bits ----------------===//
//
// The format has a sign, four bits of exponent and three of fraction. It has no
// infinity, and the greatest magnitude is NaN.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Host/Passes.h"
#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

namespace mlir::flashmsa {

#define GEN_PASS_DEF_EXPANDFLOAT8PASS
#include "flashmsa/Host/Passes.h.inc"

namespace {

constexpr int kFractionBits = 3;
constexpr int kBias = 7;
constexpr int kNaN = 0x7f;
constexpr int kSignBit = 0x80;
constexpr double kLeastNormal = 0x1p-6;
constexpr double kLeastSubnormal = 0x1p-9;

/// How the bits of f32 or f64 line up with those of f8E4M3FN.
struct WideFormat {
  explicit WideFormat(FloatType type)
      : bits(IntegerType::get(type.getContext(), type.getWidth())),
        signShift(type.getWidth() - 8),
        extraBits(type.getFPMantissaWidth() - 1 - kFractionBits),
        rebias((APFloat::semanticsMaxExponent(type.getFloatSemantics()) - kBias)
               << kFractionBits) {}

  Type bits;
  unsigned signShift, extraBits;
  /// What the greater bias adds to a normal magnitude.
  int rebias;
};

} // namespace

static Expr reinterpret(Expr x, Type type) {
  return x.getEmitter().make<arith::BitcastOp>(type, x);
}

static Expr widenFloat8(Expr x) {
  Emitter &e = x.getEmitter();
  FloatType f32 = e.getF32Type();
  WideFormat wide(f32);
  Expr byte = reinterpret(x, e.getI8Type()).toUnsigned(wide.bits);
  Expr code = byte & kNaN;
  Expr normal = reinterpret((code + wide.rebias) << wide.extraBits, f32);
  Expr subnormal = code.to(f32) * kLeastSubnormal;
  Expr magnitude = select(eq(code, kNaN), NAN,
                          select(code < 1 << kFractionBits, subnormal, normal));
  Expr sign = (byte & kSignBit) << wide.signShift;
  return reinterpret(reinterpret(magnitude, wide.bits) | sign, f32);
}

/// `x` is of f32 or f64.
static Expr narrowToFloat8(Expr x) {
  Emitter &e = x.getEmitter();
  auto type = cast<FloatType>(x.getType());
  WideFormat wide(type);
  Expr word = reinterpret(x, wide.bits);
  Expr bits = ushr(word << 1, 1), magnitude = reinterpret(bits, type);

  Expr odd = ushr(bits, wide.extraBits) & 1;
  int64_t belowHalf = (int64_t{1} << (wide.extraBits - 1)) - 1;
  Expr normal = ushr(bits + belowHalf + odd, wide.extraBits) - wide.rebias;

  // The last place of this number is the least subnormal, so the sum rounds.
  Expr anchor = e.constant(
      type, std::ldexp(kLeastSubnormal,
                       static_cast<int>(type.getFPMantissaWidth()) - 1));
  Expr subnormal = reinterpret(magnitude + anchor, wide.bits);

  Expr code = select(magnitude < kLeastNormal, subnormal, min(normal, kNaN));
  Expr byte = code | (ushr(word, wide.signShift) & kSignBit);
  return reinterpret(byte.toUnsigned(e.getI8Type()),
                     e.getType<Float8E4M3FNType>());
}

/// What `op` computes, or null if it is not a conversion that has an expansion.
static Value expandConversion(Operation *op) {
  Emitter e(op);
  Expr x = e(op->getOperand(0));
  Type f32 = e.getF32Type();
  if (isa<arith::ExtFOp>(op))
    return widenFloat8(x).to(op->getResult(0).getType());
  // Canonicalization merges these with a truncation that follows them.
  if (isa<arith::SIToFPOp>(op))
    return narrowToFloat8(e.make<arith::SIToFPOp>(f32, x));
  if (isa<arith::UIToFPOp>(op))
    return narrowToFloat8(e.make<arith::UIToFPOp>(f32, x));
  constexpr auto kNearest = arith::RoundingMode::to_nearest_even;
  auto truncation = dyn_cast<arith::TruncFOp>(op);
  if (!truncation || isa<Float8E4M3FNType>(x.getType()) ||
      x.getType().getIntOrFloatBitWidth() > 64 ||
      truncation.getRoundingmode().value_or(kNearest) != kNearest)
    return nullptr;
  return narrowToFloat8(x.getType().isF64() ? x : x.to(f32));
}

static bool computesOnFloat8(Operation *op) {
  auto isFloat8 = llvm::IsaPred<Float8E4M3FNType>;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         !isa<arith::BitcastOp, arith::ConstantOp, arith::SelectOp>(op) &&
         (llvm::any_of(op->getOperandTypes(), isFloat8) ||
          llvm::any_of(op->getResultTypes(), isFloat8));
}

namespace {
struct ExpandFloat8Pass : impl::ExpandFloat8PassBase<ExpandFloat8Pass> {
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (!computesOnFloat8(op))
        return;
      Value result = expandConversion(op);
      if (!result) {
        op->emitOpError("has no lowering for f8E4M3FN; extend it with "
                        "'arith.extf', and truncate to the nearest value with "
                        "'arith.truncf'");
        return signalPassFailure();
      }
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    });
  }
};
} // namespace

} // namespace mlir::flashmsa
