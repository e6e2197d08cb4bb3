//===- Scores.cpp - Scale, score region and mask, on a tile ---------------===//

#include "Scores.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

/// The hardware's approximations are as good as the 16-bit weights to come.
static Expr approximate(Expr map) {
  map.getDefiningOp()->walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op).Case<math::TanhOp, arith::DivFOp>(
        [](auto rough) { rough.setFastmath(arith::FastMathFlags::afn); });
  });
  return map;
}

Scores::Scores(const Problem &problem)
    : e(problem.e), p(problem),
      unit(p.score.empty() ? select(p.scale > 0, p.scale, 1) : e.f32(1)) {}

Expr Scores::apply(Expr products, const Pairs &pairs) {
  Expr scores;
  if (p.score.empty()) {
    scores = e.ifElse(
        p.scale > 0, [&] { return Exprs{products}; },
        [&] { return Exprs{products * p.scale}; })[0];
  } else {
    Exprs inputs = {products, pairs.getQueries(e), pairs.getKeys(e)};
    scores = approximate(e.map(inputs, pairs.shape, [&](ArrayRef<Expr> x) {
      return emitScore(e, p.op,
                       {x[0] * p.scale, pairs.batch, pairs.head, x[1], x[2]});
    }));
  }
  return e.make<tile::MaskedOp>(scores, e.f32(-INFINITY));
}

Expr Scores::differentiate(AttentionBackwardOp op, Expr products, Expr weights,
                           Expr gradient, const Pairs &pairs,
                           GradientSink sink) {
  if (p.score.empty())
    return gradient;
  Exprs inputs = {products, pairs.getQueries(e), pairs.getKeys(e), weights,
                  gradient};
  return approximate(e.map(inputs, pairs.shape, [&](ArrayRef<Expr> x) {
    // The region may give NaN for a masked pair, or for padding.
    Expr counts = ne(x[3], 0) & (x[2] < p.keys);
    auto accumulate = [&](unsigned n, ArrayRef<Expr> indices, Expr amount) {
      sink(n, indices, select(counts, amount, 0));
    };
    Exprs arguments = {x[0] * p.scale, pairs.batch, pairs.head, x[1], x[2]};
    return select(counts, emitScoreGradient(e, op, arguments, x[4], accumulate),
                  0);
  }));
}
