#ifndef FLASHMSA_ATTENTION_OPS_TD
#define FLASHMSA_ATTENTION_OPS_TD

include "flashmsa/Dialect/FlashMSA/IR/AttentionInterface.td"
include "flashmsa/Dialect/FlashMSA/IR/FlashMSABase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// A bit for each `Clause`. The name is that which stored ops have.
def FlashMSA_OffsetKinds : DefaultValuedOptionalAttr<
    ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<8191>]>, "0">;

class FlashMSA_AttentionLikeOp<string mnemonic, list<Trait> traits = []>
    : FlashMSA_Op<mnemonic, traits # [
        FlashMSA_AttentionOpInterface, RecursiveMemoryEffects,
        DeclareOpInterfaceMethods<OpAsmOpInterface,
            ["getAsmResultNames", "getAsmBlockArgumentNames"]>]> {
  let regions = (region MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$score,
                        VariadicRegion<SizedRegion<1>>:$weight_regions);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let hasCanonicalizer = 1;
}

def FlashMSA_AttentionOp : FlashMSA_AttentionLikeOp<"attention"> {
  let summary = "softmax(mask(score(scale · Q Kᵀ))) V";
  let description = [{
    Operands are [batch, heads, length, dim]. Query head `h` reads key and
    value head `h / (q_heads / kv_heads)`. `scale` defaults to 1/√dim.

    The `score` region changes each scaled score. The `mask` region yields true
    for the pairs that take part in the softmax. A row with no such pair has
    output 0 and log-sum-exp −∞. The `weight` region yields a factor for each
    pair's weight after the softmax, which leaves the log-sum-exp as it is.

    Regions see `head_offset`, `q_offset` and `kv_offset` added to the head,
    the query's row and the key's row. With a `q_offset`, named masks do no
    alignment of their own. With `kv_positions`, they see its entry in place of
    the key's row.

    Queries, and keys with their values, are each dense or packed
    (`cu_seqlens_q`, `cu_seqlens_kv`). Keys may instead be paged (`page_table`).
    `q_lengths` and `kv_lengths` say how many rows of each sequence are in use.
    Regions see the sequence as the batch, and rows counted from its start.

    `sinks` adds a logit for each head to the denominator. `q_scale`, `k_scale`
    and `v_scale` multiply the elements of each sequence and head.

    The unit attribute `flashmsa.precise` is for an output of f32 that a
    backward op will take. It keeps the rounding of a row's greatest weight out
    of it. A backward op that is derived from this one has the attribute too.

    Regions may use values from above and hold any op that writes no memory.
    In them, indices into a table are clamped to it, and an integer division
    or remainder by zero divides by one instead.

    ```mlir
    %out, %lse = flashmsa.attention %q, %k, %v scale(%scale)
        mask(%b, %h, %i, %j) {
          %past = arith.cmpi sle, %j, %i : index
          flashmsa.yield %past : i1
        }
        score(%s, %b, %h, %i, %j) {
          %capped = math.tanh %s : f32
          flashmsa.yield %capped : f32
        }
        : (tensor<?x8x?x64xf16>, tensor<?x2x?x64xf16>, tensor<?x2x?x64xf16>)
          -> (tensor<?x8x?x64xf16>, tensor<?x8x?xf32>)
    ```

    Constraints:

    1. Query, key and value have rank 4 and one element type: f16, bf16 or f32.
       Or key and value are of f8E4M3FN or f8E4M3FNUZ, and the query of that,
       f16 or bf16.
    2. Key and value have the same batch size. That of a dense operand is the
       number of sequences, and that of a packed one is 1.
    3. Key and value have the same number of heads and the same length.
    4. The query's heads are a whole multiple of the key's.
    5. Query and key have the same dim. Both dims lie in 1 to 256.
    6. Lengths, heads and the batch size are below 2³¹.
    7. The output is [batch, q_heads, q_length, value_dim], of the query's
       element type or f32. With keys of FP8 it is of f16, bf16 or f32.
    8. The log-sum-exp is [batch, q_heads, q_length] of f32.
    9. `mask` takes four indices and yields i1. `score` takes f32 and four
       indices and yields f32. `weight` takes four indices and yields f32.
    10. No op in a region writes memory.
    11. The clauses have these types, where an integer is index, i32 or i64:
        - an offset is an index, or for rows [sequences] of integers;
        - lengths are [sequences], and `cu_seqlens` [sequences + 1] of integers;
        - `page_table` is [sequences, pages] of integers, and excludes
          `cu_seqlens_kv`. The key's length is the size of a page, a power of
          two, and pages × that size is below 2³¹. If the table has an entry,
          the key has a page;
        - `kv_positions` is [sequences, kv_heads, capacity] or [sequences,
          capacity] of integers. It needs `q_offset` and excludes `kv_offset`;
        - `sinks` is [q_heads] of f16, bf16 or f32;
        - a scale is [sequences, its operand's heads] of f32.

        In `kv_positions` and the scales, an axis of size 1 is broadcast.

    Sizes that are dynamic are checked when the compiled function is called.
  }];

  let arguments = (ins AnyRankedTensor:$query, AnyRankedTensor:$key,
                       AnyRankedTensor:$value,
                       Variadic<AnyType>:$scale_and_clauses,
                       FlashMSA_OffsetKinds:$offset_kinds);
  let results = (outs AnyRankedTensor:$output, AnyRankedTensor:$lse);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$query, "::mlir::Value":$key,
                   "::mlir::Value":$value, CArg<"::mlir::Value", "{}">:$scale)>
  ];
  let extraClassDeclaration = [{
    /// Gives the op a region that yields what `body` makes of its arguments.
    using Body = ::llvm::function_ref<::mlir::Value(::mlir::ValueRange)>;
    void buildMask(::mlir::OpBuilder &builder, Body body);
    void buildScore(::mlir::OpBuilder &builder, Body body);

    ::mlir::TypedValue<::mlir::FloatType> getScale();
    void eraseClause(Clause clause);
  }];
}

def FlashMSA_AttentionBackwardOp : FlashMSA_AttentionLikeOp<
    "attention_backward", [AttrSizedOperandSegments]> {
  let summary = "The gradients of attention";
  let description = [{
    Takes the operands, the regions and the results of a `flashmsa.attention`,
    and the gradients of those results. For each pair that takes part,

        p = exp(score − lse)
        dscore = p · (weight · dout·v − dout·out + dlse)

    and the chain rule leads from there through the score region. Other pairs
    add exactly 0 to every gradient. `out` and `lse` may come from more keys
    than the op has: the gradients of disjoint sets of keys then add.

    `wrt` lists the values that the score region uses and that get a gradient
    too. The region takes them as further arguments, so that no rewrite can
    separate them from their uses. Text may leave those arguments out and use
    the values themselves. A clamped read adds to the entry that it read.

    With `sinks`, the last result is their gradient: for each head, the sum over
    the rows in use of −exp(sink − lse) · (dout·out − dlse).

    With `deterministic`, the same operands always give the same bits.

    With the unit attribute `flashmsa.precise`, a row whose keys are all in the
    op takes dout·out as Σ p · weight · dout·v, without the rounding of `out`.
    So does every op of 16 bits with `wrt`.

    ```mlir
    %dq, %dk, %dv, %dbias = flashmsa.attention_backward
        %q, %k, %v, %out, %lse, %dout wrt(%bias : tensor<?x?xf32>)
        score(%s, %b, %h, %i, %j) {
          %x = tensor.extract %bias[%i, %j] : tensor<?x?xf32>
          %biased = arith.addf %s, %x : f32
          flashmsa.yield %biased : f32
        }
        : (!data, !data, !data, !data, tensor<?x8x?xf32>, !data)
          -> (!data, !data, !data, tensor<?x?xf32>)
    ```

    Constraints 1 to 11 are those of `flashmsa.attention`. Further:

    12. The output's gradient has the output's shape, and the element type of
        the output or of the query.
    13. The log-sum-exp's gradient has the log-sum-exp's shape, and is of f32.
    14. The first three results have the shapes of query, key and value, and
        their element type. Or all three are of f32, for parts that will add.
    15. Each `wrt` operand is a float, or a tensor or buffer of floats. The
        score region has an argument of its type.
    16. Each has a result of its shape and of f32. A scalar's has rank 0.
        `sinks` has one more, of its shape and of f32.
    17. There is no `page_table`, no scale of an operand, and no FP8.
  }];

  let arguments = (ins AnyRankedTensor:$query, AnyRankedTensor:$key,
                       AnyRankedTensor:$value, AnyRankedTensor:$output,
                       AnyRankedTensor:$lse, AnyRankedTensor:$output_grad,
                       Optional<AnyRankedTensor>:$lse_grad,
                       Optional<F32>:$scale, Variadic<AnyType>:$wrt,
                       Variadic<AnyType>:$clauses,
                       FlashMSA_OffsetKinds:$offset_kinds,
                       UnitAttr:$deterministic);
  let results = (outs AnyRankedTensor:$query_grad, AnyRankedTensor:$key_grad,
                      AnyRankedTensor:$value_grad,
                      Variadic<AnyRankedTensor>:$further_grads);
  let extraClassDeclaration = [{
    void eraseClause(Clause clause);
    ::mlir::ResultRange getWrtGrads();
    /// Null without `sinks`.
    ::mlir::Value getSinksGrad();
    /// Whether every row must take dout·out from its weights.
    bool isPrecise();
  }];
}

def FlashMSA_MergeOp : FlashMSA_Op<"merge", [
    Pure, SameVariadicOperandSize,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Joins attention over disjoint sets of keys";
  let description = [{
    Weighs each part by its share of the softmax's denominator. A part whose
    log-sum-exp is −∞ in a row adds nothing to that row, whatever its output.

    ```mlir
    %out, %lse = flashmsa.merge outputs(%a, %b) lses(%a_lse, %b_lse)
        : (tensor<1x8x?x64xf32>, tensor<1x8x?x64xf32>,
           tensor<1x8x?xf32>, tensor<1x8x?xf32>)
          -> (tensor<1x8x?x64xbf16>, tensor<1x8x?xf32>)
    ```

    Constraints:

    1. There is at least one part, and a log-sum-exp for each.
    2. The parts and the output have one shape, of rank 4, and are each of
       f16, bf16 or f32.
    3. Every log-sum-exp has that shape without the last axis, and is of f32.
  }];

  let arguments = (ins Variadic<AnyRankedTensor>:$outputs,
                       Variadic<AnyRankedTensor>:$lses);
  let results = (outs AnyRankedTensor:$output, AnyRankedTensor:$lse);

  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def FlashMSA_DropoutOp : FlashMSA_Op<"dropout", [NoMemoryEffect]> {
  let summary = "0 for a random share `rate` of the pairs, else 1 / (1 − rate)";
  let description = [{
    The factor for a `weight` region. It is a function of its operands alone,
    so it is the same in every pass and on every target. A rate of 1 or more
    gives 0 everywhere. A rate of 0 or less, or NaN, gives 1.

    ```mlir
    %w = flashmsa.dropout %b, %h, %i, %j rate %rate seed %seed
    ```
  }];
  let arguments = (ins Index:$batch, Index:$head, Index:$query, Index:$key,
                       F32:$rate, I64:$seed);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $batch `,` $head `,` $query `,` $key `rate` $rate `seed` $seed attr-dict
  }];
  let hasVerifier = 1;
}

def FlashMSA_YieldOp : FlashMSA_Op<"yield", [
    Pure, Terminator, ParentOneOf<["AttentionOp", "AttentionBackwardOp",
                                   "BlockScoresOp", "GroupEntropyOp"]>]> {
  let summary = "The result of a mask, score or weight region";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // FLASHMSA_ATTENTION_OPS_TD
