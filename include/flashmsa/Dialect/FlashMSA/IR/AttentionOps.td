#ifndef FLASHMSA_ATTENTION_OPS_TD
#define FLASHMSA_ATTENTION_OPS_TD

include "flashmsa/Dialect/FlashMSA/IR/AttentionInterface.td"
include "flashmsa/Dialect/FlashMSA/IR/FlashMSABase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FlashMSA_OffsetKinds : DefaultValuedOptionalAttr<
    ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<7>]>, "0">;

class FlashMSA_AttentionLikeOp<string mnemonic, list<Trait> traits = []>
    : FlashMSA_Op<mnemonic, traits # [
        FlashMSA_AttentionOpInterface, RecursiveMemoryEffects,
        DeclareOpInterfaceMethods<OpAsmOpInterface,
            ["getAsmResultNames", "getAsmBlockArgumentNames"]>]> {
  let regions = (region MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$score);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def FlashMSA_AttentionOp : FlashMSA_AttentionLikeOp<"attention"> {
  let summary = "softmax(mask(score(scale · Q Kᵀ))) V";
  let description = [{
    Operands are [batch, heads, length, dim]. Query head `h` reads key and
    value head `h / (q_heads / kv_heads)`. `scale` defaults to 1/√dim.

    The `score` region changes each scaled score. The `mask` region yields true
    for the pairs that take part in the softmax. A row with no such pair has
    output 0 and log-sum-exp −∞.

    Regions see `head_offset`, `q_offset` and `kv_offset` added to the head,
    the query's row and the key's row. With a `q_offset`, named masks do no
    alignment of their own.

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
    2. They have the same batch size.
    3. Key and value have the same number of heads and the same length.
    4. The query's heads are a whole multiple of the key's.
    5. Query and key have the same dim. Both dims lie in 1 to 256.
    6. Lengths, heads and the batch size are below 2³¹.
    7. The output is [batch, q_heads, q_length, value_dim], of the query's
       element type or f32.
    8. The log-sum-exp is [batch, q_heads, q_length] of f32.
    9. `mask` takes four indices and yields i1. `score` takes f32 and four
       indices and yields f32.
    10. No op in a region writes memory.
    11. An offset is an index. `q_offset` and `kv_offset` may instead be [batch]
        of index, i32 or i64.

    Sizes that are dynamic are checked when the compiled function is called.
  }];

  let arguments = (ins AnyRankedTensor:$query, AnyRankedTensor:$key,
                       AnyRankedTensor:$value,
                       Variadic<AnyType>:$scale_and_offsets,
                       FlashMSA_OffsetKinds:$offset_kinds);
  let results = (outs AnyRankedTensor:$output, AnyRankedTensor:$lse);
  let extraClassDeclaration = [{
    ::mlir::TypedValue<::mlir::FloatType> getScale();
    void eraseOffsets();
  }];
}

def FlashMSA_AttentionBackwardOp : FlashMSA_AttentionLikeOp<
    "attention_backward", [AttrSizedOperandSegments]> {
  let summary = "The gradients of attention";
  let description = [{
    Takes the operands, the regions and the results of a `flashmsa.attention`,
    and the gradients of those results. For each pair that takes part,

        p = exp(score − lse)
        dscore = p · (dout·v − dout·out + dlse)

    and the chain rule leads from there through the score region. Other pairs
    add exactly 0 to every gradient. `out` and `lse` may come from more keys
    than the op has: the gradients of disjoint sets of keys then add.

    `wrt` lists the values that the score region uses and that get a gradient
    too. The region takes them as further arguments, so that no rewrite can
    separate them from their uses. Text may leave those arguments out and use
    the values themselves. A clamped read adds to the entry that it read.

    With `deterministic`, the same operands always give the same bits.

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

    12. The output's gradient has the output's shape and element type.
    13. The log-sum-exp's gradient has the log-sum-exp's shape, and is of f32.
    14. The first three results have the shapes and the element type of query,
        key and value.
    15. Each `wrt` operand is a float, or a tensor or buffer of floats. The
        score region has an argument of its type.
    16. Each has a result of its shape and of f32. A scalar's has rank 0.
  }];

  let arguments = (ins AnyRankedTensor:$query, AnyRankedTensor:$key,
                       AnyRankedTensor:$value, AnyRankedTensor:$output,
                       AnyRankedTensor:$lse, AnyRankedTensor:$output_grad,
                       Optional<AnyRankedTensor>:$lse_grad,
                       Optional<F32>:$scale, Variadic<AnyType>:$wrt,
                       Variadic<AnyType>:$given_offsets,
                       FlashMSA_OffsetKinds:$offset_kinds,
                       UnitAttr:$deterministic);
  let results = (outs AnyRankedTensor:$query_grad, AnyRankedTensor:$key_grad,
                      AnyRankedTensor:$value_grad,
                      Variadic<AnyRankedTensor>:$wrt_grads);
  let extraClassDeclaration = "void eraseOffsets();";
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

def FlashMSA_YieldOp : FlashMSA_Op<"yield", [
    Pure, Terminator, ParentOneOf<["AttentionOp", "AttentionBackwardOp"]>]> {
  let summary = "The result of a mask or score region";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // FLASHMSA_ATTENTION_OPS_TD
