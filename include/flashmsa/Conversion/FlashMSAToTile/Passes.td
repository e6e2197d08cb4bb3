include "mlir/Pass/PassBase.td"

def FlashMSATile : Pass<"flashmsa-tile"> {
  let summary = "Writes each attention op as a tile program";
  let description = [{
    This is the one place that knows the flash attention algorithm. The forward
    program holds a tile of queries and streams keys and values past it. The
    backward one holds keys and values, and streams queries through the
    transposed mask. Each is correct as it stands, but visits and masks every
    tile until `--tile-plan-masks` and `--tile-fuse-masks` have run.

    The attributes that the mask rewrites leave choose among the forms of those
    programs. A `flashmsa.merge` becomes a loop. So do `flashmsa.round` and
    `flashmsa.restore`, unless the op beside them can do their work.

    Run `--flashmsa-expand-masks` and `--flashmsa-guard` first. Head dims must
    be static. Operands become buffers through the `bufferization` dialect, and
    other ops are left alone.
  }];
  let options = [
    Option<"rows", "rows", "unsigned", "0",
           "Held positions in a tile; 0 leaves it to the target, or means 128">,
    Option<"columns", "columns", "unsigned", "0",
           "Streamed positions in a tile; 0 leaves it to the target, or means 128">,
    Option<"slack", "slack", "unsigned", "8",
           "Doublings by which a row's maximum may grow before the output is "
           "rescaled, at most 15">,
    Option<"arrange", "arrange", "bool", "true",
           "Follow flashmsa.arrangement, for a target that can load rows by "
           "steps and lists">,
    Option<"listTiles", "list-tiles", "unsigned", "0",
           "The most rows of tiles whose lists are made at once; 0 takes as "
           "many as fit in about 1 GiB">,
    Option<"split", "split", "bool", "true",
           "Let a held tile run as several parts, which are joined afterwards">,
    Option<"fnuzDots", "fnuz-dots", "bool", "false",
           "Multiply f8E4M3FNUZ as it is, where f8E4M3FN would be">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "bufferization::BufferizationDialect",
    "gpu::GPUDialect", "math::MathDialect", "memref::MemRefDialect",
    "scf::SCFDialect", "tile::TileDialect", "vector::VectorDialect"
  ];
}

def FlashMSAVerdicts : Pass<"flashmsa-verdicts", "ModuleOp"> {
  let summary = "Makes functions return the analysis's verdict on each tile";
  let description = [{
    For looking at, and testing, the mask analysis. A function's result that
    comes from an attention op becomes a `tensor<?x?x?x?xi8>` of [batch,
    head, row of tiles, column of tiles], holding 0 for never, 1 for sometimes
    and 2 for always. The verdicts are those that a kernel would act on, from
    the same generated code.

    Run `--flashmsa-expand-masks` and `--flashmsa-guard` first.
  }];
  let options = [
    Option<"rows", "rows", "unsigned", "128", "Queries in a tile">,
    Option<"columns", "columns", "unsigned", "128", "Keys in a tile">,
    Option<"refine", "refine", "bool", "true",
           "Evaluate the predicate on the tiles that intervals leave in doubt">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "bufferization::BufferizationDialect",
    "math::MathDialect", "memref::MemRefDialect", "scf::SCFDialect"
  ];
}
