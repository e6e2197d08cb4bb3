include "mlir/Pass/PassBase.td"

// These passes take masks that `--flashmsa-expand-masks`, `--flashmsa-guard` and
// `--cse` have prepared. A term is an operand of the `andi` ops that give a
// mask's result. No attribute of theirs changes what an op computes.

def SplitUnionsPass : Pass<"flashmsa-split-unions"> {
  let summary = "Gives each thin alternative of a mask an op of its own";
  let description = [{
    Where a term is a union, and `--flashmsa-fold-residues` or
    `--flashmsa-gather` could take some of its alternatives, splits the op into
    one for each of those and one for all others. No pair is in two of them.
    A `flashmsa.merge` joins forward results, and gradients are added.

    Keys that a table makes global beside a band, such as a window, count as
    thin too. Their op gets narrow tiles.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def FoldResiduesPass : Pass<"flashmsa-fold-residues"> {
  let summary = "Has attention run within each residue class of positions";
  let description = [{
    Where a term says that `i − j` has a given remainder by a constant from 2 to
    512, sets `flashmsa.arrangement = "residues"`. Each class of queries then
    meets one class of keys, as a sequence of its own.
  }];
}

def GatherPass : Pass<"flashmsa-gather"> {
  let summary = "Has attention list the positions that a table chooses";
  let description = [{
    Where a term chooses single keys for each block of queries, sets
    `flashmsa.arrangement = "listed_keys"`. Where one chooses blocks of keys for
    each query, sets it to `"listed_queries"`. Tiles are then filled from lists
    that are made on the device.
  }];
}

def FitTilesPass : Pass<"flashmsa-fit-tiles"> {
  let summary = "Makes tiles no larger than the blocks of a table";
  let description = [{
    Where a term reads a table at a block of queries and a block of keys, and
    those are smaller than a tile, sets `flashmsa.tile_height` and
    `flashmsa.tile_width`. Where a table adds such blocks of keys, for all
    queries, to a band of them, sets the width of a forward op alone.
  }];
}
