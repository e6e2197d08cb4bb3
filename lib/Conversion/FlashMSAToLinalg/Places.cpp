//===- Places.cpp - The sequence that each stored row belongs to ----------===//

#include "Places.h"

namespace mlir::flashmsa::reference {

Places::Places(TensorEmitter &e, Expr count, const Sequences::Side &side)
    : e(e), side(side) {
  if (!side.starts)
    return;
  Type i64 = e.getI64Type();
  owners = e.generic(
      "n", {}, {e.empty(side.capacity, i64), "n"}, [&](ArrayRef<Expr>) {
        Expr n = e.position(0);
        auto claim = [&](Expr b, ArrayRef<Expr> owner) -> Exprs {
          Expr row = n - side.getStart(b);
          return {select((row >= 0) & (row < side.getLength(b)), b, owner[0])};
        };
        return e.forLoop(0, count, 1, e.index(-1), claim)[0].to(i64);
      });
}

Place Places::operator()(Expr b, Expr n) const {
  if (!owners)
    return {b, n, side.lengths ? n < side.getLength(b) : e.i1(true)};
  Expr owner = e.read(owners, n).to(e.getIndexType()), sequence = max(owner, 0);
  return {sequence, max(n - side.getStart(sequence), 0), owner >= 0};
}

} // namespace mlir::flashmsa::reference
