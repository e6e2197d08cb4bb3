//===- Decompose.cpp - Attention and merge as plain linalg ----------------===//
//
// This is the oracle for the tiled kernels, so it shares no mathematics with
// them.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h"

#include "Backward.h"
#include "Softmax.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h.inc"

using namespace reference;

static Expr normalize(Expr sum, Expr total, Type element) {
  return toF32(select(eq(total, 0.0), 0.0, sum / total)).to(element);
}

static void decompose(AttentionOp op) {
  Softmax e(op);
  Value sums = e.sumOverKeys(e.applyWeight(e.weights), e.v);
  Exprs sizes = e.sizesOf(sums);
  Value output = e.generic(
      "bhid", {{sums, "bhid"}, {e.totals, "bhi"}},
      {e.emptyOfType(op.getOutput().getType(), sizes), "bhid"},
      [](ArrayRef<Expr> x) { return normalize(x[0], x[1], x[2].getType()); });
  Value lse =
      e.generic("bhi", {{e.tops, "bhi"}, {e.totals, "bhi"}},
                {e.emptyOfType(op.getLse().getType(), sizes), "bhi"},
                [](ArrayRef<Expr> x) { return toF32(logSumExp(x[0], x[1])); });
  op->replaceAllUsesWith(ValueRange{output, lse});
  op.erase();
}

namespace {

/// The softmax over the log-sum-exps that the parts of a merge have in one row.
struct Shares {
  Expr top, total;
  Exprs weights;

  explicit Shares(ArrayRef<Expr> lses) {
    Emitter &e = lses.front().getEmitter();
    top = e.constant(e.getF64Type(), kMasked);
    for (Expr lse : lses)
      top = maximum(top, toF64(lse));
    total = e.constant(e.getF64Type(), 0);
    for (Expr lse : lses)
      total = total + weights.emplace_back(weigh(toF64(lse), top));
  }
};

} // namespace

static void decompose(MergeOp op) {
  TensorEmitter e(op);
  size_t parts = op.getOutputs().size();
  Exprs sizes = e.sizesOf(op.getOutputs().front());

  SmallVector<Indexed> inputs;
  for (Value lse : op.getLses())
    inputs.push_back({lse, "bhi"});
  Value lse = e.generic("bhi", inputs,
                        {e.emptyOfType(op.getLse().getType(), sizes), "bhi"},
                        [&](ArrayRef<Expr> x) {
                          Shares shares(x.take_front(parts));
                          return toF32(logSumExp(shares.top, shares.total));
                        });

  for (Value part : op.getOutputs())
    inputs.push_back({part, "bhid"});
  Value output = e.generic(
      "bhid", inputs, {e.emptyOfType(op.getOutput().getType(), sizes), "bhid"},
      [&](ArrayRef<Expr> x) {
        Shares shares(x.take_front(parts));
        Expr sum = e.constant(e.getF64Type(), 0);
        for (auto [weight, value] : llvm::zip(shares.weights, x.slice(parts)))
          sum = accumulate(sum, weight, value);
        return normalize(sum, shares.total, x.back().getType());
      });
  op->replaceAllUsesWith(ValueRange{output, lse});
  op.erase();
}

static void decompose(RoundOutputOp op) {
  TensorEmitter e(op);
  Value output = e.map({op.getInput()}, op.getOutput().getType(),
                       [](ArrayRef<Expr> x) { return x[0]; });
  Value remainder = e.map({op.getInput(), output}, op.getRemainder().getType(),
                          [](ArrayRef<Expr> x) { return x[0] - toF32(x[1]); });
  op->replaceAllUsesWith(ValueRange{output, remainder});
  op.erase();
}

static void decompose(RestoreOutputOp op) {
  checkSizes(op);
  TensorEmitter e(op);
  op.replaceAllUsesWith(
      e.map({op.getOutput(), op.getRemainder()}, op.getType(),
            [](ArrayRef<Expr> x) { return toF32(x[0]) + toF32(x[1]); }));
  op.erase();
}

/// Whether the head dims are static, and regions read only elements and sizes
/// of the tensors around the op.
static bool hasTileableForm(AttentionOpInterface op) {
  auto isOpen = [](Value x) {
    return cast<ShapedType>(x.getType()).isDynamicDim(kDim);
  };
  WalkResult walked = op->walk([&](Operation *inner) -> WalkResult {
    auto isTensor = llvm::IsaPred<TensorType>;
    if (inner == op || llvm::none_of(inner->getOperandTypes(), isTensor))
      return success(inner == op ||
                     llvm::none_of(inner->getResultTypes(), isTensor));
    return success(isa<tensor::ExtractOp, tensor::DimOp>(inner));
  });
  return !walked.wasInterrupted() &&
         !(isOpen(op.getQuery()) && isOpen(op.getKey())) &&
         !(isOpen(op.getValue()) && isOpen(op.getOutput()));
}

namespace {
struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyHasNoShards(getOperation())))
      return signalPassFailure();
    getOperation()->walk([](MergeOp op) {
      checkSizes(op);
      decompose(op);
    });
    if (!keepTileable) {
      getOperation()->walk([](RoundOutputOp op) { decompose(op); });
      getOperation()->walk([](RestoreOutputOp op) { decompose(op); });
    }
    getOperation()->walk<WalkOrder::PreOrder>([&](AttentionOpInterface op) {
      if (keepTileable &&
          (anyType ? hasTileableForm(op)
                   : !op.getQuery().getType().getElementType().isF32()))
        return WalkResult::skip();
      expandMasks(op);
      checkSizes(op);
      if (succeeded(guardRegions(op)))
        TypeSwitch<Operation *>(op).Case<AttentionOp, AttentionBackwardOp>(
            [](auto pass) { decompose(pass); });
      else
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::flashmsa
