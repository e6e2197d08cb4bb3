//===- Bufferize.cpp - Ops that only read, among buffers ------------------===//
//
// These ops have no form on buffers: the passes that lower them look through
// `to_tensor` and `to_buffer`. The model tells upstream's analysis that they
// need no copies, and puts them between those two.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/ExternalModels.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

namespace mlir::flashmsa {

using bufferization::AnalysisState;
using bufferization::ToTensorOp;

/// Each `to_tensor` in the input of the analysis is `restrict`, and none that
/// bufferization makes.
static bool awaitsBuffer(Value value) {
  auto view = value.getDefiningOp<ToTensorOp>();
  return isa<TensorType>(value.getType()) && (!view || view.getRestrict());
}

namespace {

template <typename Op>
struct ReaderModel
    : bufferization::BufferizableOpInterface::ExternalModel<ReaderModel<Op>,
                                                            Op> {
  static bool bufferizesToMemoryRead(Operation *, OpOperand &,
                                     const AnalysisState &) {
    return true;
  }
  static bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                                      const AnalysisState &) {
    return false;
  }
  static bool bufferizesToAllocation(Operation *, Value value) {
    return isa<OpResult>(value);
  }
  static bufferization::AliasingValueList
  getAliasingValues(Operation *, OpOperand &, const AnalysisState &) {
    return {};
  }
  static bufferization::AliasingOpOperandList
  getAliasingOpOperands(Operation *, Value, const AnalysisState &) {
    return {};
  }
  static bool hasTensorSemantics(Operation *op) {
    return llvm::any_of(op->getOperands(), awaitsBuffer);
  }

  static LogicalResult
  bufferize(Operation *op, RewriterBase &rewriter,
            const bufferization::BufferizationOptions &options,
            bufferization::BufferizationState &state) {
    for (OpOperand &operand : op->getOpOperands()) {
      if (!awaitsBuffer(operand.get()))
        continue;
      FailureOr<Value> buffer =
          getBuffer(rewriter, operand.get(), options, state);
      if (failed(buffer))
        return failure();
      Value view = ToTensorOp::create(rewriter, op->getLoc(),
                                      operand.get().getType(), *buffer);
      rewriter.modifyOpInPlace(op, [&] { operand.set(view); });
    }
    return success();
  }
};

} // namespace

template <typename... Ops>
static void attachReaderModels(MLIRContext &context) {
  (Ops::template attachInterface<ReaderModel<Ops>>(context), ...);
}

void registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FlashMSADialect *) {
    attachReaderModels<AttentionOp, AttentionBackwardOp, MergeOp, RoundOutputOp,
                       RestoreOutputOp, BlockScoresOp, TopKOp, CutoffOp,
                       GroupEntropyOp, GlobalTokensAtOp, DocumentsOp, BlocksOp,
                       SelectedOp, SparseAllReduceOp, SparseReduceScatterOp,
                       SparseAllGatherOp>(*context);
    context->loadDialect<bufferization::BufferizationDialect>();
  });
}

} // namespace mlir::flashmsa
