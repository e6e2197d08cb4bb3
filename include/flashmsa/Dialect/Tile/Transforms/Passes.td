include "mlir/Pass/PassBase.td"

class Tile_Pass<string name, string anchor = ""> : Pass<name, anchor> {
  let dependentDialects = [
    "arith::ArithDialect", "cf::ControlFlowDialect", "func::FuncDialect",
    "gpu::GPUDialect", "math::MathDialect", "memref::MemRefDialect",
    "scf::SCFDialect", "TileDialect"
  ];
}

def TilePlanMasks : Tile_Pass<"tile-plan-masks"> {
  let summary = "Tells each stream which of its tiles are live and full";
  let description = [{
    Analyses the stream's mask, and gives the stream a `verdict` region and its
    grid a `cost` region. Where the mask has a closed form they hold interval
    arithmetic. Otherwise they read a tile map, which parallel loops before the
    kernel fill in.
  }];
}

def TileSplitGrids : Tile_Pass<"tile-split-grids", "ModuleOp"> {
  let summary = "Splits the points of a grid that would set its time";
  let description = [{
    For a grid with a ledger, adds two parallel loops before the kernel. One
    counts each point's live tiles. The other cuts each point that has well over
    a block's share of them into parts of about half a share, and fills in the
    ledger. Run it after `--tile-plan-masks`.
  }];
}

def TileFuseMasks : Tile_Pass<"tile-fuse-masks"> {
  let summary = "Applies each stream's mask to its partial tiles only";
  let description = [{
    Replaces `tile.masked` with a branch on whether the tile is partial. A
    comparison that is linear in the column becomes one `tile.prefix` for each
    row, and logic on those works on whole rows. The rest of the mask runs for
    each element. Run it after `--tile-plan-masks`, since it uses the mask up.

    In tiles of up to `matched-columns`, a flag of the column alone becomes a
    `tile.match`, and so does an equality between values of the two sides.
  }];
  let options = [
    Option<"matchedColumns", "matched-columns", "unsigned", "0",
           "The widest `tile.match` that the target can lower">
  ];
}

def TileNarrowIntegers : Tile_Pass<"tile-narrow-integers"> {
  let summary = "Uses 32-bit arithmetic in kernels where ranges allow it";
  let description = [{
    Also makes a division or remainder unsigned where nothing is negative, and
    marks the conversions of distances that grow evenly along a row, so that a
    thread converts one for each row.
  }];
}

def TilePlaceShared : Tile_Pass<"tile-place-shared"> {
  let summary = "Moves the operands of dots through rings in shared memory";
  let description = [{
    Each load becomes a push to its own ring, an acquire, and a release after
    the last use. A computed tile that a dot reads from shared memory is written
    there. A load that changes form has two rings, and a relay between them.
    Stores of 16-bit tiles, and on request of f32, get a staging tile unless
    they are `seldom` made. The kernel's schedule gives the sizes.
  }];
  let options = [
    Option<"stageF32", "stage-f32", "bool", "false",
           "Give stores of f32 tiles a staging tile too">,
  ];
}

def TileSpecializeWarps : Tile_Pass<"tile-specialize-warps"> {
  let summary = "Splits each kernel into a producer and its consumers";
  let description = [{
    The producer keeps the grid, the stream and the pushes, so it alone decides
    what to visit. The consumers keep the arithmetic, in plain loops that follow
    the notes which the producer attaches to its slots. Relays go to helper warps.
  }];
}

def TilePipeline : Tile_Pass<"tile-pipeline"> {
  let summary = "Overlaps dots with the arithmetic between them";
  let description = [{
    Rotates the consumers' loop, so that one step's last dot is issued together
    with the next step's first, and runs under the arithmetic that follows it.
    If the schedule asks for turns, groups of warps issue their pairs of dots
    one after another. In a step with more dots, those that add to its state
    then join the next step's products in one turn; or else a dot of a tile that
    all groups write is put off to the next step, so that they need not keep in
    step. Any other dot is issued where it stands, and awaited where its result
    is first needed.
  }];
}

def TileLowerStreams : Tile_Pass<"tile-lower-streams"> {
  let summary = "Turns each stream into a search for live tiles by one warp";
  let description = [{
    The lanes ask for 32 verdicts at a time: first on groups of tiles, then on
    the tiles of each live group.
  }];
}

def TileLowerGrids : Tile_Pass<"tile-lower-grids", "ModuleOp"> {
  let summary = "Deals each grid's points to persistent blocks, longest first";
  let description = [{
    Heads go in cohorts whose streamed data fits the cache. Within a cohort,
    bands of tiles go in order of falling cost. A block's first point is fixed,
    and it draws the rest from a counter. The parts of split points go first.
  }];
}

def TileHoistInvariants : Tile_Pass<"tile-hoist-invariants"> {
  let summary = "Computes on the host what is the same for a whole kernel";
  let description = [{
    Such a value arrives as a parameter, and so occupies no register.
  }];
}
