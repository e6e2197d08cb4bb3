//===- Random.cpp - Random numbers that are functions of positions --------===//

#include "Random.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::flashmsa {

Expr splitMix(ArrayRef<Expr> words) {
  Emitter &e = words.front().getEmitter();
  Expr x = e.i64(0);
  for (Expr word : words)
    x = scramble(x + word.to(e.getI64Type()) + 0x9e3779b97f4a7c15);
  return x;
}

/// The finaliser of MurmurHash3.
static Expr mix32(Expr x) {
  x = (x ^ ushr(x, 16)) * 0x85ebca6b;
  x = (x ^ ushr(x, 13)) * 0xc2b2ae35;
  return x ^ ushr(x, 16);
}

/// Kernels compute once what depends only on a row or only on a column. So the
/// mixing is done there, and a pair costs a product, a comparison and a select.
Expr emitDropout(Emitter &e, DropoutOp op) {
  Type i32 = e.getI32Type();
  Expr rate = min(max(e(op.getRate()), 0), 1);
  Expr threshold = (rate * 0x1p32).to(e.getI64Type()).to(i32);
  Expr factor = select(rate < 1, 1 / (1 - rate), 0);

  Expr keys = splitMix({e(op.getSeed()), e(op.getBatch()), e(op.getHead())});
  Expr row = mix32(e(op.getQuery()).to(i32) + keys.to(i32)) | 1;
  Expr column = mix32(e(op.getKey()).to(i32) ^ ushr(keys, 32).to(i32)) | 1;
  Expr keep =
      e.make<arith::CmpIOp>(arith::CmpIPredicate::uge, row * column, threshold);
  return select(keep, factor, 0);
}

} // namespace mlir::flashmsa
