//===- PrepareFunctions.cpp - Inlined functions, ready to bufferize -------===//

#include "EntryPoints.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Host/Updates.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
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

/// Whether `tensor` is `old`, with any slices inserted, in loops too.
static bool isUpdateOf(Value tensor, Value old) {
  if (auto insert = tensor.getDefiningOp<tensor::InsertSliceOp>())
    return isUpdateOf(insert.getDest(), old);
  if (auto loop = tensor.getDefiningOp<scf::ForOp>())
    return isUpdateOf(
        loop.getInitArgs()[cast<OpResult>(tensor).getResultNumber()], old);
  return tensor == old;
}

/// Copies each new tensor that `loop` carries on over the old one. Iterations
/// share their temporaries, so the next could not read it where it was made.
static void carryInPlace(scf::ForOp loop) {
  Operation *yield = loop.getBody()->getTerminator();
  Emitter e(yield);
  for (auto [next, old] :
       llvm::zip(yield->getOpOperands(), loop.getRegionIterArgs())) {
    auto type = dyn_cast<RankedTensorType>(old.getType());
    if (!type || isUpdateOf(next.get(), old))
      continue;
    for (int64_t axis : llvm::seq(type.getRank()))
      require(eq(e.dim(next.get(), axis), e.dim(old, axis)),
              "scf.for: a tensor that the loop carries changes its shape");
    next.set(
        bufferization::MaterializeInDestinationOp::create(e, next.get(), old)
            .getResult());
  }
}

static bool isOurs(Operation *op) {
  return op->getName().getDialectNamespace() == "flashmsa";
}

/// Bufferization leaves our ops on views of buffers, some of them in regions.
/// Nothing writes through those views, so they cannot conflict.
static void acceptView(Operation *op) {
  auto view = dyn_cast<bufferization::ToTensorOp>(op);
  if (view && !view.getWritable() && llvm::any_of(op->getUsers(), isOurs))
    view.setRestrict(true);
  if (!view && !isa<bufferization::ToBufferOp>(op))
    return;
  Region *source = op->getOperand(0).getParentRegion();
  for (Operation *owner = op->getParentOp();
       source->findAncestorOpInRegion(*owner); owner = owner->getParentOp())
    if (isOurs(owner) && owner->getName().stripDialect() != "sharded")
      op->moveBefore(owner);
}

/// Our ops launch kernels and share a workspace, so the points take turns.
static void runInTurn(scf::ForallOp loop) {
  if (!loop.walk([](Operation *op) { return WalkResult(failure(isOurs(op))); })
           .wasInterrupted())
    return;
  Emitter e(loop);
  auto emitBody = [&](OpBuilder &b, Location, ValueRange point,
                      ValueRange carried) {
    IRMapping mapping;
    mapping.map(loop.getInductionVars(), point);
    mapping.map(loop.getRegionOutArgs(), carried);
    for (Operation &op : loop.getBody()->without_terminator())
      b.clone(op, mapping);
    for (Operation &op : loop.getTerminator().getYieldingOps()) {
      auto insert = cast<tensor::ParallelInsertSliceOp>(op);
      auto lookUp = [&](ValueRange values) {
        return toValues(e.wrap(values, mapping));
      };
      mapping.map(insert.getDest(),
                  tensor::InsertSliceOp::create(
                      b, op.getLoc(),
                      mapping.lookupOrDefault(insert.getSource()),
                      mapping.lookup(insert.getDest()),
                      lookUp(insert.getOffsets()), lookUp(insert.getSizes()),
                      lookUp(insert.getStrides()), insert.getStaticOffsets(),
                      insert.getStaticSizes(), insert.getStaticStrides())
                      .getResult());
    }
    return scf::ValueVector(toValues(e.wrap(loop.getRegionOutArgs(), mapping)));
  };
  loop.replaceAllUsesWith(
      scf::buildLoopNest(e, e.getLoc(), loop.getLowerBound(e),
                         loop.getUpperBound(e), loop.getStep(e),
                         loop.getOutputs(), emitBody)
          .results);
  loop.erase();
}

static LogicalResult prepare(func::FuncOp function) {
  if (failed(verifyEntryPoint(function)) || failed(verifyUpdates(function)))
    return failure();
  WalkResult walked = function.walk([](CallOpInterface call) -> WalkResult {
    // The passes for clusters may have run already.
    if (auto direct = dyn_cast<func::CallOp>(*call);
        direct && direct.getCallee().starts_with(kRuntimePrefix))
      return success();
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
          rewriter.getBoolAttr(bool(function.getArgAttr(n, kUpdatedByAttr))));

  function.walk(expandClamp);
  function.walk(acceptView);
  function.walk(runInTurn);
  SetVector<scf::ForOp> loops;
  function.walk([&](Operation *op) {
    if (isOurs(op))
      while (auto loop = op->getParentOfType<scf::ForOp>())
        loops.insert(cast<scf::ForOp>(op = loop));
  });
  llvm::for_each(loops, carryInPlace);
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
