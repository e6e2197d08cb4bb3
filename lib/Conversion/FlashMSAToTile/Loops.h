//===- Loops.h - Hold a tile, stream the other side -------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H

#include "Problem.h"

namespace mlir::flashmsa {

/// The side whose tiles a kernel holds, and which so gives its tiles' rows.
enum class Held : uint8_t { Queries, Keys };

/// Where a tile of pairs lies.
struct Pairs {
  Held held;
  tile::Shape shape;
  /// `head` is the queries'.
  Expr batch, head, firstQuery, firstKey;

  /// The positions of its queries and keys, each as one row or one column.
  Expr getQueries(tile::TileEmitter &e) const;
  Expr getKeys(tile::TileEmitter &e) const;
};

/// The one loop shape of all kernels.
class Loops {
public:
  Loops(const Problem &problem, Held held, tile::Shape shape)
      : e(problem.e), problem(problem), held(held), shape(shape) {}

  /// Emits a kernel that calls `body` with the batch, the head and the first
  /// position of each held tile. Each streamed position reads `bytes`.
  void forEachHeldTile(int64_t bytes, function_ref<void(ArrayRef<Expr>)> body);

  /// Within that, runs `step` for the live tiles of the other side. Held keys
  /// meet the queries of all the heads that share them.
  Exprs stream(ArrayRef<Expr> inits,
               function_ref<Exprs(const Pairs &, ArrayRef<Expr>)> step);

private:
  tile::TileEmitter &e;
  const Problem &problem;
  Held held;
  tile::Shape shape;
  Expr rows, columns, repeats;
  Exprs corner;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
