//===- FlashMSAToTile.cpp - The --flashmsa-tile pass ----------------------===//

#include "Buffers.h"
#include "Forward.h"

#include "flashmsa/Conversion/FlashMSAToTile/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa {
#define GEN_PASS_DEF_FLASHMSATILE
#include "flashmsa/Conversion/FlashMSAToTile/Passes.h.inc"
} // namespace mlir::flashmsa

using namespace mlir;
using namespace mlir::flashmsa;

/// The dim that `a` and `b` share, which is dynamic only if both leave it so.
static int64_t getDim(TypedValue<RankedTensorType> a,
                      TypedValue<RankedTensorType> b) {
  return (a.getType().isDynamicDim(kDim) ? b : a).getType().getDimSize(kDim);
}

namespace {

struct TilePass : flashmsa::impl::FlashMSATileBase<TilePass> {
  using Base::Base;

  tile::ShapeChooser chooseShape = [](const tile::Footprint &) {
    return tile::Shape{128, 128};
  };

  LogicalResult convert(AttentionOp op) {
    HeadDims dims{getDim(op.getQuery(), op.getKey()),
                  getDim(op.getValue(), op.getOutput())};
    if (ShapedType::isDynamicShape({dims.key, dims.value}))
      return op.emitOpError("has a dynamic head dim, which cannot be tiled; "
                            "give the last axis of each operand its size");
    // 2^slack must stay finite in f16.
    if (slack > 15 || columns % 8 != 0)
      return op.emitOpError("cannot be tiled with these options; use a slack "
                            "of at most 15 and a multiple of 8 columns");
    if (failed(bufferizeTables(op)))
      return failure();

    tile::Shape shape = chooseShape(getForwardFootprint(op, dims));
    if (rows)
      shape.rows = rows;
    if (columns)
      shape.columns = columns;
    emitForward(op, dims, shape, slack);
    return success();
  }

  void runOnOperation() override {
    auto visit = [&](AttentionOpInterface op) -> WalkResult {
      if (auto forward = dyn_cast<AttentionOp>(*op))
        return convert(forward);
      return op.emitOpError("has no tiled kernel; use f32 or the CPU");
    };
    if (getOperation()->walk(visit).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass>
flashmsa::createFlashMSATile(const FlashMSATileOptions &options,
                             tile::ShapeChooser chooseShape) {
  auto pass = std::make_unique<TilePass>(options);
  pass->chooseShape = chooseShape;
  return pass;
}
