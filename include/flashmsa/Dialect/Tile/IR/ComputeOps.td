#ifndef FLASHMSA_TILE_COMPUTE_OPS_TD
#define FLASHMSA_TILE_COMPUTE_OPS_TD

include "flashmsa/Dialect/Tile/IR/TileBase.td"

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure]> {
  let summary = "Repeats a scalar, or a tile along its axes of extent 1";
  let arguments = (ins AnyType:$source);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_IotaOp : Tile_Op<"iota", [Pure, Tile_Ranges]> {
  let summary = "Positions from `first` on, as one row or one column";
  let description = [{ Positions stop at 2³¹ − 1. }];
  let arguments = (ins Index:$first);
  let results = (outs Tile_TensorOf<[Index]>:$result);
  let assemblyFormat = "$first attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_PrefixOp : Tile_Op<"prefix", [Pure]> {
  let summary = "True in the first `lengths[r]` columns of each row r";
  let description = [{ A length lies from 0 to the number of columns. }];
  let arguments = (ins Tile_TensorOf<[I32]>:$lengths);
  let results = (outs Tile_TensorOf<[I1]>:$result);
  let assemblyFormat = [{
    $lengths attr-dict `:` type($lengths) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MatchOp : Tile_Op<"match", [RecursiveMemoryEffects]> {
  let summary = "True where a row's key equals a column's";
  let description = [{
    `body` takes a column's number, from `first` on, and yields its key. The
    threads that share a column may run it once between them.
  }];
  let arguments = (ins Tile_TensorOf<[I1, I32, I64]>:$keys, Index:$first);
  let results = (outs Tile_TensorOf<[I1]>:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $keys `from` $first attr-dict `:` type($keys) `->` type($result) $body
  }];
  let hasRegionVerifier = 1;
}

def Tile_MapOp : Tile_Op<"map", [RecursiveMemoryEffects, Tile_Ranges]> {
  let summary = "Runs scalar code for each element";
  let description = [{
    The inputs are broadcast to the result's shape. Code that depends only on
    a row or only on a column runs once for it. The only write allowed is a
    `memref.atomic_rmw` whose result is unused, and updates of one place may be
    combined.
  }];
  let arguments = (ins Variadic<Tile_Tensor>:$inputs);
  let results = (outs Tile_Tensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $inputs `)` attr-dict `:` functional-type($inputs, $result) $body
  }];
  let hasRegionVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Combines the columns of each row";
  let description = [{
    With n columns in the result, column c combines the source's columns c,
    c + n, c + 2n and so on. If n is a multiple of the layout's period, threads
    need not communicate. `max` ignores NaN.
  }];
  let arguments = (ins Tile_Reduction:$kind, Tile_TensorOf<[F32]>:$source);
  let results = (outs Tile_TensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $kind $source attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_AnyOp : Tile_Op<"any", [NoMemoryEffect]> {
  let summary = "Whether any row needs the code that this guards";
  let description = [{
    Each warp answers for its own rows. So the guarded code must leave the rows
    that do not need it correct, and must not talk to other warps.
  }];
  let arguments = (ins Tile_TensorOf<[I1]>:$rows);
  let results = (outs I1:$result);
  let assemblyFormat = "$rows attr-dict `:` type($rows)";
}

class Tile_DotBase<string mnemonic, Type result, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits> {
  let arguments = (ins AnyTypeOf<[Tile_Tensor, Tile_SharedType]>:$lhs,
                       AnyTypeOf<[Tile_Tensor, Tile_SharedType]>:$rhs,
                       Optional<Tile_TensorOf<[F32]>>:$accumulator,
                       UnitAttr:$lhs_transposed, UnitAttr:$rhs_transposed);
  let results = (outs result:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $lhs_transposed^)? `,`
    $rhs (`transposed` $rhs_transposed^)? (`plus` $accumulator^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_DotBase<"dot", Tile_TensorOf<[F32]>,
                              [MemoryEffects<[MemRead]>]> {
  let summary = "lhs · rhs + accumulator, where either may be transposed";
  let description = [{
    With a transposed `lhs`, the result may have further rows, fewer than as
    many again. Their values mean nothing.
  }];
}

def Tile_IssueOp : Tile_DotBase<"issue", Tile_FutureType> {
  let summary = "Starts a dot; its operands are in use until it is awaited";
}

def Tile_AwaitOp : Tile_Op<"await", [
    TypesMatchWith<"the result is the future's tile", "future", "result",
                   "::llvm::cast<FutureType>($_self).getTile()">]> {
  let summary = "Waits for a dot, leaving `pending` later ones running";
  let arguments = (ins Tile_FutureType:$future, I32Attr:$pending);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $future `pending` $pending attr-dict `:` qualified(type($future))
  }];
}

def Tile_TakeTurnOp : Tile_Op<"take_turn"> {
  let summary = "Waits until the previous group of warps has passed the turn";
  let assemblyFormat = "attr-dict";
}

def Tile_PassTurnOp : Tile_Op<"pass_turn"> {
  let summary = "Lets the next group of warps take its turn";
  let assemblyFormat = "attr-dict";
}

#endif // FLASHMSA_TILE_COMPUTE_OPS_TD
