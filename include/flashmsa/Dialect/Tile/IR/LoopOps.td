#ifndef FLASHMSA_TILE_LOOP_OPS_TD
#define FLASHMSA_TILE_LOOP_OPS_TD

include "flashmsa/Dialect/Tile/IR/TileBase.td"

def Tile_KernelOp : Tile_Op<"kernel",
    [RecursiveMemoryEffects, NoTerminator, NoRegionArguments, SingleBlock]> {
  let summary = "Code for the device";
  let description = [{
    The body may use scalars and buffers from above. `blocks` is absent until
    the grid inside has been dealt to a number of thread blocks.
  }];
  let arguments = (ins Optional<Index>:$blocks,
                       OptionalAttr<Tile_ScheduleAttr>:$schedule);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`blocks` `(` $blocks^ `)`)? (`schedule` `(` qualified($schedule)^ `)`)?
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def Tile_RolesOp : Tile_Op<"roles",
    [RecursiveMemoryEffects, NoTerminator, NoRegionArguments,
     HasParent<"KernelOp">]> {
  let summary = "Runs one warp that loads beside the warps that compute";
  let description = [{ A few further warps run `helpers` together. }];
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer,
                        MaxSizedRegion<1>:$helpers);
  let assemblyFormat = [{
    attr-dict-with-keyword `producer` $producer `consumer` $consumer
    (`helpers` $helpers^)?
  }];
}

// A span region takes a batch, and yields how many positions it has. If the
// batches are packed one after another, it also yields the first of them. It
// uses no value from inside the kernel. See `TiledAxis`.

def Tile_GridOp : Tile_Op<"grid",
    [RecursiveMemoryEffects, Tile_Ranges, AttrSizedOperandSegments]> {
  let summary = "Independent work for each batch, head and tile, in any order";
  let description = [{
    Each batch has `rows` positions, or as many as `span` says, in tiles of
    `height`. `body` takes (batch, head, tile).

    With a `ledger`, a point may run as several parts, among which its stream's
    live tiles are dealt. `body` then also takes (part, parts, slot). The ledger
    comes cleared, and gets a row for each part of a point that has several: see
    Ledger.h. `parts` is the number of them for each point, once they are known.

    The rest only guides the order: runs of `sharers` heads stream the same
    `bytes` of data, and `cost` takes (batch, head, first tile, last tile) and
    yields a number that grows with the work of a tile in that range.
  }];
  let arguments = (ins Index:$batches, Index:$heads, Index:$rows,
                       Index:$sharers, Index:$bytes,
                       Optional<MemRefRankOf<[I32], [2]>>:$ledger,
                       Optional<MemRefRankOf<[I32], [3]>>:$parts,
                       ConfinedAttr<I64Attr, [IntPositive]>:$height);
  let regions = (region MaxSizedRegion<1>:$span, MaxSizedRegion<1>:$cost,
                        SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $batches `,` $heads `,` $rows `by` $height `)`
    `sharers` $sharers `bytes` $bytes
    (`ledger` `(` $ledger^ `:` type($ledger) `)`)?
    (`parts` `(` $parts^ `:` type($parts) `)`)?
    attr-dict-with-keyword (`span` $span^)? (`cost` $cost^)? `do` $body
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The arguments of the body.
    enum Argument : uint8_t { kBatch, kHead, kTile, kPart, kParts, kSlot };
    unsigned getNumArguments() { return getLedger() ? kSlot + 1 : kPart; }
    Value get(Argument argument) { return getBody().getArgument(argument); }
  }];
}

def Tile_StreamOp : Tile_Op<"stream",
    [RecursiveMemoryEffects, Tile_Ranges, HasParent<"GridOp">]> {
  let summary = "Visits the live tiles in one row of tiles, carrying state";
  let description = [{
    A matrix of `rows` by `columns` is cut into tiles of `height` by `width`.
    `row_span` and `column_span` may give each batch fewer.
    The op visits the row of tiles that belongs to the enclosing grid's point.
    It does so for `repeats` heads, from the grid's head × `repeats` on.

    `mask` takes (batch, head, row, column) and yields whether that element
    counts. Until there is a verdict, it uses no value from inside the kernel.
    Columns past the end never count; rows past the end may. The body must leave
    its state unchanged for a tile in which nothing counts, so that such a tile
    may be skipped.

    `verdict` takes a head, and the first and last of a range of tiles that lies
    within one aligned group of 32. It yields two flags: some element may count,
    and every element does. Without it, every tile is visited as partial.

    `body` takes the head, the tile's number, whether it is partial, whether it
    is the last to be visited, and the state.

    `descending` says that it is quicker to visit the later tiles first, and
    `interleaved` that it is quicker to visit each tile for all heads in a row.
    With `partial_only`, planning has the verdict leave out full tiles too.
  }];
  let arguments = (ins Index:$rows, Index:$columns, Index:$repeats,
                       Variadic<AnyType>:$inits,
                       ConfinedAttr<I64Attr, [IntPositive]>:$height,
                       ConfinedAttr<I64Attr, [IntPositive]>:$width,
                       UnitAttr:$descending, UnitAttr:$interleaved,
                       UnitAttr:$partial_only);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region MaxSizedRegion<1>:$row_span,
                        MaxSizedRegion<1>:$column_span,
                        MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$verdict,
                        SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $rows `by` $height `,` $columns `by` $width `)` `repeats` $repeats
    (`state` `(` $inits^ `:` type($inits) `)` `->` type($results))?
    attr-dict-with-keyword (`row_span` $row_span^)?
    (`column_span` $column_span^)? (`mask` $mask^)? (`verdict` $verdict^)? `do` $body
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The leading arguments of the body.
    enum Argument : uint8_t { kHead, kTile, kPartial, kLast, kNumLeading };
    Value get(Argument argument) { return getBody().getArgument(argument); }
    ValueRange getState() {
      return getBody().getArguments().drop_front(kNumLeading);
    }
  }];
}

def Tile_MaskedOp : Tile_Op<"masked",
    [NoMemoryEffect, AllTypesMatch<["source", "result"]>,
     HasParent<"StreamOp">]> {
  let summary = "`source` where the stream's mask holds, and `fill` elsewhere";
  let arguments = (ins Tile_TensorOf<[F32]>:$source, F32:$fill);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$source `else` $fill attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield",
    [Pure, Terminator, ParentOneOf<["GridOp", "StreamOp", "MapOp", "MatchOp"]>]> {
  let summary = "Ends a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // FLASHMSA_TILE_LOOP_OPS_TD
