//===- Output.h - An output, perhaps with its remainder ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_OUTPUT_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_OUTPUT_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// The buffers that hold an output of attention: one, or two whose sum it is.
struct Output {
  /// For a result, or for those of the `flashmsa.round` that alone takes it.
  static Output allocate(Emitter &e, Value result, ArrayRef<Expr> sizes);
  /// Of an operand, or of those of the `flashmsa.restore` that gives it.
  static Output of(Emitter &e, Value operand);

  /// Whether it has more than 16 bits.
  bool isWide() const;

  /// Calls `put` with each buffer's share of `value`, a scalar or tile of f32.
  void split(Expr value, function_ref<void(Expr, Value buffer)> put) const;
  void store(Expr value, ArrayRef<Expr> at) const;

  /// See the functions of Buffers.h.
  Expr load(ArrayRef<Expr> at) const;
  Exprs loadRun(ArrayRef<Expr> at, int64_t count, bool atOnce) const;
  void storeRun(ArrayRef<Expr> values, ArrayRef<Expr> at, Expr atOnce,
                Expr end) const;
  Expr hasAlignedRuns(Emitter &e, int64_t count) const;

  /// The rounded output comes first.
  SmallVector<Value> buffers;
};

/// The `flashmsa.round` that the op which makes `result` can stand in for.
RoundOutputOp getFusedRound(Value result);

/// Writes as loops the `flashmsa.round` and `flashmsa.restore` ops within
/// `root` that no other op can stand in for.
void lowerUnfusedRounding(Operation *root);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_OUTPUT_H
