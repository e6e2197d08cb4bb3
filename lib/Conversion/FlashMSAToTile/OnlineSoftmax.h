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

  State start(tile::Shape output);

  /// Takes in a tile of scores, which are −∞ where masked. `loadValues` gives
  /// the matching tile of values, of `element`.
  State update(State state, Expr scores, Type element,
               function_ref<Expr()> loadValues);

  struct Result {
    Expr output, lse;
  };
  Result finish(State state);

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
