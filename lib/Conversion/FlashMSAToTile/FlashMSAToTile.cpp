//===- FlashMSAToTile.cpp - The --flashmsa-tile pass ----------------------===//

#include "Backward.h"
#include "Buffers.h"
#include "Forward.h"
#include "Merge.h"
#include "Output.h"

#include "flashmsa/Conversion/FlashMSAToTile/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::flashmsa {
#define GEN_PASS_DEF_FLASHMSATILE
#include "flashmsa/Conversion/FlashMSAToTile/Passes.h.inc"
} // namespace mlir::flashmsa

using namespace mlir;
using namespace mlir::flashmsa;

/// The dim that `a` and `b` share, which is dynamic only if both leave it so.
static int64_t getDim(Value a, Value b) {
  int64_t dim = cast<ShapedType>(a.getType()).getDimSize(kDim);
  return ShapedType::isStatic(dim)
             ? dim
             : cast<ShapedType>(b.getType()).getDimSize(kDim);
}

/// Lowers `size` to the attribute `name` of `op`, if that is one of `allowed`.
static void limit(int64_t &size, Operation *op, StringRef name,
                  ArrayRef<int64_t> allowed) {
  if (auto most = op->getAttrOfType<IntegerAttr>(name))
    for (int64_t known : allowed)
      if (most.getValue() == static_cast<uint64_t>(known))
        size = std::min(size, known);
}

/// Replaces `op`, and a `flashmsa.round` that it stands in for, by `buffers`.
static void replaceOp(Emitter &e, Operation *op, ArrayRef<Value> buffers) {
  if (RoundOutputOp round = getFusedRound(op->getResult(0))) {
    replace(e, round.getResults(), buffers);
    round.erase();
    replace(e, op->getResults().drop_front(), buffers.drop_front(2));
  } else {
    replace(e, op->getResults(), buffers);
  }
  op->erase();
}

namespace {

struct TilePass : flashmsa::impl::FlashMSATileBase<TilePass> {
  using Base::Base;

  tile::ShapeChooser chooseShape = [](const tile::Footprint &) {
    return tile::ShapeChoice{{128, 128}};
  };

  LogicalResult convert(AttentionOpInterface op) {
    auto backward = dyn_cast<AttentionBackwardOp>(*op);
    HeadDims dims{getDim(op.getQuery(), op.getKey()),
                  getDim(op.getValue(), op.getOutput())};
    if (ShapedType::isDynamicShape({dims.key, dims.value}))
      return op.emitOpError("has a dynamic head dim, which cannot be tiled; "
                            "give the last axis of each operand its size");
    // 2^slack must stay finite in f16.
    if (slack > 15 || rows % 16 != 0 || columns % 8 != 0)
      return op.emitOpError(
          "cannot be tiled with these options; use a slack of at "
          "most 15, and multiples of 16 rows and 8 columns");
    if (failed(bufferizeTables(op)) ||
        (backward && failed(verifyDifferentiable(backward))))
      return failure();

    auto choose = [&](const tile::Footprint &footprint) {
      tile::ShapeChoice choice = chooseShape(footprint);
      limit(choice.shape.rows, op, kTileHeightAttrName, {64, 128});
      limit(choice.shape.columns, op, kTileWidthAttrName, {32, 64, 128});
      if (rows)
        choice.shape.rows = rows;
      if (columns)
        choice.shape.columns = columns;
      return choice;
    };
    if (!arrange)
      op->removeAttr(kArrangementAttrName);
    tile::TileEmitter e(op);
    Problem problem(e, op, dims);
    problem.maySplit = split;
    problem.listTiles = listTiles;
    problem.hasFnuzDots = fnuzDots;
    SmallVector<Value> buffers =
        backward ? emitBackward(backward, problem, choose)
                 : emitForward(cast<AttentionOp>(*op), problem, choose, slack);
    replaceOp(e, op, buffers);
    return success();
  }

  void runOnOperation() override {
    if (failed(verifyHasNoShards(getOperation())))
      return signalPassFailure();
    lowerUnfusedRounding(getOperation());
    // A walk could not go on from an op that erases the next.
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa<AttentionOpInterface, MergeOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      if (auto merge = dyn_cast<MergeOp>(op)) {
        Emitter e(op);
        replaceOp(e, op, emitMerge(e, merge));
      } else if (failed(convert(cast<AttentionOpInterface>(op)))) {
        return signalPassFailure();
      }
    }
    getOperation()->walk([](RestoreOutputOp op) { op.erase(); });
  }
};

} // namespace

std::unique_ptr<Pass>
flashmsa::createFlashMSATile(const FlashMSATileOptions &options,
                             tile::ShapeChooser chooseShape) {
  auto pass = std::make_unique<TilePass>(options);
  pass->chooseShape = std::move(chooseShape);
  return pass;
}
