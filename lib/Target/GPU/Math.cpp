//===- Math.cpp - Mathematical functions without a device library ---------===//

#include "flashmsa/Target/GPU/Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

using namespace mlir;
using namespace mlir::flashmsa;

Expr flashmsa::callIntrinsic(StringRef name, Type result,
                             ArrayRef<Expr> arguments) {
  Emitter &e = arguments[0].getEmitter();
  return e(LLVM::CallIntrinsicOp::create(e, result, e.getStringAttr(name),
                                         toValues(arguments))
               .getResults());
}

/// An exact division would call a subroutine, which stalls wgmma.
static Expr divide(const Approximations &fast, ArrayRef<Expr> x) {
  if (APFloat divisor(0.0F); matchPattern(x[1], m_ConstantFloat(&divisor)) &&
                             std::isnormal(1 / divisor.convertToFloat()))
    return x[0] * (1 / divisor.convertToDouble());
  return fast.divide(x[0], x[1]);
}

static Expr power(const Approximations &fast, ArrayRef<Expr> x) {
  Emitter &e = x[0].getEmitter();
  Expr magnitude = fast.exp2(x[1] * fast.log2(abs(x[0])));
  Expr whole = eq(e.make<math::FloorOp>(x[1]), x[1]);
  Expr odd = ne(e.make<math::FloorOp>(x[1] * 0.5), x[1] * 0.5);
  Expr ofNegative = select(whole, select(odd, -magnitude, magnitude), NAN);
  return select(eq(x[1], 0) | eq(x[0], 1), 1,
                select(x[0] < 0, ofNegative, magnitude));
}

namespace {

/// Rewrites an f32 `Op` as `emit` says, unless that returns null.
template <typename Op>
struct Expansion : OpRewritePattern<Op> {
  using Emit = std::function<Expr(Op, ArrayRef<Expr>)>;
  Expansion(MLIRContext *context, Emit emit)
      : OpRewritePattern<Op>(context, /*benefit=*/2), emit(std::move(emit)) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    Emitter e(op.getLoc(), rewriter);
    Expr result =
        op.getType().isF32() ? emit(op, e.wrap(op->getOperands())) : Expr();
    if (!result)
      return failure();
    rewriter.replaceOp(op, result);
    return success();
  }

  Emit emit;
};

} // namespace

template <typename Op>
static void add(RewritePatternSet &patterns,
                typename Expansion<Op>::Emit emit) {
  patterns.add<Expansion<Op>>(patterns.getContext(), std::move(emit));
}

static bool isApproximate(arith::ArithFastMathInterface op) {
  return bitEnumContainsAll(op.getFastMathFlagsAttr().getValue(),
                            arith::FastMathFlags::afn);
}

static void populateHardwarePatterns(RewritePatternSet &patterns,
                                     const Approximations &fast) {
  using namespace math;
  using X = ArrayRef<Expr>;
  add<Exp2Op>(patterns, [&](Exp2Op, X x) { return fast.exp2(x[0]); });
  add<ExpOp>(patterns,
             [&](ExpOp, X x) { return fast.exp2(x[0] * std::numbers::log2e); });
  add<Log2Op>(patterns, [&](Log2Op, X x) { return fast.log2(x[0]); });
  add<LogOp>(patterns,
             [&](LogOp, X x) { return fast.log2(x[0]) * std::numbers::ln2; });
  add<Log10Op>(patterns, [&](Log10Op, X x) {
    return fast.log2(x[0]) * (std::numbers::ln2 * std::numbers::log10e);
  });
  add<PowFOp>(patterns, [&](PowFOp, X x) { return power(fast, x); });
  patterns.add(+[](IsInfOp op, PatternRewriter &rewriter) {
    Emitter e(op.getLoc(), rewriter);
    rewriter.replaceOp(op, eq(abs(e(op.getOperand())), INFINITY));
    return success();
  });
  add<TanhOp>(patterns, [&](TanhOp op, X x) {
    return isApproximate(op) ? fast.tanh(x[0]) : Expr();
  });
  add<arith::DivFOp>(patterns, [&](arith::DivFOp op, X x) {
    return isApproximate(op) ? divide(fast, x) : Expr();
  });
}

LogicalResult flashmsa::expandMath(gpu::GPUModuleOp module,
                                   const Approximations &fast) {
  RewritePatternSet patterns(module.getContext());
  populateHardwarePatterns(patterns, fast);
  auto any = [](StringRef) { return true; };
  populateMathF32ExpansionPatterns(patterns, any);
  populateMathPolynomialApproximationPatterns(patterns, any);
  math::populateExpansionPatterns(
      patterns, {"sinh", "cosh", "tan", "asinh", "acosh", "atanh", "fpowi"});
  // Merging blocks can take exponential time on a row of equal branches.
  GreedyRewriteConfig config;
  config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal);
  if (failed(applyPatternsGreedily(module, std::move(patterns), config)))
    return failure();

  using namespace math;
  WalkResult walked = module.walk([&](Operation *op) -> WalkResult {
    if (!isa<MathDialect>(op->getDialect()) ||
        isa<AbsFOp, AbsIOp, CeilOp, CopySignOp, CountLeadingZerosOp,
            CountTrailingZerosOp, CtPopOp, FloorOp, FmaOp, IsFiniteOp, IsNaNOp,
            RoundEvenOp, RoundOp, RsqrtOp, SqrtOp, TruncOp>(op))
      return success();
    return op->emitOpError()
           << "on " << op->getOperand(0).getType() << " has no lowering for "
           << fast.vendor
           << " GPUs; use f32 functions, or build it from other ops";
  });
  return failure(walked.wasInterrupted());
}
