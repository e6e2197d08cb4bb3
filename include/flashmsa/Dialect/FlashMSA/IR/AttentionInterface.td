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
    InterfaceMethod<"The bit `1 << clause` is set for each `Clause` given.",
                    "uint32_t", "getOffsetKinds">,
    InterfaceMethod<"Removes a clause, if the op has it.", "void",
                    "eraseClause", (ins "::mlir::flashmsa::Clause":$clause)>,
    InterfaceMethod<"What the score region takes after the pair's position.",
                    "::mlir::OperandRange", "getWrt", (ins), "", [{
      return $_op->getOperands().take_front(0);
    }]>
  ];
  let extraSharedClassDeclaration = [{
    /// The operand of `clause`, or null. The clauses are the last operands.
    ::mlir::OpOperand *getClauseOperand(::mlir::flashmsa::Clause clause) {
      uint32_t remaining = $_op.getOffsetKinds() >> clause;
      if (!(remaining & 1))
        return nullptr;
      return &$_op->getOpOperands().take_back(::llvm::popcount(remaining))[0];
    }

    /// The value of `clause`, or null.
    ::mlir::Value getClause(::mlir::flashmsa::Clause clause) {
      ::mlir::OpOperand *operand = getClauseOperand(clause);
      return operand ? operand->get() : nullptr;
    }

    /// The weight region, or null.
    ::mlir::Region *getWeight() {
      return $_op->getNumRegions() > 2 ? &$_op->getRegion(2) : nullptr;
    }

    /// The arguments b, h, i and j of one of the op's regions.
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
