//===- DeriveBackward.cpp - A function for another's gradients ------------===//

#include "Paths.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Support/TensorEmitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <limits>

namespace mlir::flashmsa {

#define GEN_PASS_DEF_DERIVEBACKWARDPASS
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h.inc"

static RankedTensorType getGradientType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor : RankedTensorType::get({}, type);
}

/// The share of a merged row that falls to the part whose log-sum-exp is `own`.
static Expr getShare(Expr own, ArrayRef<Expr> lses) {
  Emitter &e = own.getEmitter();
  Expr total = e.f32(0);
  for (Expr lse : lses)
    total = total + e.make<math::ExpOp>(lse - own);
  return select(eq(own, -std::numeric_limits<double>::infinity()), 0,
                1 / total);
}

/// With no share, even a NaN gives 0.
static Expr takeShare(Expr share, Expr x) {
  return select(eq(share, 0), 0, share * toF32(x));
}

namespace {

/// Turns a copy of a function into its backward pass.
class Reverser {
public:
  Reverser(func::FuncOp function, DeriveBackwardPassOptions options)
      : function(function), body(function.front()), e(body.getTerminator()),
        sources(llvm::make_filter_range(
            body.getArguments(),
            [](Value argument) { return hasGradient(argument.getType()); })),
        paths(body, sources), options(options) {}

  LogicalResult run() {
    Operation *exit = body.getTerminator();
    for (Value result : exit->getOperands())
      if (hasGradient(result.getType()))
        terms[result].push_back(body.addArgument(
            getGradientType(result.getType()), exit->getLoc()));

    for (Operation *op : paths.getOps())
      if (failed(pullBack(op)))
        return failure();

    e.setLoc(exit->getLoc());
    exit->setOperands(llvm::map_to_vector(
        sources, [&](Value source) { return sum(source); }));
    function.setType(
        e.getFunctionType(body.getArgumentTypes(), exit->getOperandTypes()));
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (isOpTriviallyDead(&op))
        op.erase();
    return success();
  }

private:
  LogicalResult pullBack(Operation *op) {
    e.setLoc(op->getLoc());
    if (auto attention = dyn_cast<AttentionOp>(op))
      return pullBack(attention);
    if (auto merge = dyn_cast<MergeOp>(op))
      pullBack(merge);
    else if (isa<RoundOutputOp, RestoreOutputOp>(op))
      pullBackRounding(op);
    else if (isa<AttentionBackwardOp>(op))
      return op->emitOpError(
          "cannot be differentiated: attention has no second derivative");
    else
      return op->emitOpError()
             << "cannot be differentiated, and lies between a float argument "
                "and a float result; "
             << (isa<CallOpInterface>(op) ? "run --inline first"
                                          : "move it to the caller");
    return success();
  }

  LogicalResult pullBack(AttentionOp op) {
    if (failed(verifyHasBackward(op)))
      return failure();
    if (op.getWeight() && !paths.getCaptures(*op.getWeight()).empty())
      return op.emitOpError(
          "has a weight region that depends on a float argument, which gets no "
          "gradient there; make it a constant, or compute it from an integer");

    // The scale gets its gradient as a factor within the score region.
    SetVector<Value> wrt = paths.getCaptures(op.getScore());
    bool scalesInRegion =
        op.getScale() && paths.includes(op.getScaleAndClausesMutable()[0]);
    if (scalesInRegion)
      wrt.insert(op.getScale());
    Value scale = scalesInRegion ? e.f32(1) : Value(op.getScale());

    SmallVector<Value> inputs = {op.getQuery(), op.getKey(), op.getValue()};
    SmallVector<Type> types(ValueRange(inputs).getTypes());
    llvm::append_range(inputs, wrt);
    if (Value sinks = op.getClause(kSinks))
      inputs.push_back(sinks);
    for (Value value : llvm::drop_begin(inputs, types.size()))
      types.push_back(getGradientType(value.getType()).clone(e.getF32Type()));
    Value outputGrad = sum(op.getOutput());
    Value lseGrad = terms.contains(op.getLse()) ? sum(op.getLse()) : nullptr;
    auto backward = AttentionBackwardOp::create(
        e, types, op.getQuery(), op.getKey(), op.getValue(), op.getOutput(),
        op.getLse(), outputGrad, lseGrad, scale, wrt.getArrayRef(),
        op.getScaleAndClauses().drop_front(scale ? 1 : 0), op.getOffsetKinds(),
        options.deterministic, op.getWeightRegions().size());
    if (options.precise || op->hasAttr(kPreciseAttrName))
      backward->setAttr(kPreciseAttrName, e.getUnitAttr());
    IRMapping mapping;
    op.getMask().cloneInto(&backward.getMask(), mapping);
    if (Region *weight = op.getWeight())
      weight->cloneInto(backward.getWeight(), mapping);
    if (scalesInRegion || !op.getScore().empty())
      buildScore(backward, op.getScore(),
                 scalesInRegion ? op.getScale() : nullptr);
    for (auto [input, gradient] :
         llvm::zip_equal(inputs, backward.getResults()))
      terms[input].push_back(gradient);
    return success();
  }

  /// Gives `op` a score region that applies `scale` and `score`, if they exist.
  void buildScore(AttentionBackwardOp op, Region &score, Value scale) {
    OpBuilder::InsertionGuard guard(e);
    SmallVector<Type> types(5, e.getIndexType());
    types.front() = e.getF32Type();
    Block *block =
        e.createBlock(&op.getScore(), {}, types,
                      SmallVector<Location>(types.size(), e.getLoc()));
    Exprs arguments = e.wrap(block->getArguments());
    IRMapping mapping;
    for (Value value : op.getWrt())
      mapping.map(value, block->addArgument(value.getType(), value.getLoc()));
    if (scale)
      arguments[0] = arguments[0] * e(mapping.lookup(scale));
    YieldOp::create(
        e, score.empty() ? arguments[0]
                         : e.inlineBlock(score.front(), arguments, mapping)[0]);
  }

  /// A part with the share w has dout_p = w·dout, and
  /// dlse_p = w·(dlse + dout·(out_p − out)).
  void pullBack(MergeOp op) {
    Value outputGrad = sum(op.getOutput()), lseGrad = sum(op.getLse());
    SmallVector<Value> lses(op.getLses());
    Exprs sizes = e.sizesOf(op.getOutputs().front());
    for (auto [n, part, lse] : llvm::enumerate(op.getOutputs(), lses)) {
      Value shares = e.map(lses, lse.getType(),
                           [&](ArrayRef<Expr> x) { return getShare(x[n], x); });
      terms[part].push_back(e.generic(
          "bhid", {{shares, "bhi"}, {outputGrad, "bhid"}},
          {e.emptyOfType(part.getType(), sizes), "bhid"}, [](ArrayRef<Expr> x) {
            return takeShare(x[0], x[1]).to(x[2].getType());
          }));
      Value gains = e.generic(
          "bhid",
          {{outputGrad, "bhid"}, {part, "bhid"}, {op.getOutput(), "bhid"}},
          {e.filled(ArrayRef(sizes).drop_back(), 0), "bhi"},
          [](ArrayRef<Expr> x) {
            return x[3] + toF64(x[0]) * (toF64(x[1]) - toF64(x[2]));
          });
      terms[lse].push_back(e.map({lse, shares, lseGrad, gains}, lse.getType(),
                                 [](ArrayRef<Expr> x) {
                                   return takeShare(x[1], toF64(x[2]) + x[3]);
                                 }));
    }
  }

  /// Rounding has the derivative 1, and so a remainder has 0.
  void pullBackRounding(Operation *op) {
    Value gradient = sum(op->getResult(0));
    for (Value operand : op->getOperands())
      terms[operand].push_back(gradient);
  }

  /// The gradient of `value`, once all its users have added their terms.
  Value sum(Value value) {
    RankedTensorType type = getGradientType(value.getType());
    SmallVector<Value> all = terms.lookup(value);
    if (all.empty())
      return e.filled(e.emptyOfType(type, e.sizesOf(value)), 0);
    if (all.size() == 1 && all.front().getType() == type)
      return all.front();
    return e.map(all, type, [&](ArrayRef<Expr> x) {
      Type wide =
          type.getElementType().isF64() ? e.getF64Type() : e.getF32Type();
      Expr total = x.front().to(wide);
      for (Expr term : x.drop_front())
        total = total + term.to(wide);
      return total;
    });
  }

  func::FuncOp function;
  Block &body;
  TensorEmitter e;
  SmallVector<Value> sources;
  Paths paths;
  DeriveBackwardPassOptions options;
  DenseMap<Value, SmallVector<Value>> terms;
};

struct DeriveBackwardPass : impl::DeriveBackwardPassBase<DeriveBackwardPass> {
  using Base::Base;

  LogicalResult derive(func::FuncOp function) {
    std::string name = (function.getName() + "_backward").str();
    if (getOperation().lookupSymbol(name))
      return emitError(function.getLoc())
             << "the name '" << name << "' is taken; rename what has it";
    if (!function.getBody().hasOneBlock())
      return emitError(function.getLoc(),
                       "only a function of one block can be differentiated");
    OpBuilder builder(function);
    builder.setInsertionPointAfter(function);
    auto backward = func::FuncOp::create(builder, function.getLoc(), name,
                                         function.getFunctionType());
    IRMapping mapping;
    function.getBody().cloneInto(&backward.getBody(), mapping);
    return Reverser(backward, {deterministic, precise}).run();
  }

  void runOnOperation() override {
    auto isOurs = [](Operation *op) {
      return isa<AttentionOpInterface, MergeOp>(op) ? WalkResult::interrupt()
                                                    : WalkResult::advance();
    };
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.isPublic() && function.walk(isOurs).wasInterrupted() &&
          failed(derive(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::flashmsa
