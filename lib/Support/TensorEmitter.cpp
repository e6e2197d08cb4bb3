//===- TensorEmitter.cpp - Linalg ops in index notation -------------------===//

#include "flashmsa/Support/TensorEmitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

namespace mlir::flashmsa {

Value TensorEmitter::generic(StringRef loops, ArrayRef<Indexed> inputs,
                             Indexed output,
                             function_ref<Expr(ArrayRef<Expr>)> body) {
  auto getMap = [&](StringRef axes) {
    auto dims = llvm::map_to_vector(axes, [&](char axis) {
      return static_cast<unsigned>(loops.find(axis));
    });
    return AffineMap::getMultiDimMapWithTargets(loops.size(), dims,
                                                getContext());
  };
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Indexed &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(getMap(input.axes));
  }
  maps.push_back(getMap(output.axes));
  auto iterators = llvm::map_to_vector(loops, [&](char loop) {
    return output.axes.contains(loop) ? utils::IteratorType::parallel
                                      : utils::IteratorType::reduction;
  });
  auto build = [&](OpBuilder &builder, Location, ValueRange elements) {
    InsertionGuard guard(*this);
    setInsertionPointToEnd(builder.getInsertionBlock());
    linalg::YieldOp::create(*this, Value(body(wrap(elements))));
  };
  return linalg::GenericOp::create(*this, output.tensor.getType(), tensors,
                                   output.tensor, maps, iterators, build)
      .getResult(0);
}

Value TensorEmitter::map(ArrayRef<Value> inputs, Type type,
                         function_ref<Expr(ArrayRef<Expr>)> body) {
  Exprs sizes = sizesOf(inputs.front());
  std::string axes(sizes.size(), 0);
  std::iota(axes.begin(), axes.end(), 'a');
  auto indexed = llvm::map_to_vector(
      inputs, [&](Value input) { return Indexed{input, axes}; });
  return generic(axes, indexed, {emptyOfType(type, sizes), axes},
                 [&](ArrayRef<Expr> x) {
                   return body(x.drop_back()).to(x.back().getType());
                 });
}

Expr TensorEmitter::position(unsigned n) { return make<linalg::IndexOp>(n); }

Exprs TensorEmitter::positions(unsigned count) {
  return llvm::map_to_vector<4>(llvm::seq(count),
                                [&](unsigned n) { return position(n); });
}

Expr TensorEmitter::read(Value tensor, ArrayRef<Expr> indices) {
  return make<tensor::ExtractOp>(tensor, toValues(indices));
}

Exprs TensorEmitter::sizesOf(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return llvm::map_to_vector<4>(llvm::seq(type ? type.getRank() : 0),
                                [&](int64_t axis) { return dim(value, axis); });
}

Value TensorEmitter::empty(ArrayRef<Expr> sizes, Type element) {
  return tensor::EmptyOp::create(*this, getAsOpFoldResult(toValues(sizes)),
                                 element);
}

Value TensorEmitter::emptyOfType(Type type, ArrayRef<Expr> sizes) {
  SmallVector<Value> dynamic;
  for (auto [known, size] : llvm::zip(cast<ShapedType>(type).getShape(), sizes))
    if (ShapedType::isDynamic(known))
      dynamic.push_back(size);
  return tensor::EmptyOp::create(*this, type, dynamic);
}

Value TensorEmitter::filled(Value tensor, double value) {
  Value element = constant(getElementTypeOrSelf(tensor), value);
  return linalg::FillOp::create(*this, element, tensor).getResult(0);
}

Value TensorEmitter::filled(ArrayRef<Expr> sizes, double value) {
  return filled(empty(sizes, getF64Type()), value);
}

} // namespace mlir::flashmsa
