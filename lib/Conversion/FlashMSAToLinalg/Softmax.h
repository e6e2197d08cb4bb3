//===- Softmax.h - The reference's matrix of weights ------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_SOFTMAX_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_SOFTMAX_H

#include "Places.h"

#include <limits>

namespace mlir::flashmsa::reference {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// The maximum, or NaN if either is NaN.
Expr maximum(Expr a, Expr b);

/// The softmax's numerator for `logit`, where the greatest logit is `top`.
Expr weigh(Expr logit, Expr top);

Expr logSumExp(Expr top, Expr total);

/// Adds a weighted value. With no weight, even a NaN adds nothing.
Expr accumulate(Expr sum, Expr weight, Expr value);

/// Emits the softmax of every row, where both passes of attention start.
///
/// A pair is the batch, head and row where its query is stored, and the row
/// where its key is. Pages are gathered first.
class Softmax : public TensorEmitter {
public:
  explicit Softmax(AttentionOpInterface op);

  /// A contiguous copy of `data` in f32, so that inner loops vectorise.
  Value pack(Value data);

  /// The product of two rows, each given by its batch, head and position.
  Expr dot(Value a, ArrayRef<Expr> rowOfA, Value b, ArrayRef<Expr> rowOfB);

  /// The product of the rows that `pair` names in a tensor like the query and
  /// one like the key.
  Expr dot(Value likeQuery, Value likeKey, ArrayRef<Expr> pair);

  /// For each query, the sum over the keys of `pairs` times a row of `data`.
  Value sumOverKeys(Value pairs, Value data);

  /// `pairs`, times what the weight region gives for those that are not 0.
  Value applyWeight(Value pairs);

  /// The batch of the keys that a row of queries meets.
  Expr getKeyBatch(Expr b, Expr i);

  /// The b, h, i and j that regions take for `pair`.
  Exprs getPosition(ArrayRef<Expr> pair);

  /// The logit that a row has beside those of its keys.
  Expr getSink(ArrayRef<Expr> row);

  AttentionOpInterface attention;
  Sequences sequences;
  Places queryPlaces, keyPlaces;
  Value q, k, v;
  Expr scale;
  /// [batch, heads, q_length], and the same with kv_length after it.
  Exprs rowSizes, pairSizes;
  /// Each pair's numerator, and each row's greatest logit and denominator.
  Value weights, tops, totals;

private:
  /// An operand in f32, with its pages gathered and its scale applied.
  Value load(Value data, Clause scaleClause);
  Expr getLogit(ArrayRef<Expr> pair);

  Expr group;
};

} // namespace mlir::flashmsa::reference

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_SOFTMAX_H
