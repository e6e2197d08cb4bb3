#ifndef FLASHMSA_TRANSFORMS_PASSES_TD
#define FLASHMSA_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandMasksPass : Pass<"flashmsa-expand-masks"> {
  let summary = "Spells out the named masks as arithmetic";
  let description = [{
    Replaces each named mask by the arithmetic that a user would write for it,
    so that one analysis serves both. What does not depend on the pair is
    computed before the attention op: the shift that puts the last query on the
    last key, and each parameter clamped between its least value and 2³², which
    no distance between positions reaches.

    Spells out `flashmsa.dropout` likewise. Then moves each op's offsets and
    `kv_positions` into its regions, as additions and reads.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def GuardPass : Pass<"flashmsa-guard"> {
  let summary = "Checks dynamic sizes, and makes regions safe for any pair";
  let description = [{
    Puts a `cf.assert` before each attention, merge and `linalg` op for every
    constraint on sizes that its types leave open.

    Then makes the regions total, so that later passes may evaluate
    them for masked pairs and for padding:

    - Indices are clamped to their table, which must not be empty if there are
      any pairs.
    - A division by zero divides by one, and the least integer over −1 wraps.
    - A shift by the width or more shifts every bit out.
    - A conversion from float to integer saturates, and takes NaN to 0.
    - Flags that promise no overflow, no remainder, no NaN or no infinity go.

    What remains in a region is scalar `arith` and `math`, `scf.for`,
    `scf.while`, reads and sizes of tables defined outside it, and named masks
    if they have not been expanded. `affine` and `index` ops become `arith`, and
    `scf.if` becomes `arith.select`. Any other op is an error, and so is one
    that a backward op must differentiate and cannot.

    Running the pass twice does not change what the program computes.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::memref::MemRefDialect", "::mlir::tensor::TensorDialect"
  ];
}

def DeriveBackwardPass : Pass<"flashmsa-derive-backward", "::mlir::ModuleOp"> {
  let summary = "Adds a function that computes each function's gradients";
  let description = [{
    For each public function `@f` that holds attention or a merge, adds
    `@f_backward`. It takes the arguments of `@f`, then a gradient for each
    float result, and returns a gradient for each float argument. "Float" covers
    scalars and ranked tensors. A tensor's gradient has the tensor's type, and a
    scalar's is a tensor of rank 0.

    The new function repeats what it needs of the forward pass. Gradients flow
    through `flashmsa.attention` and `flashmsa.merge`. Any other op between a
    float argument and a float result is an error, and so is a float argument
    that reaches a weight region.
  }];
  let options = [
    Option<"deterministic", "deterministic", "bool", /*default=*/"false",
           "Make the backward ops deterministic">,
    Option<"precise", "precise", "bool", /*default=*/"false",
           "Give the backward ops the attribute flashmsa.precise">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // FLASHMSA_TRANSFORMS_PASSES_TD
