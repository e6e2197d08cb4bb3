//===- Softmax.cpp - The reference's matrix of weights --------------------===//

#include "Softmax.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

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
    : TensorEmitter(op), attention(op), sequences(*this, op),
      queryPlaces(*this, sequences.count, sequences.queries),
      keyPlaces(*this, sequences.count, sequences.keys),
      q(load(op.getQuery(), kQueryScale)), k(load(op.getKey(), kKeyScale)),
      v(load(op.getValue(), kValueScale)), rowSizes(sizesOf(op.getQuery())) {
  Expr keyDim = rowSizes.pop_back_val();
  scale = op.getScale() ? toF64((*this)(op.getScale()))
                        : 1.0 / make<math::SqrtOp>(toF64(keyDim));
  group = max(rowSizes[kHeads] / max(dim(op.getKey(), kHeads), 1), 1);
  pairSizes = rowSizes;
  // Packed queries may have rows even if there is no sequence of keys to read.
  Expr keys = dim(k, kLength);
  pairSizes.push_back(
      queryPlaces.isPacked() ? select(dim(k, kBatch) > 0, keys, 0) : keys);

  Value logits =
      generic("bhij", {}, {empty(pairSizes, getF64Type()), "bhij"},
              [&](ArrayRef<Expr>) { return getLogit(positions(4)); });
  Value sinks = generic("bhi", {}, {empty(rowSizes, getF64Type()), "bhi"},
                        [&](ArrayRef<Expr>) { return getSink(positions(3)); });
  tops = generic("bhij", {{logits, "bhij"}}, {sinks, "bhi"},
                 [](ArrayRef<Expr> x) { return maximum(x[0], x[1]); });
  weights = generic("bhij", {{tops, "bhi"}}, {logits, "bhij"},
                    [](ArrayRef<Expr> x) { return weigh(x[1], x[0]); });
  totals = map(tops, tops.getType(), [&](ArrayRef<Expr> x) {
    return weigh(getSink(positions(3)), x[0]);
  });
  totals = generic("bhij", {{weights, "bhij"}}, {totals, "bhi"},
                   [](ArrayRef<Expr> x) { return x[0] + x[1]; });
}

Expr Softmax::getKeyBatch(Expr b, Expr i) {
  return keyPlaces.isPacked() ? index(0) : queryPlaces(b, i).sequence;
}

Exprs Softmax::getPosition(ArrayRef<Expr> pair) {
  Place query = queryPlaces(pair[kBatch], pair[kLength]);
  return {query.sequence, pair[kHeads], query.row,
          keyPlaces(query.sequence, pair.back()).row};
}

Expr Softmax::getSink(ArrayRef<Expr> row) {
  Value sinks = attention.getClause(kSinks);
  if (!sinks)
    return constant(getF64Type(), kMasked);
  return select(queryPlaces(row[kBatch], row[kLength]).isUsed,
                toF64(read(sinks, row[kHeads])), kMasked);
}

Expr Softmax::getLogit(ArrayRef<Expr> pair) {
  auto onlyIf = [&](Expr condition, function_ref<Expr()> logit) {
    if (matchPattern(condition, m_One()))
      return logit();
    return ifElse(
        condition, [&] { return Exprs{logit()}; },
        [&] { return Exprs{constant(getF64Type(), kMasked)}; })[0];
  };
  Place query = queryPlaces(pair[kBatch], pair[kLength]);
  Place key = keyPlaces(query.sequence, pair.back());
  Exprs position = getPosition(pair);
  auto score = [&] {
    Expr s = scale * dot(q, k, pair);
    if (attention.getScore().empty())
      return s;
    Exprs arguments = {toF32(s)};
    llvm::append_range(arguments, position);
    return toF64(emitScore(*this, attention, arguments));
  };
  Region &mask = attention.getMask();
  return onlyIf(
      query.isUsed & key.isUsed & eq(query.sequence, key.sequence), [&] {
        return onlyIf(mask.empty() ? i1(true)
                                   : inlineBlock(mask.front(), position)[0],
                      score);
      });
}

Value Softmax::applyWeight(Value pairs) {
  Region *weight = attention.getWeight();
  if (!weight)
    return pairs;
  return map(pairs, pairs.getType(), [&](ArrayRef<Expr> x) {
    Exprs position = getPosition(positions(4));
    auto weighted = [&]() -> Exprs {
      Expr factor = toF64(inlineBlock(weight->front(), position)[0]);
      return {select(eq(factor, 0), 0, x[0] * factor)};
    };
    return ifElse(ne(x[0], 0), weighted, [&] { return Exprs(x); })[0];
  });
}

Value Softmax::load(Value data, Clause scaleClause) {
  bool isQuery = scaleClause == kQueryScale;
  Value pages = isQuery ? nullptr : sequences.keys.pages;
  Value scales = attention.getClause(scaleClause);
  if (!pages && !scales)
    return pack(data);

  Exprs stored = sizesOf(data), sizes = stored;
  if (pages) {
    sizes[kBatch] = sequences.count;
    sizes[kLength] = sequences.keys.capacity;
  }
  return generic(
      "bhnd", {}, {empty(sizes, getF32Type()), "bhnd"}, [&](ArrayRef<Expr>) {
        Exprs at = positions(4);
        Place place =
            (isQuery ? queryPlaces : keyPlaces)(at[kBatch], at[kLength]);
        auto element = [&]() -> Exprs {
          if (pages) {
            Expr page =
                read(pages, {at[kBatch], at[kLength] / stored[kLength]});
            at[kBatch] = clamp(page.to(getIndexType()), 0, stored[kBatch] - 1);
            at[kLength] = at[kLength] % stored[kLength];
          }
          Expr x = toF32(read(data, at));
          if (!scales)
            return {x};
          return {x * read(scales, {min(place.sequence, dim(scales, 0) - 1),
                                    min(at[kHeads], dim(scales, 1) - 1)})};
        };
        return ifElse(place.isUsed, element, [&] { return Exprs{f32(0)}; })[0];
      });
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
             {getKeyBatch(pair[kBatch], pair[kLength]), pair[kHeads] / group,
              pair.back()});
}

Value Softmax::sumOverKeys(Value pairs, Value data) {
  Exprs sizes = rowSizes;
  sizes.push_back(dim(data, kDim));
  return generic("bhijd", {{pairs, "bhij"}}, {filled(sizes, 0), "bhid"},
                 [&](ArrayRef<Expr> x) {
                   Expr b = getKeyBatch(position(0), position(2));
                   Expr h = position(1), j = position(3), d = position(4);
                   return accumulate(x[1], x[0],
                                     read(data, {b, h / group, j, d}));
                 });
}

} // namespace mlir::flashmsa::reference
