//===- Scores.h - Scale and the score region, on a tile ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"

namespace mlir::flashmsa {

/// Turns products q·k into scores. Where it can, it leaves the scale out and
/// reports it as `getUnit`, which the softmax applies for free.
class Scores {
public:
  Scores(tile::TileEmitter &e, AttentionOp op, int64_t dim);

  /// The true score is `apply`'s result times this positive f32.
  Expr getUnit() const { return unit; }

  /// `products` starts at `firstQuery` and `firstKey`.
  Expr apply(Expr products, Expr batch, Expr head, Expr firstQuery,
             Expr firstKey);

private:
  tile::TileEmitter &e;
  Region &region;
  Expr scale, unit;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_SCORES_H
