//===- Parts.h - What the parts of a split tile leave behind ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PARTS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PARTS_H

#include "Loops.h"

namespace mlir::flashmsa {

/// Tiles of f32 in the workspace, some for each slot of a kernel that splits.
class Parts {
public:
  /// Emits buffers for tiles with so many `columns` each, before the kernel.
  Parts(const Loops &loops, ArrayRef<int64_t> columns);

  /// In the kernel: keeps `tiles` if this is one of several parts, and
  /// otherwise calls `finish`.
  void keepOr(ArrayRef<Expr> tiles, function_ref<void()> finish) const;

  /// Joins two parts' elements of the tiles.
  using Fold = function_ref<Exprs(ArrayRef<Expr>, ArrayRef<Expr>)>;
  using Store = function_ref<void(Expr value, Placement::Result)>;

  /// After the kernel: for each element of each tile that was split, folds its
  /// parts in order, and has `finish` store the result. A
  /// column that a result lacks is not stored.
  void join(ArrayRef<Expr> nothing, Fold fold,
            function_ref<void(ArrayRef<Expr>, Store)> finish) const;

private:
  const Loops &loops;
  tile::TileEmitter &e;
  SmallVector<int64_t> columns;
  SmallVector<Value> buffers;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PARTS_H
