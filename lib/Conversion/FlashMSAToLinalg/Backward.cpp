//===- Backward.cpp - The reference's backward pass -----------------------===//
//
// The op's output and log-sum-exp have been rounded, and for huge logits the
// second has lost the number of keys altogether. So the softmax is computed
// again, and those operands serve only the rows where they include other keys.
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "Softmax.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flashmsa::reference {

/// The share of a row's softmax that falls to the op's keys, whose log-sum-exp
/// is `own`. It is exactly 1 if rounding explains the difference from `given`.
static Expr getShare(Expr own, Expr given) {
  Expr isWhole = abs(own - given) <= 0x1p-21 * max(abs(own), 1);
  return select(eq(given, kMasked), 0, select(isWhole, 1, weigh(own, given)));
}

namespace {

class Backward : public Softmax {
public:
  explicit Backward(AttentionBackwardOp op)
      : Softmax(op), op(op), outputGrad(pack(op.getOutputGrad())) {}

  SmallVector<Value> emit() {
    Value shares =
        generic("bhi", {{tops, "bhi"}, {totals, "bhi"}, {op.getLse(), "bhi"}},
                {empty(rowSizes, getF64Type()), "bhi"}, [](ArrayRef<Expr> x) {
                  return getShare(logSumExp(x[0], x[1]), toF64(x[2]));
                });
    p = generic("bhij", {{totals, "bhi"}, {shares, "bhi"}}, {weights, "bhij"},
                [](ArrayRef<Expr> x) {
                  return select(eq(x[2], 0), 0, x[2] / x[0] * x[1]);
                });

    Value dp =
        applyWeight(forLivePairs({}, [&](ArrayRef<Expr> pair, ArrayRef<Expr>) {
          return dot(outputGrad, v, pair);
        }));
    Value deltas = getDeltas(dp, shares);
    Value ds = generic("bhij", {{p, "bhij"}, {deltas, "bhi"}}, {dp, "bhij"},
                       [](ArrayRef<Expr> x) {
                         return select(eq(x[0], 0), 0, x[0] * (x[2] - x[1]));
                       });

    SmallVector<Value> wrtGrads;
    if (!op.getScore().empty()) {
      Value s = forLivePairs({}, [&](ArrayRef<Expr> pair, ArrayRef<Expr>) {
        return scale * dot(q, k, pair);
      });
      wrtGrads = sumWrtGradients(s, ds);
      ds = forLivePairs({s, ds}, [&](ArrayRef<Expr> pair, ArrayRef<Expr> x) {
        return pullBack(pair, x[0], x[1], nullptr);
      });
    }

    Expr one = constant(getF64Type(), 1);
    SmallVector<Value> results = {
        round(sumOverKeys(ds, k), scale, op.getQueryGrad()),
        round(sumOverQueries(ds, q), scale, op.getKeyGrad()),
        round(sumOverQueries(applyWeight(p), outputGrad), one,
              op.getValueGrad())};
    for (auto [sums, result] : llvm::zip(wrtGrads, op.getWrtGrads()))
      results.push_back(round(sums, one, result));
    if (Value result = op.getSinksGrad())
      results.push_back(round(sumSinkGradients(shares, deltas), one, result));
    return results;
  }

private:
  /// `body` of a pair and its elements of `inputs`, or 0 if it has no weight.
  Value forLivePairs(ArrayRef<Value> inputs,
                     function_ref<Expr(ArrayRef<Expr>, ArrayRef<Expr>)> body) {
    SmallVector<Indexed> indexed = {{p, "bhij"}};
    for (Value input : inputs)
      indexed.push_back({input, "bhij"});
    return generic("bhij", indexed, {empty(pairSizes, getF64Type()), "bhij"},
                   [&](ArrayRef<Expr> x) {
                     Exprs pair = positions(4);
                     return ifElse(
                         ne(x[0], 0),
                         [&] { return Exprs{body(pair, x.drop_front())}; },
                         [&] { return Exprs{constant(getF64Type(), 0)}; })[0];
                   });
  }

  /// dout·out − dlse for each row.
  Value getDeltas(Value dp, Value shares) {
    Value means = generic(
        "bhij", {{p, "bhij"}, {dp, "bhij"}}, {filled(rowSizes, 0), "bhi"},
        [](ArrayRef<Expr> x) { return accumulate(x[2], x[0], x[1]); });
    return generic(
        "bhi", {{shares, "bhi"}}, {means, "bhi"}, [&](ArrayRef<Expr> x) {
          Exprs row = positions(3);
          Expr delta = select(eq(x[0], 1), x[1],
                              dot(outputGrad, row, op.getOutput(), row));
          return op.getLseGrad() ? delta - toF64(read(op.getLseGrad(), row))
                                 : delta;
        });
  }

  /// A sink is a key whose value is 0.
  Value sumSinkGradients(Value shares, Value deltas) {
    return generic(
        "hbi",
        {{tops, "bhi"}, {totals, "bhi"}, {shares, "bhi"}, {deltas, "bhi"}},
        {filled(Exprs{rowSizes[kHeads]}, 0), "h"}, [&](ArrayRef<Expr> x) {
          Expr weight =
              weigh(getSink({position(1), position(0), position(2)}), x[0]);
          return accumulate(
              x[4], select(eq(weight, 0), 0, weight / x[1] * x[2]), -x[3]);
        });
  }

  Expr pullBack(ArrayRef<Expr> pair, Expr s, Expr scoreGrad,
                GradientSink sink) {
    Exprs arguments = {toF32(s)};
    llvm::append_range(arguments, getPosition(pair));
    return toF64(
        emitScoreGradient(*this, op, arguments, toF32(scoreGrad), sink));
  }

  /// Any two pairs may add to the same entry, so these loops are serial.
  SmallVector<Value> sumWrtGradients(Value s, Value ds) {
    Exprs zeros;
    for (Value value : op.getWrt())
      zeros.push_back((*this)(filled(sizesOf(value), 0)));
    if (zeros.empty())
      return {};

    auto addPair = [&](ArrayRef<Expr> pair, Exprs sums) {
      auto add = [&](unsigned n, ArrayRef<Expr> indices, Expr contribution) {
        sums[n] =
            make<tensor::InsertOp>(read(sums[n], indices) + toF64(contribution),
                                   sums[n], toValues(indices));
      };
      pullBack(pair, read(s, pair), read(ds, pair), add);
      return sums;
    };
    return toValues(
        foldPairs({}, zeros, [&](ArrayRef<Expr> pair, ArrayRef<Expr> sums) {
          return ifElse(
              ne(read(p, pair), 0), [&] { return addPair(pair, Exprs(sums)); },
              [&] { return Exprs(sums); });
        }));
  }

  /// Carries `state` through the pairs whose first indices are `outer`.
  Exprs foldPairs(ArrayRef<Expr> outer, ArrayRef<Expr> state,
                  function_ref<Exprs(ArrayRef<Expr>, ArrayRef<Expr>)> body) {
    if (outer.size() == pairSizes.size())
      return body(outer, state);
    return forLoop(0, pairSizes[outer.size()], 1, state,
                   [&](Expr index, ArrayRef<Expr> carried) {
                     Exprs inner(outer);
                     inner.push_back(index);
                     return foldPairs(inner, carried, body);
                   });
  }

  /// For each key, the sum over its group's queries of `pairs` times a row of
  /// `data`.
  Value sumOverQueries(Value pairs, Value data) {
    Value byHead = sumOverRows(pairs, data);
    Exprs sizes = sizesOf(op.getKey());
    sizes[kDim] = dim(data, kDim);
    Expr members = pairSizes[kHeads] / max(sizes[kHeads], 1);
    // Packed keys meet the queries of every batch.
    Expr batches = keyPlaces.isPacked() ? pairSizes[kBatch] : index(1);
    return generic(
        "bhjd", {}, {filled(sizes, 0), "bhjd"}, [&](ArrayRef<Expr> x) {
          Exprs at = positions(4);
          auto add = [&](Expr n, ArrayRef<Expr> sum) -> Exprs {
            Expr b = at[kBatch] + n / members,
                 h = at[kHeads] * members + n % members;
            return {sum[0] + read(byHead, {b, h, at[kLength], at[kDim]})};
          };
          return forLoop(0, batches * members, 1, x[0], add)[0];
        });
  }

  /// The same for each query head, and each batch that holds one set of keys.
  Value sumOverRows(Value pairs, Value data) {
    Exprs sizes = {pairSizes[kBatch], pairSizes[kHeads], pairSizes.back(),
                   dim(data, kDim)};
    if (!queryPlaces.isPacked() || keyPlaces.isPacked())
      return generic("bhijd", {{pairs, "bhij"}, {data, "bhid"}},
                     {filled(sizes, 0), "bhjd"}, [](ArrayRef<Expr> x) {
                       return accumulate(x[2], x[0], x[1]);
                     });
    sizes[kBatch] = sequences.count;
    return generic("shbijd", {{pairs, "bhij"}, {data, "bhid"}},
                   {filled(sizes, 0), "shjd"}, [&](ArrayRef<Expr> x) {
                     Expr isOwn =
                         eq(getKeyBatch(position(2), position(3)), position(0));
                     return accumulate(x[2], select(isOwn, x[0], 0), x[1]);
                   });
  }

  /// `factor` times `sums`, with the type of `result`.
  Value round(Value sums, Expr factor, Value result) {
    return map(sums, result.getType(),
               [&](ArrayRef<Expr> x) { return toF32(factor * x[0]); });
  }

  AttentionBackwardOp op;
  Value outputGrad;
  /// Each pair's probability.
  Value p;
};

} // namespace

void decompose(AttentionBackwardOp op) {
  op->replaceAllUsesWith(Backward(op).emit());
  op.erase();
}

} // namespace mlir::flashmsa::reference
