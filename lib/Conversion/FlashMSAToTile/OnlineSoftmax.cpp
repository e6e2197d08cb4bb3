//===- OnlineSoftmax.cpp - A softmax taken one tile at a time -------------===//

#include "OnlineSoftmax.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace mlir::flashmsa;
using tile::Reduction;

constexpr double kNone = -std::numeric_limits<double>::infinity();
/// A row's total is kept in this many parts, and only joined at the end.
constexpr int64_t kPartialTotals = 8;

static Expr exp2(Expr x) { return x.getEmitter().make<math::Exp2Op>(x); }
static Expr log(Expr x) { return x.getEmitter().make<math::LogOp>(x); }

static Expr reciprocal(Expr x) {
  Expr quotient = 1 / x;
  quotient.getDefiningOp<arith::DivFOp>().setFastmath(
      arith::FastMathFlags::afn);
  return quotient;
}

/// A product that folds where `x` is known to be zero, as in the first step.
static Expr rescale(Expr x, Expr factor) {
  Expr product = x * factor;
  product.getDefiningOp<arith::MulFOp>().setFastmath(
      arith::FastMathFlags::nnan | arith::FastMathFlags::nsz);
  return product;
}

/// A row with no score yet measures from 0, which avoids ∞ − ∞.
static Expr getOrigin(Expr peak) { return select(eq(peak, kNone), 0, peak); }

OnlineSoftmax::OnlineSoftmax(tile::TileEmitter &e, Expr unit, unsigned slack)
    : e(e), doublings(unit * std::numbers::log2e), unit(unit), slack(slack) {}

OnlineSoftmax::State OnlineSoftmax::start(tile::Shape output, Expr sink) {
  Expr peak = e.f32(kNone), share = e.f32(0);
  if (sink) {
    peak = sink / unit;
    share = select(eq(sink, kNone), share, 1.0 / kPartialTotals);
  }
  return {e.broadcast(peak, {output.rows, 1}),
          e.broadcast(share, {output.rows, kPartialTotals}),
          e.broadcast(e.f32(0), output)};
}

OnlineSoftmax::State OnlineSoftmax::update(State state, Expr scores,
                                           function_ref<Expr(Expr)> prepare,
                                           function_ref<Expr()> loadValues) {
  Expr greatest = e.reduce(Reduction::Max, scores);
  Expr moved = (greatest - state.peak) * doublings > slack;
  Expr peak = select(moved, greatest, state.peak);
  Expr origin = getOrigin(peak);

  Expr weights = weigh(scores, origin);
  Expr decay = exp2((state.peak - origin) * doublings);
  Expr total = fma(state.total, decay,
                   e.reduce(Reduction::Sum, weights, kPartialTotals));

  weights = prepare(weights);
  Expr output = e.ifElse(
      e.any(moved), [&] { return Exprs{rescale(state.output, decay)}; },
      [&] { return Exprs{state.output}; })[0];
  return {peak, total, e.dot(weights, loadValues(), output)};
}

/// Gives 2^((scores − origin) · doublings). One fused multiply-add does it,
/// unless the origin is so large that rounding its product would show.
Expr OnlineSoftmax::weigh(Expr scores, Expr origin) {
  constexpr double kLarge = 1024;
  Expr offset = -origin * doublings;
  Exprs x = e.ifElse(
      e.any(abs(offset) > kLarge),
      [&] {
        return Exprs{scores - origin,
                     e.broadcast(e.f32(0), tile::getShape(offset.getType()))};
      },
      [&] { return Exprs{scores, offset}; });
  return exp2(fma(x[0], doublings, x[1]));
}

static Expr getInverse(Expr total) {
  return select(eq(total, 0), 0, reciprocal(total));
}

OnlineSoftmax::Mean OnlineSoftmax::finish(State state) {
  Expr total = e.reduce(Reduction::Sum, state.total);
  return {state.output * getInverse(total), state.peak * unit, total};
}

OnlineSoftmax::Mean OnlineSoftmax::Mean::ofNothing(Emitter &e) {
  return {e.f32(0), e.f32(kNone), e.f32(0)};
}

Expr OnlineSoftmax::Mean::getLse() const { return top + log(total); }

OnlineSoftmax::Mean OnlineSoftmax::join(Mean a, Mean b) {
  Expr top = max(a.top, b.top);
  auto weigh = [&](Mean x) {
    return exp2((x.top - getOrigin(top)) * std::numbers::log2e) * x.total;
  };
  Expr first = weigh(a), second = weigh(b), total = first + second;
  Expr inverse = getInverse(total);
  return {a.output * (first * inverse) + b.output * (second * inverse), top,
          total};
}
