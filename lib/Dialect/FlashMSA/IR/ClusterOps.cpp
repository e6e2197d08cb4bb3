//===- ClusterOps.cpp - Ops that several ranks run together ---------------===//
//
// The numbers in comments are those of the constraints in ClusterOps.td.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

using namespace mlir;
using namespace mlir::flashmsa;

static int64_t getLength(Value vector) {
  return cast<ShapedType>(vector.getType()).getDimSize(0);
}

template <typename Op>
static LogicalResult verifySelection(Op op) {
  // (1)
  if (bool(op.getThreshold()) + bool(op.getTopK()) + bool(op.getMask()) > 1)
    return op.emitOpError("takes at most one of threshold, top_k and mask");
  int64_t length = getLength(op.getInput());
  if (ShapedType::isDynamic(length))
    return success();

  // (2), (3)
  int64_t entries = llvm::divideCeilSigned(length, op.getBlockAttr().getInt());
  if (entries > kMaxExtent)
    return op.emitOpError() << "has " << entries << " entries; the limit is "
                            << kMaxExtent << ", so use a larger block";
  if (op.getMask() &&
      failed(verifyCompatibleDims({getLength(op.getMask()), entries})))
    return op.emitOpError() << "has " << entries << " entries, but a mask of "
                            << getLength(op.getMask());
  return success();
}

/// Whether `whole` can be `part` times a number of ranks.
static bool canBeMultiple(int64_t whole, int64_t part) {
  return ShapedType::isDynamicShape({whole, part}) || whole == part ||
         (part != 0 && whole != 0 && whole % part == 0);
}

LogicalResult SparseAllReduceOp::verify() {
  // (4)
  if (failed(verifyCompatibleShape(getInput().getType(), getType(0))))
    return emitOpError("needs an output of the input's length");
  return verifySelection(*this);
}

LogicalResult SparseReduceScatterOp::verify() {
  // (4)
  int64_t part = getLength(getOutput());
  if (!canBeMultiple(getLength(getInput()), part))
    return emitOpError("needs an output whose length divides the input's");
  if (!canBeMultiple(part, getBlockAttr().getInt()) && part != 0)
    return emitOpError("needs an output of whole blocks");
  return verifySelection(*this);
}

LogicalResult SparseAllGatherOp::verify() {
  // (4)
  if (!canBeMultiple(getLength(getOutput()), getLength(getInput())))
    return emitOpError("needs an output whose length is a multiple of the "
                       "input's");
  return verifySelection(*this);
}

LogicalResult ShardedOp::verifyRegions() {
  // (1)
  auto yield = dyn_cast<ShardedYieldOp>(getBody().front().back());
  if (!yield || yield.getValues().getTypes() != getResultTypes())
    return emitOpError("must end with a 'flashmsa.sharded_yield' of its "
                       "results' types");
  // (2)
  if ((*this)->getParentOfType<ShardedOp>())
    return emitOpError("cannot be within another 'flashmsa.sharded'");
  return success();
}

LogicalResult mlir::flashmsa::verifyHasNoShards(Operation *root) {
  WalkResult walked = root->walk([](AttentionOpInterface op) -> WalkResult {
    if (!op->getParentOfType<ShardedOp>())
      return success();
    return op.emitOpError("is on shards; run --flashmsa-shard-attention first");
  });
  return failure(walked.wasInterrupted());
}
