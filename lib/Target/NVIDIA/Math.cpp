//===- Math.cpp - Mathematical functions without libdevice ----------------===//

#include "ToLLVM.h"

#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

using namespace mlir;
using namespace mlir::flashmsa;

Expr hopper::callIntrinsic(StringRef name, Type result,
                           ArrayRef<Expr> arguments) {
  Emitter &e = arguments[0].getEmitter();
  return e(LLVM::CallIntrinsicOp::create(e, result, e.getStringAttr(name),
                                         toValues(arguments))
               .getResults());
}

static Expr call(StringRef intrinsic, ArrayRef<Expr> arguments) {
  return hopper::callIntrinsic(intrinsic, arguments[0].getType(), arguments);
}

static Expr exp2(Expr x) { return call("llvm.nvvm.ex2.approx.ftz.f32", x); }
static Expr log2(Expr x) { return call("llvm.nvvm.lg2.approx.f", x); }

/// An exact division would call a subroutine, which stalls wgmma.
static Expr divide(arith::DivFOp op, ArrayRef<Expr> x) {
  if (APFloat divisor(0.0F); matchPattern(x[1], m_ConstantFloat(&divisor)) &&
                             std::isnormal(1 / divisor.convertToFloat()))
    return x[0] * (1 / divisor.convertToDouble());
  return call("llvm.nvvm.div.full", x);
}

static Expr power(math::PowFOp, ArrayRef<Expr> x) {
  Emitter &e = x[0].getEmitter();
  Expr magnitude = exp2(x[1] * log2(abs(x[0])));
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
  using Emit = Expr (*)(Op, ArrayRef<Expr>);
  Expansion(MLIRContext *context, Emit emit)
      : OpRewritePattern<Op>(context, /*benefit=*/2), emit(emit) {}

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
  patterns.add<Expansion<Op>>(patterns.getContext(), emit);
}

static bool isApproximate(arith::ArithFastMathInterface op) {
  return bitEnumContainsAll(op.getFastMathFlagsAttr().getValue(),
                            arith::FastMathFlags::afn);
}

static void populateHardwarePatterns(RewritePatternSet &patterns) {
  using namespace math;
  using X = ArrayRef<Expr>;
  add<Exp2Op>(patterns, [](Exp2Op, X x) { return exp2(x[0]); });
  add<ExpOp>(patterns,
             [](ExpOp, X x) { return exp2(x[0] * std::numbers::log2e); });
  add<Log2Op>(patterns, [](Log2Op, X x) { return log2(x[0]); });
  add<LogOp>(patterns,
             [](LogOp, X x) { return log2(x[0]) * std::numbers::ln2; });
  add<Log10Op>(patterns, [](Log10Op, X x) {
    return log2(x[0]) * (std::numbers::ln2 * std::numbers::log10e);
  });
  add<PowFOp>(patterns, power);
  patterns.add(+[](IsInfOp op, PatternRewriter &rewriter) {
    Emitter e(op.getLoc(), rewriter);
    rewriter.replaceOp(op, eq(abs(e(op.getOperand())), INFINITY));
    return success();
  });
  add<TanhOp>(patterns, [](TanhOp op, X x) {
    return isApproximate(op) ? x[0].getEmitter().make<LLVM::TanhOp>(
                                   x[0], LLVM::FastmathFlags::afn)
                             : Expr();
  });
  add<arith::DivFOp>(patterns, [](arith::DivFOp op, X x) {
    return isApproximate(op) ? divide(op, x) : Expr();
  });
}

LogicalResult hopper::expandMath(gpu::GPUModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateHardwarePatterns(patterns);
  auto any = [](StringRef) { return true; };
  populateMathF32ExpansionPatterns(patterns, any);
  populateMathPolynomialApproximationPatterns(patterns, any);
  math::populateExpansionPatterns(
      patterns, {"sinh", "cosh", "tan", "asinh", "acosh", "atanh", "fpowi"});
  if (failed(applyPatternsGreedily(module, std::move(patterns))))
    return failure();

  using namespace math;
  WalkResult walked = module.walk([](Operation *op) -> WalkResult {
    if (!isa<MathDialect>(op->getDialect()) ||
        isa<AbsFOp, AbsIOp, CeilOp, CopySignOp, CountLeadingZerosOp,
            CountTrailingZerosOp, CtPopOp, FloorOp, FmaOp, IsFiniteOp, IsNaNOp,
            RoundEvenOp, RoundOp, RsqrtOp, SqrtOp, TruncOp>(op))
      return success();
    return op->emitOpError() << "on " << op->getOperand(0).getType()
                             << " has no lowering for NVIDIA GPUs; use f32 "
                                "functions, or build it "
                                "from other ops";
  });
  return failure(walked.wasInterrupted());
}
