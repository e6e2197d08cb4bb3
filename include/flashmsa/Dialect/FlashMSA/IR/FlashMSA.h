//===- FlashMSA.h - The flashmsa dialect ------------------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_FLASHMSA_IR_FLASHMSA_H
#define FLASHMSA_DIALECT_FLASHMSA_IR_FLASHMSA_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <array>

namespace mlir::flashmsa {

/// The axes of queries, keys, values and outputs. The first three are also the
/// axes of a log-sum-exp.
enum Axis : uint8_t { kBatch, kHeads, kLength, kDim };

/// What errors call the size along `axis`.
StringRef getAxisName(Axis axis);

constexpr int64_t kMaxHeadDim = 256;
/// The greatest length, number of heads and batch size.
constexpr int64_t kMaxExtent = INT32_MAX;

/// The optional last operands of attention, in their order. Stored ops number
/// them so.
enum Clause : uint8_t {
  kHeadOffset,
  kQueryOffset,
  kKeyOffset,
  kQueryLengths,
  kKeyLengths,
  kQueryStarts,
  kKeyStarts,
  kPageTable,
  kKeyPositions,
  kSinks,
  kQueryScale,
  kKeyScale,
  kValueScale
};
constexpr std::array kClauses = {
    kHeadOffset,  kQueryOffset, kKeyOffset, kQueryLengths, kKeyLengths,
    kQueryStarts, kKeyStarts,   kPageTable, kKeyPositions, kSinks,
    kQueryScale,  kKeyScale,    kValueScale};

/// The clauses that only change the positions which regions see.
constexpr std::array kPositionClauses = {kHeadOffset, kQueryOffset, kKeyOffset,
                                         kKeyPositions};

StringRef getKeyword(Clause clause);

/// What an axis of a clause's tensor runs along.
enum class ClauseAxis : uint8_t {
  Sequences,
  /// One more than the sequences.
  Boundaries,
  QueryHeads,
  KeyHeads,
  /// The most keys that a sequence can have.
  Capacity,
  Pages
};

/// The axes of a tensor of the rank `rank` for `clause`. They are of another
/// number if it cannot have that rank.
SmallVector<ClauseAxis> getAxes(Clause clause, int64_t rank);

/// Whether an axis of size 1 stands for any size.
constexpr bool broadcasts(Clause clause) {
  return clause == kKeyPositions || clause >= kQueryScale;
}

/// The attribute that names the one kernel to compile: "short" or "long".
constexpr llvm::StringLiteral kQueriesAttrName = "flashmsa.queries";
/// The unit attribute that keeps rounding errors out of dout·out.
constexpr llvm::StringLiteral kPreciseAttrName = "flashmsa.precise";

struct MaskParameter {
  llvm::StringLiteral name;
  int64_t least;
};

namespace detail {
LogicalResult verifyNamedMask(Operation *op, ArrayRef<MaskParameter> list,
                              ArrayRef<int64_t> statics, ValueRange dynamics);
} // namespace detail

/// The trait of the ops that abbreviate a common mask.
template <typename ConcreteOp>
class NamedMask : public OpTrait::TraitBase<ConcreteOp, NamedMask> {
public:
  /// The op's parameters, in the order in which they are written.
  SmallVector<OpFoldResult> getParameters() {
    auto op = cast<ConcreteOp>(this->getOperation());
    return getMixedValues(op.getStaticParameters(), op.getDynamicParameters(),
                          op.getContext());
  }

  static LogicalResult verifyTrait(Operation *op) {
    auto mask = cast<ConcreteOp>(op);
    return detail::verifyNamedMask(op, ConcreteOp::getParameterList(),
                                   mask.getStaticParameters(),
                                   mask.getDynamicParameters());
  }
};

ParseResult
parseMaskParameters(OpAsmParser &parser,
                    SmallVectorImpl<OpAsmParser::UnresolvedOperand> &dynamics,
                    DenseI64ArrayAttr &statics, ArrayRef<MaskParameter> list);
void printMaskParameters(OpAsmPrinter &printer, Operation *op,
                         ValueRange dynamics, ArrayRef<int64_t> statics,
                         ArrayRef<MaskParameter> list);

ParseResult parseMaskRegion(OpAsmParser &parser, Region &mask);
void printMaskRegion(OpAsmPrinter &printer, Operation *op, Region &mask);

/// For a pass that would take shards for whole sequences. Fails, with an error,
/// if `root` holds attention on shards.
LogicalResult verifyHasNoShards(Operation *root);

} // namespace mlir::flashmsa

#include "flashmsa/Dialect/FlashMSA/IR/AttentionInterface.h.inc"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSADialect.h.inc"
#include "flashmsa/Dialect/FlashMSA/IR/ScoringInterface.h.inc"

#define GET_TYPEDEF_CLASSES
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSATypes.h.inc"

#define GET_OP_CLASSES
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSAOps.h.inc"

namespace mlir::flashmsa {

/// Fails, with an error at `op`, if it has something that only the forward pass
/// can take.
LogicalResult verifyHasBackward(AttentionOpInterface op);

} // namespace mlir::flashmsa

#endif // FLASHMSA_DIALECT_FLASHMSA_IR_FLASHMSA_H
