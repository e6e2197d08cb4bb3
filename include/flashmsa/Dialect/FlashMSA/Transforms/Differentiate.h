//===- Differentiate.h - The score region and its gradient ------*- C++ -*-===//
//
// Emits a guarded score region, and its reverse-mode derivative, as scalar
// code. `arguments` are s, b, h, i and j. The region of a backward op also
// takes the `wrt` operands, which these functions pass to it.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_DIFFERENTIATE_H
#define FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_DIFFERENTIATE_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// The changed score. With no score region, that is s.
Expr emitScore(Emitter &e, AttentionOpInterface op, ArrayRef<Expr> arguments);

/// Fails, with an error at that op, if the score depends on s or on a `wrt`
/// operand through an op that has no derivative. `guardRegions` checks this.
LogicalResult verifyDifferentiable(AttentionBackwardOp op);

/// Receives an f32 to add to the gradient of a `wrt` operand, at `indices`,
/// which are in bounds. A scalar has no indices.
using GradientSink = function_ref<void(
    unsigned wrtIndex, ArrayRef<Expr> indices, Expr contribution)>;

/// Returns the gradient of s, given that of the changed score; both are f32.
/// Calls `accumulate`, unless it is null, for each scalar `wrt` operand and
/// each read of another that the score depends on: always in the same order.
///
/// The region's own ops are emitted again, for CSE to share with `emitScore`.
/// Where they give NaN so may the gradients, even if `scoreGrad` is 0: the
/// caller leaves masked pairs out by selection.
Expr emitScoreGradient(Emitter &e, AttentionBackwardOp op,
                       ArrayRef<Expr> arguments, Expr scoreGrad,
                       GradientSink accumulate);

} // namespace mlir::flashmsa

#endif // FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_DIFFERENTIATE_H
