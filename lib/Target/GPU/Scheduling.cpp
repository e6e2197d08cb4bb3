//===- Scheduling.cpp - A kernel's footprint and layout -------------------===//

#include "flashmsa/Target/GPU/Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::Footprint;
using tile::Shape;

Footprint flashmsa::measureFootprint(tile::KernelOp kernel,
                                     tile::StreamOp stream) {
  Footprint footprint;
  kernel.walk([&](tile::LoadOp load) {
    if (Shape shape = tile::getShape(load.getType()); shape.rows > 1)
      (stream->isAncestor(load) ? footprint.streamed : footprint.held)
          .push_back(shape.columns);
  });
  kernel.walk([&](tile::GatherOp) {
    footprint.isShort = stream.getHeight() == kShortRows;
  });
  stream.walk([&](tile::LoadOp load) {
    if (load.getType().getDimSize(0) == 1) {
      footprint.streamsRows = true;
      return;
    }
    footprint.storedBytes =
        load.getBuffer().getType().getElementTypeBitWidth() / 8;
    footprint.operandBytes = load.getType().getElementTypeBitWidth() / 8;
    footprint.operand = load.getType().getElementType();
  });
  footprint.products = 0;
  stream.walk([&](tile::DotOp dot) {
    if (dot.getAccumulator())
      footprint.accumulated += dot.getType().getDimSize(1);
    else if (dot.getLhsTransposed())
      ++footprint.transposes;
    else
      ++footprint.products;
  });
  stream.walk([&](tile::MapOp map) {
    footprint.runsScalarCode |= map.getType().getDimSize(1) > 1;
  });
  return footprint;
}

void flashmsa::assignLayout(tile::KernelOp kernel, tile::LayoutAttr layout) {
  auto assign = [&](Value value) {
    // A tile that is loaded for shared memory alone never enters registers.
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    if (tensor && !(value.getDefiningOp<tile::LoadOp>() &&
                    llvm::all_of(value.getUses(), tile::isSharedOperand)))
      value.setType(tensor.cloneWithEncoding(layout));
  };
  kernel.walk([&](Block *block) {
    llvm::for_each(block->getArguments(), assign);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), assign);
  });
  kernel.walk([](arith::ConstantOp constant) {
    if (auto elements = dyn_cast<DenseElementsAttr>(constant.getValue()))
      constant.setValueAttr(
          elements.reshape(cast<ShapedType>(constant.getType())));
  });
}
