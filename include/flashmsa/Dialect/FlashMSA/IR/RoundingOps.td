#ifndef FLASHMSA_ROUNDING_OPS_TD
#define FLASHMSA_ROUNDING_OPS_TD

include "flashmsa/Dialect/FlashMSA/IR/FlashMSABase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FlashMSA_WideOutput : 4DTensorOf<[F32]>;
def FlashMSA_NarrowOutput : 4DTensorOf<[F16, BF16]>;
def FlashMSA_RemainderFitsOutput : TypesMatchWith<
    "the remainder has the output's shape and is of bf16", "output", "remainder",
    "::llvm::cast<::mlir::ShapedType>($_self).clone("
    "::mlir::BFloat16Type::get($_self.getContext()))">;

def FlashMSA_RoundOutputOp : FlashMSA_Op<"round", [
    Pure, AllShapesMatch<["input", "output"]>,
    FlashMSA_RemainderFitsOutput,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "An output in 16 bits, and what rounding it has lost";
  let description = [{
    `output` is the nearest value of its type, and `remainder` the nearest bf16
    to `input − output`, for which f16 lacks the range. Where the output is not
    finite, nor is the remainder.

    A forward pass keeps the remainder so that its backward pass can
    `flashmsa.restore` the output. If this op is the only user of the output of
    attention or of a merge, their kernels write both results, and the tensor
    of f32 never exists.

    ```mlir
    %out, %remainder = flashmsa.round %wide
        : tensor<1x8x?x64xf32> to tensor<1x8x?x64xbf16>
    ```

    Constraints:

    1. The input is of f32 and has rank 4.
    2. The results have its shape. The output is of f16 or bf16, and the
       remainder of bf16.
  }];

  let arguments = (ins FlashMSA_WideOutput:$input);
  let results = (outs FlashMSA_NarrowOutput:$output,
                      4DTensorOf<[BF16]>:$remainder);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($output)";
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      setName(getOutput(), "out");
      setName(getRemainder(), "remainder");
    }
  }];
}

def FlashMSA_RestoreOutputOp : FlashMSA_Op<"restore", [
    Pure, AllShapesMatch<["output", "result"]>,
    FlashMSA_RemainderFitsOutput]> {
  let summary = "The sum, in f32, of the results of `flashmsa.round`";
  let description = [{
    If only backward ops use the result, as their `out`, they read the operands
    instead, and the tensor of f32 never exists.

    ```mlir
    %wide = flashmsa.restore %out, %remainder
        : tensor<1x8x?x64xbf16> to tensor<1x8x?x64xf32>
    ```

    Constraints:

    1. The operands have rank 4 and one shape. The output is of f16 or bf16,
       and the remainder of bf16.
    2. The result has their shape and is of f32.
  }];

  let arguments = (ins FlashMSA_NarrowOutput:$output,
                       4DTensorOf<[BF16]>:$remainder);
  let results = (outs FlashMSA_WideOutput:$result);
  let assemblyFormat = [{
    $output `,` $remainder attr-dict `:` type($output) `to` type($result)
  }];
}

#endif // FLASHMSA_ROUNDING_OPS_TD
