//===- Shapes.cpp - The sizes of results, from those of operands ----------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/ExternalModels.h"
#include "flashmsa/Support/Expr.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace mlir::flashmsa {

/// The operand that has the size of `result` along `axis`.
static Value getSizeSource(AttentionOp op, OpResult, int64_t axis) {
  return axis == kDim ? op.getValue() : op.getQuery();
}

static Value getSizeSource(AttentionBackwardOp op, OpResult result, int64_t) {
  SmallVector<Value> sources = {op.getQuery(), op.getKey(), op.getValue()};
  llvm::append_range(sources, op.getWrt());
  sources.push_back(cast<AttentionOpInterface>(*op).getClause(kSinks));
  return sources[result.getResultNumber()];
}

static Value getSizeSource(Operation *op, OpResult, int64_t) {
  return op->getOperand(0);
}

namespace {

template <typename Op>
struct ShapeModel
    : ReifyRankedShapedTypeOpInterface::ExternalModel<ShapeModel<Op>, Op> {
  static LogicalResult reifyResultShapes(Operation *op, OpBuilder &builder,
                                         ReifiedRankedShapedTypeDims &shapes) {
    Emitter e(op->getLoc(), builder);
    for (OpResult result : op->getResults()) {
      SmallVector<OpFoldResult> &sizes = shapes.emplace_back();
      for (auto [axis, size] :
           llvm::enumerate(cast<ShapedType>(result.getType()).getShape())) {
        auto n = static_cast<int64_t>(axis);
        if (ShapedType::isStatic(size))
          sizes.push_back(e.getIndexAttr(size));
        else
          sizes.push_back(
              Value(e.dim(getSizeSource(cast<Op>(op), result, n), n)));
      }
    }
    return success();
  }
};

} // namespace

void registerShapeModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FlashMSADialect *) {
    AttentionOp::attachInterface<ShapeModel<AttentionOp>>(*context);
    AttentionBackwardOp::attachInterface<ShapeModel<AttentionBackwardOp>>(
        *context);
    MergeOp::attachInterface<ShapeModel<MergeOp>>(*context);
    RoundOutputOp::attachInterface<ShapeModel<RoundOutputOp>>(*context);
    RestoreOutputOp::attachInterface<ShapeModel<RestoreOutputOp>>(*context);
  });
}

} // namespace mlir::flashmsa
