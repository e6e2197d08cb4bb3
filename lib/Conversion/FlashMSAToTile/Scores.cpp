//===- Scores.cpp - Scale and the score region, on a tile -----------------===//

#include "Scores.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

Scores::Scores(tile::TileEmitter &e, AttentionOp op, int64_t dim)
    : e(e), region(op.getScore()),
      scale(op.getScale() ? e(op.getScale()) : e.f32(1 / std::sqrt(dim))),
      unit(region.empty() ? select(scale > 0, scale, 1) : e.f32(1)) {}

Expr Scores::apply(Expr products, Expr batch, Expr head, Expr firstQuery,
                   Expr firstKey) {
  if (region.empty())
    return e.ifElse(
        scale > 0, [&] { return Exprs{products}; },
        [&] { return Exprs{products * scale}; })[0];

  tile::Shape shape = tile::getShape(products.getType());
  Exprs inputs = {products, e.iota(firstQuery, {shape.rows, 1}),
                  e.iota(firstKey, {1, shape.columns})};
  Expr scores = e.map(inputs, shape, [&](ArrayRef<Expr> x) {
    return e.inlineBlock(region.front(),
                         {x[0] * scale, batch, head, x[1], x[2]})[0];
  });
  // The hardware's approximations are as good as the 16-bit weights to come.
  scores.getDefiningOp()->walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op).Case<math::TanhOp, arith::DivFOp>(
        [](auto rough) { rough.setFastmath(arith::FastMathFlags::afn); });
  });
  return scores;
}
