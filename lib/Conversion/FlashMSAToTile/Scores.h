//===- Scores.h - Scale, score region and mask, on a tile -------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H

#include "Loops.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

namespace mlir::flashmsa {

/// Turns products q·k into scores. Where it can, it leaves the scale out and
/// reports it as `getUnit`, which the softmax applies for free.
class Scores {
public:
  /// `scale` is a scalar, or a column with one for each row.
  Scores(const Problem &problem, Expr scale);

  /// The true score is `apply`'s result times this positive f32.
  Expr getUnit() const { return unit; }

  /// Whether the score region is a linear function of the score, plus a bias.
  static bool isLinear(const Problem &problem);

  /// The scores of `pairs`, which are −∞ where masked.
  Expr apply(Expr products, const Pairs &pairs);

  /// `weights`, times what the weight region gives for their pairs.
  Expr reweigh(Expr weights, const Pairs &pairs);

  /// Takes the gradient of the scores back to the scaled products, and gives
  /// `sink` what falls to each `wrt` operand of `op`. Nothing flows where the
  /// weight is 0.
  Expr differentiate(AttentionBackwardOp op, Expr products, Expr weights,
                     Expr gradient, const Pairs &pairs, GradientSink sink);

private:
  tile::TileEmitter &e;
  const Problem &p;
  Expr scale, unit;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H
