//===- BackwardRows.h - Loops before and after the backward -----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARDROWS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARDROWS_H

#include "Problem.h"

namespace mlir::flashmsa {

/// Numbers for each query, as buffers or as tiles of them.
struct Statistics {
  Statistics map(function_ref<Value(Value)> convert) const;

  /// The log-sum-exp over `kDepth`, but ∞ for an empty row and for padding.
  Value levels;
  /// dO·O less the gradient of the log-sum-exp. A score's gradient is its
  /// weight times (dO·V − this).
  Value baselines;
  /// Optional: what the weights are multiplied by, so that they sum to 1.
  Value corrections;
};

/// Those in contiguous f32 buffers, in which each sequence is padded to whole
/// tiles of `axis`.
struct RowStatistics : Statistics {
  /// The indices of a query of the sequence `b`.
  Exprs locate(Expr b, Expr head, Expr query) const;

  /// A score so far below the log-sum-exp has the weight 0 in f32.
  static constexpr double kDepth = 128;

  TiledAxis axis;
};

class QuerySums;

/// Pads the length to a multiple of `padding`, itself a multiple of 8. The same
/// loop clears `sums`, if there are any. Corrections start at 1.
RowStatistics emitRowStatistics(AttentionBackwardOp op, const Problem &problem,
                                int64_t padding, bool hasCorrections,
                                QuerySums *sums);

/// Writes the gradient of each head's sink to `gradient`.
void emitSinkGradients(const Problem &problem, const RowStatistics &rows,
                       Value gradient);

/// The gradient of the queries, while blocks are adding to it.
class QuerySums {
public:
  /// Makes room for tiles of `shape`, whose rows are queries, or whose columns
  /// are if `isTransposed`.
  QuerySums(const Problem &problem, tile::Shape shape, bool isTransposed);

  bool isTransposed() const { return transposed; }
  /// Clears the share of `count` queries. A warp calls this.
  void clear(Expr batch, Expr head, Expr firstQuery, int64_t count);
  void add(Expr tile, Expr batch, Expr head, Expr firstQuery);
  /// Writes the sums, times the scale, to `gradient`.
  void finish(Value gradient);

private:
  const Problem &p;
  tile::Shape shape;
  bool transposed;
  TiledAxis axis;
  Value sums;
};

/// A gradient, while blocks are adding to listed rows of it.
class ListedSums {
public:
  /// Emits zeros for transposed tiles of `height` rows. `factor` may be null.
  ListedSums(Emitter &e, Value gradient, int64_t height, Expr factor);

  void add(Expr tile, const Address &at);
  /// Writes the sums, times the factor, to the gradient.
  void finish();

private:
  Emitter &e;
  Value gradient;
  Expr factor;
  Value sums;
};

/// `buffer`, or a copy of it with the problem's element type.
Value convertElements(const Problem &problem, Value buffer);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BACKWARDROWS_H
