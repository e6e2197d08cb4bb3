//===- Softmax.cpp - The reference's matrix of weights --------------------===//

#include "Softmax.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::flashmsa::reference {

template <typename MathOp>
static Expr inF32(Expr x) {
  return toF64(x.getEmitter().make<MathOp>(toF32(x)));
}

Expr maximum(Expr a, Expr b) {
  return a.getEmitter().make<arith::MaximumFOp>(a, b);
}

Expr weigh(Expr logit, Expr top) {
  return select(eq(logit, kMasked), 0.0, inF32<math::ExpOp>(logit - top));
}

Expr logSumExp(Expr top, Expr total) { return top + inF32<math::LogOp>(total); }

Expr accumulate(Expr sum, Expr weight, Expr value) {
  return select(eq(weight, 0.0), sum, sum + weight * toF64(value));
}

Softmax::Softmax(AttentionOpInterface op)
    : TensorEmitter(op), q(pack(op.getQuery())), k(pack(op.getKey())),
      v(pack(op.getValue())), rowSizes(sizesOf(op.getQuery())) {
  Expr keyDim = rowSizes.pop_back_val();
  scale = op.getScale() ? toF64((*this)(op.getScale()))
                        : 1.0 / make<math::SqrtOp>(toF64(keyDim));
  group = max(rowSizes[kHeads] / max(dim(op.getKey(), kHeads), 1), 1);
  pairSizes = rowSizes;
  pairSizes.push_back(dim(op.getKey(), kLength));

  Value logits =
      generic("bhij", {}, {empty(pairSizes, getF64Type()), "bhij"},
              [&](ArrayRef<Expr>) { return getLogit(op, positions(4)); });
  tops = generic("bhij", {{logits, "bhij"}}, {filled(rowSizes, kMasked), "bhi"},
                 [](ArrayRef<Expr> x) { return maximum(x[0], x[1]); });
  weights = generic("bhij", {{tops, "bhi"}}, {logits, "bhij"},
                    [](ArrayRef<Expr> x) { return weigh(x[1], x[0]); });
  totals = generic("bhij", {{weights, "bhij"}}, {filled(rowSizes, 0), "bhi"},
                   [](ArrayRef<Expr> x) { return x[0] + x[1]; });
}

Expr Softmax::getLogit(AttentionOpInterface op, ArrayRef<Expr> pair) {
  auto score = [&]() -> Exprs {
    Expr s = scale * dot(q, k, pair);
    if (op.getScore().empty())
      return {s};
    Exprs arguments = {toF32(s)};
    llvm::append_range(arguments, pair);
    return {toF64(emitScore(*this, op, arguments))};
  };
  if (op.getMask().empty())
    return score()[0];
  return ifElse(inlineBlock(op.getMask().front(), pair)[0], score,
                [&] { return Exprs{constant(getF64Type(), kMasked)}; })[0];
}

Value Softmax::pack(Value data) {
  return generic("bhnd", {{data, "bhnd"}},
                 {empty(sizesOf(data), getF32Type()), "bhnd"},
                 [](ArrayRef<Expr> x) { return toF32(x[0]); });
}

Expr Softmax::dot(Value a, ArrayRef<Expr> rowOfA, Value b,
                  ArrayRef<Expr> rowOfB) {
  auto addProduct = [&](Expr d, ArrayRef<Expr> sum) -> Exprs {
    auto element = [&](Value data, ArrayRef<Expr> row) {
      return toF64(read(data, {row[kBatch], row[kHeads], row[kLength], d}));
    };
    return {make<arith::AddFOp>(sum[0], element(a, rowOfA) * element(b, rowOfB),
                                arith::FastMathFlags::reassoc)};
  };
  return forLoop(0, dim(a, kDim), 1, constant(getF64Type(), 0), addProduct)[0];
}

Expr Softmax::dot(Value likeQuery, Value likeKey, ArrayRef<Expr> pair) {
  return dot(likeQuery, pair.drop_back(), likeKey,
             {pair[kBatch], pair[kHeads] / group, pair.back()});
}

Value Softmax::sumOverKeys(Value pairs, Value data) {
  Exprs sizes = rowSizes;
  sizes.push_back(dim(data, kDim));
  return generic(
      "bhijd", {{pairs, "bhij"}}, {filled(sizes, 0), "bhid"},
      [&](ArrayRef<Expr> x) {
        Expr b = position(0), h = position(1), j = position(3), d = position(4);
        return accumulate(x[1], x[0], read(data, {b, h / group, j, d}));
      });
}

} // namespace mlir::flashmsa::reference
