#ifndef FLASHMSA_TILE_MEMORY_OPS_TD
#define FLASHMSA_TILE_MEMORY_OPS_TD

include "flashmsa/Dialect/Tile/IR/TileBase.td"

// A tile of a buffer is written `%buffer[..., %row]`. The last index is its
// first row. The buffer's one further axis gives the columns, from 0; a tile
// of one column needs no such axis. Outside the buffer, loads give 0 and
// stores do nothing. The exception is a tile of one row, which must be a whole
// row of a contiguous buffer.
//
// With `until`, the buffer ends before that row. With `pages`, which needs it,
// the buffer's first axis is a pool of pages whose size is a power of two. The
// first index then picks a row of that table, which lists pages in order. Its
// entries are clamped to the pool.
//
// With `step`, which needs `until` too, the tile takes one row in so many. With
// a `list`, the last index is a place in that list, whose entries from there on
// name the rows. An entry lies within the buffer. Or it is negative, and not the
// tile's first: a load then repeats the first row, and a sum leaves it out. The
// columns of a tile of one row are listed, like the rows of any other.

defvar Tile_Step =
    DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">;
defvar Tile_List = Optional<MemRefRankOf<[I32], [1]>>;

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "Reads a tile of a buffer";
  let description = [{
    A tile of an FP8 buffer may be widened to f16, or be `transposed`.
  }];
  let arguments = (ins Arg<AnyStridedMemRef, "", [MemRead]>:$buffer,
                       Variadic<Index>:$indices, Optional<Index>:$end,
                       Arg<Optional<AnyStridedMemRef>, "", [MemRead]>:$pages,
                       Arg<Tile_List, "", [MemRead]>:$list,
                       UnitAttr:$transposed, Tile_Step:$step);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $buffer `[` $indices `]` (`until` $end^)? (`step` $step^)?
    (`pages` `(` $pages^ `:` type($pages) `)`)?
    (`list` `(` $list^ `:` type($list) `)`)? (`transposed` $transposed^)?
    attr-dict `:` type($buffer) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "Writes a tile of a buffer, directly or via shared memory";
  let description = [{
    A staging tile with fewer bytes in a row than the value is used several
    times. A store that is `seldom` made is not worth one.
  }];
  let arguments = (ins Tile_Tensor:$value,
                       Arg<AnyStridedMemRef, "", [MemWrite]>:$buffer,
                       Variadic<Index>:$indices, Optional<Index>:$end,
                       Optional<Tile_SharedType>:$staging, Tile_Step:$step,
                       UnitAttr:$seldom);
  let assemblyFormat = [{
    $value `,` $buffer `[` $indices `]` (`until` $end^)? (`step` $step^)?
    (`via` `(` $staging^ `:` qualified(type($staging)) `)`)?
    (`seldom` $seldom^)? attr-dict `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

// In these two, each row of the tile has indices of its own, from tiles of one
// column. A row takes part if `exists` holds for it, and must then be in bounds.

def Tile_GatherOp : Tile_Op<"gather"> {
  let summary = "Reads rows from anywhere in a buffer, into registers";
  let arguments = (ins Arg<AnyStridedMemRef, "", [MemRead]>:$buffer,
                       Tile_TensorOf<[I1]>:$exists,
                       Variadic<Tile_TensorOf<[Index]>>:$indices);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $buffer `[` $indices `]` `if` $exists attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_ScatterOp : Tile_Op<"scatter"> {
  let summary = "Writes rows to anywhere in a buffer";
  let arguments = (ins Tile_Tensor:$value,
                       Arg<AnyStridedMemRef, "", [MemWrite]>:$buffer,
                       Tile_TensorOf<[I1]>:$exists,
                       Variadic<Tile_TensorOf<[Index]>>:$indices);
  let assemblyFormat = [{
    $value `,` $buffer `[` $indices `]` `if` $exists attr-dict
    `:` type(operands)
  }];
  let hasVerifier = 1;
}

def Tile_AccumulateOp : Tile_Op<"accumulate"> {
  let summary = "Adds a tile to a buffer that other blocks add to as well";
  let description = [{
    The indices select a contiguous run of as many elements as the tile has.
    They are in the order of `getAccumulatedOffset`: blocks of 16 by 8, each in
    the order of the threads that hold it, so that warps add whole cache lines.
  }];
  let arguments = (ins Tile_TensorOf<[F32]>:$value,
                       Arg<MemRefOf<[F32]>, "", [MemRead, MemWrite]>:$buffer,
                       Variadic<Index>:$indices);
  let assemblyFormat = [{
    $value `,` $buffer `[` $indices `]` attr-dict
    `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_AccumulateListedOp : Tile_Op<"accumulate_listed"> {
  let summary = "Adds each column of a tile to a listed row of a buffer";
  let description = [{
    The buffer is contiguous, and other blocks add to it as well. The elements
    of a row are in the order of `getListedOffset`.
  }];
  let arguments = (ins Tile_TensorOf<[F32]>:$value,
                       Arg<MemRefOf<[F32]>, "", [MemRead, MemWrite]>:$buffer,
                       Variadic<Index>:$indices,
                       Arg<MemRefRankOf<[I32], [1]>, "", [MemRead]>:$list);
  let assemblyFormat = [{
    $value `,` $buffer `[` $indices `]` `list` `(` $list `:` type($list) `)`
    attr-dict `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_AllocOp : Tile_Op<"alloc", [HasParent<"KernelOp">]> {
  let summary = "Reserves shared memory for a tile or a ring";
  let results = (outs Res<AnyTypeOf<[Tile_SharedType, Tile_RingType]>, "",
                          [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

// An index that travels as a note is below 2³¹.
defvar Tile_Notes = Variadic<AnyTypeOf<[Index, I1]>>;

def Tile_PushOp : Tile_Op<"push", [AttrSizedOperandSegments]> {
  let summary = "Waits for a free slot, and starts to copy a tile into it";
  let description = [{
    If `fleeting` holds, the cache should give the tile up before other data.
  }];
  let arguments = (ins Tile_RingType:$ring, AnyStridedMemRef:$buffer,
                       Variadic<Index>:$indices, Optional<Index>:$end,
                       Optional<AnyStridedMemRef>:$pages, Tile_List:$list,
                       Tile_Notes:$notes, Optional<I1>:$fleeting,
                       Tile_Step:$step);
  let assemblyFormat = [{
    $ring `,` $buffer `[` $indices `]` (`until` $end^)? (`step` $step^)?
    (`pages` `(` $pages^ `:` type($pages) `)`)?
    (`list` `(` $list^ `:` type($list) `)`)?
    (`notes` `(` $notes^ `:` type($notes) `)`)? (`fleeting` $fleeting^)? attr-dict
    `:` type($buffer) `->` qualified(type($ring))
  }];
  let hasVerifier = 1;
}

def Tile_RelayOp : Tile_Op<"relay"> {
  let summary = "Moves the next slot of one ring to another, changing its form";
  let description = [{
    Widens the tile to the second ring's type, or transposes it. The notes go
    along. Gives false, and does nothing, if the first ring has been closed.
  }];
  let arguments = (ins Tile_RingType:$from, Tile_RingType:$to,
                       UnitAttr:$transposed);
  let results = (outs I1:$isOpen);
  let assemblyFormat = [{
    $from `to` $to (`transposed` $transposed^)? attr-dict
    `:` qualified(type($from)) `to` qualified(type($to))
  }];
  let hasVerifier = 1;
}

def Tile_CloseOp : Tile_Op<"close"> {
  let summary = "Tells the relay of a ring that nothing more will be pushed";
  let arguments = (ins Tile_RingType:$ring);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def Tile_AcquireOp : Tile_Op<"acquire", [
    TypesMatchWith<"the result is the ring's tile", "ring", "tile",
                   "::llvm::cast<RingType>($_self).getTile()">]> {
  let summary = "Waits for the next slot's tile and notes";
  let arguments = (ins Tile_RingType:$ring);
  let results = (outs Tile_SharedType:$tile, Tile_Notes:$notes);
  let assemblyFormat = [{
    $ring (`notes` `(` type($notes)^ `)`)? attr-dict `:` qualified(type($ring))
  }];
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Frees the slot of an acquired tile";
  let arguments = (ins Tile_SharedType:$tile);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "Copies a tile from shared memory to registers";
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$tile);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $tile attr-dict `:` qualified(type($tile)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WriteOp : Tile_Op<"write", [
    TypesMatchWith<"the result is the ring's tile", "ring", "tile",
                   "::llvm::cast<RingType>($_self).getTile()">]> {
  let summary = "Copies a tile from registers to a ring's next slot";
  let description = [{
    Each warp writes its own rows, and sees the others' after a `tile.sync`. It
    does not wait for the slot: with two slots, a sync for each write is enough.
  }];
  let arguments = (ins Tile_Tensor:$value, Tile_RingType:$ring);
  let results = (outs Tile_SharedType:$tile);
  let assemblyFormat = [{
    $value `,` $ring attr-dict `:` type($value) `->` qualified(type($ring))
  }];
  let hasVerifier = 1;
}

def Tile_SyncOp : Tile_Op<"sync"> {
  let summary = "Waits for all the warps that compute";
  let assemblyFormat = "attr-dict";
}

def Tile_ArriveOp : Tile_Op<"arrive"> {
  let summary = "The first half of a `tile.sync`, which does not wait";
  let description = [{ The dot that makes `after` has then read its operands. }];
  let arguments = (ins Optional<Tile_Tensor>:$after);
  let assemblyFormat = "(`after` $after^ `:` type($after))? attr-dict";
}

def Tile_WaitOp : Tile_Op<"wait"> {
  let summary = "Waits until all warps have made the `tile.arrive` before it";
  let assemblyFormat = "attr-dict";
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Waits for a free slot, and fills it with notes alone";
  let arguments = (ins Tile_RingType:$ring, Tile_Notes:$notes);
  let assemblyFormat = [{
    $ring `notes` `(` $notes `:` type($notes) `)` attr-dict
    `:` qualified(type($ring))
  }];
}

def Tile_ReceiveOp : Tile_Op<"receive"> {
  let summary = "Waits for the next slot's notes, and frees it";
  let arguments = (ins Tile_RingType:$ring);
  let results = (outs Tile_Notes:$notes);
  let assemblyFormat = [{
    $ring `notes` `(` type($notes) `)` attr-dict `:` qualified(type($ring))
  }];
}

def Tile_BallotOp : Tile_Op<"ballot", [NoMemoryEffect]> {
  let summary = "One bit from each of a warp's 32 lanes";
  let arguments = (ins I1:$bit);
  let results = (outs I32:$result);
  let assemblyFormat = "$bit attr-dict";
}

#endif // FLASHMSA_TILE_MEMORY_OPS_TD
