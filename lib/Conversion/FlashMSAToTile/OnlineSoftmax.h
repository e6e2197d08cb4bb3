//===- OnlineSoftmax.h - A softmax taken one tile at a time -----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_ONLINESOFTMAX_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_ONLINESOFTMAX_H

#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"

namespace mlir::flashmsa {

/// A weighted mean of values, with weights exp(unit · score).
class OnlineSoftmax {
public:
  /// What is carried from tile to tile, for each row. Weights are relative to
  /// `peak`, a score that is at most `slack` doublings below the greatest yet.
  struct State {
    Expr peak, total, output;

    static State from(ArrayRef<Expr> x) { return {x[0], x[1], x[2]}; }
    Exprs toList() const { return {peak, total, output}; }
  };

  OnlineSoftmax(tile::TileEmitter &e, Expr unit, unsigned slack);

  /// `sink` is a score, times the unit, whose value is 0. It may be null.
  State start(tile::Shape output, Expr sink);

  /// Takes in a tile of scores, which are −∞ where masked. `prepare` makes
  /// their weights fit to multiply the tile of values that `loadValues` gives.
  State update(State state, Expr scores, function_ref<Expr(Expr)> prepare,
               function_ref<Expr()> loadValues);

  /// The mean over some keys, whose weights sum to exp(`top`) · `total`.
  struct Mean {
    Expr output, top, total;

    static Mean from(ArrayRef<Expr> x) { return {x[0], x[1], x[2]}; }
    static Mean ofNothing(Emitter &e);
    Exprs toList() const { return {output, top, total}; }
    Expr getLse() const;
  };
  Mean finish(State state);

  /// The mean over the keys of both.
  static Mean join(Mean a, Mean b);

private:
  Expr weigh(Expr scores, Expr origin);

  tile::TileEmitter &e;
  /// A difference of scores times this is a number of doublings.
  Expr doublings;
  Expr unit;
  unsigned slack;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_ONLINESOFTMAX_H
