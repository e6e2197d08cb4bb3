//===- TileEmitter.h - Expressions on tiles ---------------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_IR_TILEEMITTER_H
#define FLASHMSA_DIALECT_TILE_IR_TILEEMITTER_H

#include "flashmsa/Dialect/Tile/IR/Tile.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa::tile {

/// An emitter whose operators broadcast scalars, rows and columns to tiles.
class TileEmitter : public Emitter {
public:
  using Emitter::Emitter;

  /// Makes the tiles that are built from now on have `newLayout`.
  void setLayout(LayoutAttr newLayout) { layout = newLayout; }
  RankedTensorType getTileType(Shape shape, Type element) const;

  Expr broadcast(Expr source, Shape shape);
  /// The positions from `first` on, down `shape`'s rows or across its columns.
  Expr iota(Expr first, Shape shape);

  /// Where a tile lies in a buffer. See MemoryOps.td.
  struct Address {
    Exprs indices;
    Value end = {}, pages = {}, list = {};
    int64_t step = 1;
  };
  Expr load(Value buffer, const Address &address, Shape shape,
            Type element = {});
  StoreOp store(Expr value, Value buffer, const Address &address);

  /// An operand of a dot.
  struct Factor {
    Factor(Expr tile, bool isTransposed = false, int64_t paddedRows = 0)
        : tile(tile), isTransposed(isTransposed), paddedRows(paddedRows) {}

    Expr tile;
    bool isTransposed;
    int64_t paddedRows;
  };
  Expr dot(Factor lhs, Factor rhs, Expr accumulator = {});
  Expr reduce(Reduction kind, Expr source, int64_t columns = 1);
  Expr any(Expr rows);
  Expr map(ArrayRef<Expr> inputs, Shape shape,
           function_ref<Expr(ArrayRef<Expr>)> body);

  /// Gives `region` a block with `arguments`, which yields what `body` returns.
  void define(Region &region, TypeRange arguments,
              function_ref<Exprs(ArrayRef<Expr>)> body);
  /// The same, for `count` arguments of type index.
  void define(Region &region, unsigned count,
              function_ref<Exprs(ArrayRef<Expr>)> body);

  void unifyShapes(MutableArrayRef<Expr> operands) override;

private:
  LayoutAttr layout;
};

inline TileEmitter::Factor transposed(Expr tile, int64_t paddedRows = 0) {
  return {tile, true, paddedRows};
}

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_DIALECT_TILE_IR_TILEEMITTER_H
