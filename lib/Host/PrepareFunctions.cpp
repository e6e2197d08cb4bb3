//===- PrepareFunctions.cpp - Inlined functions, ready to bufferize -------===//

#include "EntryPoints.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_PREPAREFUNCTIONSPASS
#include "flashmsa/Host/Passes.h.inc"

/// MLIR 22's own expansion swaps the bounds.
static void expandClamp(math::ClampFOp op) {
  Emitter e(op);
  Expr x = e(op.getValue()), low = e(op.getMin()), high = e(op.getMax());
  op.replaceAllUsesWith(Value(select(x < low, low, select(x > high, high, x))));
  op.erase();
}

static LogicalResult prepare(func::FuncOp function) {
  if (failed(verifyEntryPoint(function)))
    return failure();
  WalkResult walked = function.walk([](CallOpInterface call) -> WalkResult {
    return call->emitOpError("cannot be inlined; call a function that has a "
                             "body and is not recursive");
  });
  if (walked.wasInterrupted())
    return failure();

  IRRewriter rewriter(function);
  for (auto [n, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isa<TensorType>(type))
      function.setArgAttr(
          n, bufferization::BufferizationDialect::kWritableAttrName,
          rewriter.getBoolAttr(false));

  function.walk(expandClamp);
  function.walk([&](linalg::SoftmaxOp softmax) {
    rewriter.setInsertionPoint(softmax);
    FailureOr<SmallVector<Value>> parts = softmax.decomposeOperation(rewriter);
    if (succeeded(parts))
      rewriter.replaceOp(softmax, *parts);
  });
  return success();
}

namespace {
struct PrepareFunctionsPass
    : impl::PrepareFunctionsPassBase<PrepareFunctionsPass> {
  void runOnOperation() override {
    for (func::FuncOp function : getEntryPoints(getOperation()))
      if (failed(prepare(function)))
        signalPassFailure();
  }
};
} // namespace

} // namespace mlir::flashmsa
