#ifndef FLASHMSA_TO_LINALG_PASSES_TD
#define FLASHMSA_TO_LINALG_PASSES_TD

include "mlir/Pass/PassBase.td"

def DecomposePass : Pass<"flashmsa-decompose"> {
  let summary = "Writes attention, its gradients and merge as plain linalg";
  let description = [{
    The reference that the tiled kernels are checked against, and the fallback
    for what they do not cover. It holds the whole matrix of scores, and sums in
    f64. Exponentials and logarithms are taken in f32, of values that the row's
    maximum has been subtracted from.

    The pass expands named masks and guards the ops that it decomposes, so it
    needs no other pass before it, and leaves only upstream ops.
  }];
  let options = [
    Option<"keepTileable", "keep-tileable", "bool", /*default=*/"false",
           "Leave alone attention whose operands are of 16 bits or FP8, and "
           "round and restore">,
    Option<"anyType", "any-type", "bool", /*default=*/"false",
           "With keep-tileable, leave alone attention of any type, unless its "
           "head dims or its regions cannot be tiled">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // FLASHMSA_TO_LINALG_PASSES_TD
