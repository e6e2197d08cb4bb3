//===- LowerToLoops.cpp - Linalg ops and copies as loops ------------------===//

#include "Loops.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_LOWERTOLOOPSPASS
#include "flashmsa/Host/Passes.h.inc"

scf::ParallelOp wrapInParallel(Operation *op) {
  Emitter e(op);
  Value zero = e.index(0), one = e.index(1);
  auto loop = scf::ParallelOp::create(e, zero, one, one);
  op->moveBefore(loop.getBody()->getTerminator());
  return loop;
}

/// Reorders the loops of `op` so that the parallel ones come first.
static FailureOr<linalg::LinalgOp> sinkReductions(RewriterBase &rewriter,
                                                  linalg::LinalgOp op) {
  SmallVector<unsigned> order;
  op.getParallelDims(order);
  op.getReductionDims(order);
  if (llvm::is_sorted(order))
    return op;
  FailureOr<linalg::GenericOp> generic =
      dyn_cast<linalg::GenericOp>(op.getOperation());
  if (!*generic)
    generic = linalg::generalizeNamedOp(rewriter, op);
  if (failed(generic) ||
      failed(linalg::interchangeGenericOp(rewriter, *generic, order)))
    return failure();
  return cast<linalg::LinalgOp>(generic->getOperation());
}

static LogicalResult lower(linalg::LinalgOp op, bool parallel) {
  if (!op.hasPureBufferSemantics())
    return op->emitOpError("works on tensors; bufferize it first");
  Location loc = op.getLoc();
  if (parallel && op.getNumParallelLoops() == 0)
    wrapInParallel(op);

  IRRewriter rewriter(op);
  FailureOr<linalg::LinalgOp> ordered =
      parallel ? sinkReductions(rewriter, op) : op;
  if (succeeded(ordered)) {
    rewriter.setInsertionPoint(*ordered);
    if (succeeded(parallel ? linalg::linalgOpToParallelLoops(rewriter, *ordered)
                           : linalg::linalgOpToLoops(rewriter, *ordered))) {
      rewriter.eraseOp(*ordered);
      return success();
    }
  }
  return emitError(loc, "cannot write this op as loops");
}

LogicalResult lowerToLoops(Operation *root, bool parallel) {
  root->walk([](memref::CopyOp copy) {
    if (!llvm::all_of(copy->getOperandTypes(), llvm::IsaPred<MemRefType>))
      return;
    OpBuilder b(copy);
    linalg::makeMemRefCopyOp(b, copy.getLoc(), copy.getSource(),
                             copy.getTarget());
    copy.erase();
  });
  WalkResult walked = root->walk(
      [&](linalg::LinalgOp op) { return WalkResult(lower(op, parallel)); });
  return failure(walked.wasInterrupted());
}

namespace {
struct LowerToLoopsPass : impl::LowerToLoopsPassBase<LowerToLoopsPass> {
  void runOnOperation() override {
    if (failed(lowerToLoops(getOperation(), /*parallel=*/false)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::flashmsa
