#ifndef FLASHMSA_ATTENTION_INTERFACE_TD
#define FLASHMSA_ATTENTION_INTERFACE_TD

include "mlir/IR/Interfaces.td"

class FlashMSA_TensorGetter<string description, string name> : InterfaceMethod<
    description, "::mlir::TypedValue<::mlir::RankedTensorType>", name>;

def FlashMSA_AttentionOpInterface : OpInterface<"AttentionOpInterface"> {
  let cppNamespace = "::mlir::flashmsa";
  let description = [{
    What the forward and the backward pass of attention have in common.
  }];
  let methods = [
    FlashMSA_TensorGetter<"The queries.", "getQuery">,
    FlashMSA_TensorGetter<"The keys.", "getKey">,
    FlashMSA_TensorGetter<"The values.", "getValue">,
    FlashMSA_TensorGetter<"The forward pass's output.", "getOutput">,
    FlashMSA_TensorGetter<"The forward pass's log-sum-exp.", "getLse">,
    InterfaceMethod<"The scale, or null for 1/√dim.",
                    "::mlir::TypedValue<::mlir::FloatType>", "getScale">,
    InterfaceMethod<"The mask region, which may be empty.",
                    "::mlir::Region &", "getMask">,
    InterfaceMethod<"The score region, which may be empty.",
                    "::mlir::Region &", "getScore">,
    InterfaceMethod<"The bit `1 << offset` is set for each `Offset` given.",
                    "uint32_t", "getOffsetKinds">,
    InterfaceMethod<"Removes the offsets.", "void", "eraseOffsets">,
    InterfaceMethod<"What the score region takes after the pair's position.",
                    "::mlir::OperandRange", "getWrt", (ins), "", [{
      return $_op->getOperands().take_front(0);
    }]>
  ];
  let extraSharedClassDeclaration = [{
    /// The offsets are the last operands.
    ::mlir::flashmsa::Offsets getOffsets() {
      ::mlir::flashmsa::Offsets offsets;
      ::mlir::Operation *op = $_op.getOperation();
      uint32_t kinds = $_op.getOffsetKinds();
      unsigned next = op->getNumOperands() - ::llvm::popcount(kinds);
      for (auto [n, offset] : ::llvm::enumerate(offsets))
        if (kinds >> n & 1)
          offset = op->getOperand(next++);
      return offsets;
    }

    /// The arguments b, h, i and j of the mask or the score region.
    ::mlir::Block::BlockArgListType getPosition(::mlir::Region &region) {
      return region.getArguments().slice(&region == &$_op.getScore(), 4);
    }

    /// The arguments of the score region that stand for `getWrt`.
    ::mlir::Block::BlockArgListType getWrtArguments() {
      return $_op.getScore().getArguments().take_back($_op.getWrt().size());
    }
  }];
}

#endif // FLASHMSA_ATTENTION_INTERFACE_TD
