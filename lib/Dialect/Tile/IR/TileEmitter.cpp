//===- TileEmitter.cpp - Expressions on tiles -----------------------------===//

#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

RankedTensorType TileEmitter::getTileType(Shape shape, Type element) const {
  return RankedTensorType::get({shape.rows, shape.columns}, element, layout);
}

Expr TileEmitter::broadcast(Expr source, Shape shape) {
  Type type = getTileType(shape, getElementTypeOrSelf(source));
  return source.getType() == type ? source : make<BroadcastOp>(type, source);
}

void TileEmitter::unifyShapes(MutableArrayRef<Expr> operands) {
  if (llvm::none_of(operands,
                    [](Expr x) { return isa<TensorType>(x.getType()); }))
    return;
  Shape common{1, 1};
  for (Expr operand : operands) {
    Shape shape = getShape(operand.getType());
    common = {std::max(common.rows, shape.rows),
              std::max(common.columns, shape.columns)};
  }
  for (Expr &operand : operands)
    operand = broadcast(operand, common);
}

Expr TileEmitter::iota(Expr first, Shape shape) {
  return make<IotaOp>(getTileType(shape, getIndexType()), first);
}

Expr TileEmitter::load(Value buffer, const Address &address, Shape shape,
                       Type element) {
  return make<LoadOp>(
      getTileType(shape, element ? element : getElementTypeOrSelf(buffer)),
      buffer, toValues(address.indices), address.end, address.pages,
      address.list, /*transposed=*/false, address.step);
}

StoreOp TileEmitter::store(Expr value, Value buffer, const Address &address) {
  return StoreOp::create(*this, value, buffer, toValues(address.indices),
                         address.end,
                         /*staging=*/Value(), address.step);
}

Expr TileEmitter::dot(Factor lhs, Factor rhs, Expr accumulator) {
  Shape a = getShape(lhs.tile.getType()), b = getShape(rhs.tile.getType());
  Shape shape{lhs.isTransposed ? std::max(a.columns, lhs.paddedRows) : a.rows,
              rhs.isTransposed ? b.rows : b.columns};
  return make<DotOp>(getTileType(shape, getF32Type()), lhs.tile, rhs.tile,
                     accumulator, lhs.isTransposed, rhs.isTransposed);
}

Expr TileEmitter::reduce(Reduction kind, Expr source, int64_t columns) {
  Shape shape{getShape(source.getType()).rows, columns};
  return make<ReduceOp>(getTileType(shape, getF32Type()), kind, source);
}

Expr TileEmitter::any(Expr rows) { return make<AnyOp>(getI1Type(), rows); }

Expr TileEmitter::map(ArrayRef<Expr> inputs, Shape shape,
                      function_ref<Expr(ArrayRef<Expr>)> body) {
  // The element type is known once the body has been built.
  auto op = MapOp::create(*this, getTileType(shape, getI1Type()),
                          ValueRange(toValues(inputs)));
  auto elements = llvm::map_to_vector(
      inputs, [](Value input) { return getElementTypeOrSelf(input); });
  define(op.getBody(), elements, [&](ArrayRef<Expr> arguments) -> Exprs {
    Expr element = body(arguments);
    op.getResult().setType(getTileType(shape, element.getType()));
    return {element};
  });
  return (*this)(op);
}

void TileEmitter::define(Region &region, TypeRange arguments,
                         function_ref<Exprs(ArrayRef<Expr>)> body) {
  InsertionGuard guard(*this);
  Block *block = createBlock(&region, {}, arguments,
                             SmallVector<Location>(arguments.size(), getLoc()));
  YieldOp::create(*this, toValues(body(wrap(block->getArguments()))));
}

void TileEmitter::define(Region &region, unsigned count,
                         function_ref<Exprs(ArrayRef<Expr>)> body) {
  define(region, SmallVector<Type>(count, getIndexType()), body);
}
