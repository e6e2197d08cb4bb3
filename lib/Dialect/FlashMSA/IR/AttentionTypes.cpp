//===- AttentionTypes.cpp - Constraints on operands and results -----------===//
//
// The numbers in comments are those of the constraints in AttentionOps.td.
//
//===----------------------------------------------------------------------===//

#include "Clauses.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;

namespace {

/// An operand or result, with the name that errors give it.
struct Named {
  std::string name;
  RankedTensorType type;

  Named(const Twine &name, Value value)
      : name(name.str()), type(cast<RankedTensorType>(value.getType())) {}
};

} // namespace

StringRef flashmsa::getAxisName(Axis axis) {
  static constexpr std::array kNames = {"batch size", "head count", "length",
                                        "dim"};
  return kNames[axis];
}

static bool isFP8(const Named &data) {
  return isa<Float8E4M3FNType, Float8E4M3FNUZType>(data.type.getElementType());
}

static LogicalResult verifyData(Operation *op, const Named &data,
                                bool mayBeFP8 = false) {
  if (data.type.getRank() != 4)
    return op->emitOpError()
           << data.name << " has rank " << data.type.getRank()
           << "; give it the shape [batch, heads, length, dim]";
  if (!isa<Float16Type, BFloat16Type, Float32Type>(
          data.type.getElementType()) &&
      !(mayBeFP8 && isFP8(data)))
    return op->emitOpError()
           << data.name << " has element type " << data.type.getElementType()
           << "; use f16, bf16 or f32"
           << (mayBeFP8 ? ", or f8E4M3FN or f8E4M3FNUZ" : "");
  return success();
}

static LogicalResult verifyLse(Operation *op, const Named &lse) {
  if (lse.type.getRank() == 3 && lse.type.getElementType().isF32())
    return success();
  return op->emitOpError() << lse.name << " has type " << lse.type
                           << "; make it [batch, heads, length] of f32";
}

/// Checks that all `values` whose size along `axis` is static agree on it.
static LogicalResult verifySameSize(Operation *op, Axis axis,
                                    ArrayRef<Named> values) {
  const Named *first = nullptr;
  for (const Named &value : values) {
    if (value.type.isDynamicDim(axis))
      continue;
    if (!first)
      first = &value;
    if (first->type.getDimSize(axis) != value.type.getDimSize(axis))
      return op->emitOpError()
             << value.name << " has " << getAxisName(axis) << " "
             << value.type.getDimSize(axis) << " but " << first->name << " has "
             << first->type.getDimSize(axis) << "; make them equal";
  }
  return success();
}

static LogicalResult verifySameElement(Operation *op, const Named &value,
                                       const Named &model) {
  if (value.type.getElementType() == model.type.getElementType())
    return success();
  return op->emitOpError() << value.name << " has element type "
                           << value.type.getElementType() << " but "
                           << model.name << " has "
                           << model.type.getElementType()
                           << "; convert one of them";
}

static LogicalResult verifyForward(AttentionOpInterface op) {
  Named q("the query", op.getQuery()), k("the key", op.getKey()),
      v("the value", op.getValue()), out("the output", op.getOutput()),
      lse("the log-sum-exp", op.getLse());

  // (1), (7), (8): ranks and element types.
  for (const Named &data : {q, k, v})
    if (failed(verifyData(op, data, /*mayBeFP8=*/true)))
      return failure();
  if (failed(verifyData(op, out)) || failed(verifyLse(op, lse)))
    return failure();
  Type element = q.type.getElementType();
  bool hasNarrowKeys = isFP8(k) && !element.isF32() &&
                       (!isFP8(q) || element == k.type.getElementType());
  if ((!hasNarrowKeys && failed(verifySameElement(op, k, q))) ||
      failed(verifySameElement(op, v, hasNarrowKeys ? k : q)))
    return failure();
  if (Type type = out.type.getElementType();
      !hasNarrowKeys && type != element && !type.isF32())
    return op.emitOpError()
           << "the output has element type " << type << "; use " << element
           << ", as the query does, or f32";

  // (2), (3), (5), (7), (8): sizes that must agree.
  constexpr uint32_t kLayouts =
      1 << kQueryStarts | 1 << kKeyStarts | 1 << kPageTable;
  bool isDense = !(op.getOffsetKinds() & kLayouts);
  if ((isDense && failed(verifySameSize(op, kBatch, {q, k, v, out, lse}))) ||
      failed(verifySameSize(op, kBatch, {k, v})) ||
      failed(verifySameSize(op, kBatch, {q, out, lse})) ||
      failed(verifySameSize(op, kHeads, {k, v})) ||
      failed(verifySameSize(op, kLength, {k, v})) ||
      failed(verifySameSize(op, kDim, {q, k})) ||
      failed(verifySameSize(op, kHeads, {q, out, lse})) ||
      failed(verifySameSize(op, kLength, {q, out, lse})) ||
      failed(verifySameSize(op, kDim, {v, out})))
    return failure();

  // (4)
  int64_t qHeads = q.type.getDimSize(kHeads);
  for (const Named &data : {k, v}) {
    int64_t kvHeads = data.type.getDimSize(kHeads);
    if (qHeads > 0 && ShapedType::isStatic(kvHeads) &&
        (kvHeads == 0 || qHeads % kvHeads != 0))
      return op.emitOpError()
             << "the query has " << qHeads << " heads and " << data.name
             << " has " << kvHeads
             << "; make the first a whole multiple of the second";
  }

  // (5), (6): limits.
  for (const Named &data : {q, k, v}) {
    int64_t dim = data.type.getDimSize(kDim);
    if (dim == 0 || dim > kMaxHeadDim)
      return op.emitOpError() << data.name << " has dim " << dim
                              << "; use a dim from 1 to " << kMaxHeadDim;
    for (Axis axis : {kBatch, kHeads, kLength})
      if (data.type.getDimSize(axis) > kMaxExtent)
        return op.emitOpError()
               << data.name << " has " << getAxisName(axis) << " "
               << data.type.getDimSize(axis) << "; the limit is " << kMaxExtent;
  }

  if (Attribute precise = op->getDiscardableAttr(kPreciseAttrName);
      precise && !isa<UnitAttr>(precise))
    return op.emitOpError() << "has " << kPreciseAttrName << " = " << precise
                            << "; write it without a value, or leave it out";
  return success();
}

LogicalResult AttentionOp::verify() {
  bool hasScale = getScale() && getScale().getType().isF32();
  if (failed(verifyForward(*this)) ||
      failed(verifyClauses(*this, getScaleAndClauses().size() - hasScale)))
    return failure();
  if (Attribute queries = (*this)->getDiscardableAttr(kQueriesAttrName)) {
    auto name = dyn_cast<StringAttr>(queries);
    if (!name || (name != "short" && name != "long"))
      return emitOpError() << "has " << kQueriesAttrName << " = " << queries
                           << R"(; write "short" or "long")";
  }
  return success();
}

// (17)
LogicalResult flashmsa::verifyHasBackward(AttentionOpInterface op) {
  for (Clause clause : {kPageTable, kQueryScale, kKeyScale, kValueScale})
    if (op.getClause(clause))
      return op.emitOpError() << "has " << getKeyword(clause)
                              << ", and attention with it has no backward pass";
  if (isFP8({"the key", op.getKey()}))
    return op.emitOpError(
        "has keys of FP8, and attention with them has no backward pass");
  return success();
}

/// Checks that `gradient` has the shape of `value`, and `element`s.
static LogicalResult verifyGradient(Operation *op, const Twine &name,
                                    Value value, Value gradient, Type element) {
  auto shaped = dyn_cast<ShapedType>(value.getType());
  auto expected = RankedTensorType::get(
      shaped ? shaped.getShape() : ArrayRef<int64_t>(), element);
  if (getElementTypeOrSelf(gradient) == element &&
      succeeded(verifyCompatibleShape(gradient.getType(), expected)))
    return success();
  return op->emitOpError() << "the gradient of " << name << " has type "
                           << gradient.getType() << "; make it " << expected;
}

LogicalResult AttentionBackwardOp::verify() {
  if (failed(verifyForward(*this)) ||
      failed(verifyClauses(*this, getClauses().size())) ||
      failed(verifyHasBackward(*this)))
    return failure();

  // (12), (13), (14)
  auto verifyLike = [&](StringRef name, Value value, Value gradient) {
    return success(!gradient ||
                   succeeded(verifyGradient(*this, name, value, gradient,
                                            getElementTypeOrSelf(value))));
  };
  auto verifyResult = [&](StringRef name, Value value, Value gradient) {
    Type element = getElementTypeOrSelf(getQueryGrad());
    return element.isF32()
               ? verifyGradient(*this, name, value, gradient, element)
               : verifyLike(name, value, gradient);
  };
  Value model =
      getElementTypeOrSelf(getOutputGrad()) == getElementTypeOrSelf(getQuery())
          ? getQuery()
          : getOutput();
  if (failed(verifyGradient(*this, "the output", getOutput(), getOutputGrad(),
                            getElementTypeOrSelf(model))) ||
      failed(verifyLike("the log-sum-exp", getLse(), getLseGrad())) ||
      failed(verifyResult("the query", getQuery(), getQueryGrad())) ||
      failed(verifyResult("the key", getKey(), getKeyGrad())) ||
      failed(verifyResult("the value", getValue(), getValueGrad())))
    return failure();

  // (15), (16)
  if (!getWrt().empty() && getScore().empty())
    return emitOpError("has 'wrt' operands but no score region to use them");
  Value sinks = getClause(kSinks);
  if (getWrt().size() + (sinks ? 1 : 0) != getFurtherGrads().size())
    return emitOpError() << "has " << getWrt().size() << " 'wrt' operands"
                         << (sinks ? ", sinks" : "") << " and "
                         << getFurtherGrads().size()
                         << " results for them; give each one gradient";
  if (sinks && failed(verifyGradient(*this, "sinks", sinks, getSinksGrad(),
                                     Float32Type::get(getContext()))))
    return failure();
  for (auto [n, value, gradient] : llvm::enumerate(getWrt(), getWrtGrads())) {
    if (!isa<FloatType, RankedTensorType, MemRefType>(value.getType()) ||
        !isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
            getElementTypeOrSelf(value)))
      return emitOpError()
             << "'wrt' operand " << n << " has type " << value.getType()
             << "; list scalars and ranked tensors of f16, bf16, f32 or f64";
    if (failed(verifyGradient(*this, "'wrt' operand " + Twine(n), value,
                              gradient, Float32Type::get(getContext()))))
      return failure();
  }
  return success();
}

LogicalResult MergeOp::verify() {
  // (1)
  if (getNumOperands() == 0 || getNumOperands() % 2 != 0)
    return emitOpError("needs at least one output, and a log-sum-exp for each");

  SmallVector<Named> outputs, lses;
  for (auto [n, output, lse] : llvm::enumerate(getOutputs(), getLses())) {
    outputs.emplace_back("part " + Twine(n), output);
    lses.emplace_back("the log-sum-exp of part " + Twine(n), lse);
  }
  outputs.emplace_back("the output", getOutput());
  lses.emplace_back("the log-sum-exp", getLse());

  // (2), (3)
  for (auto [output, lse] : llvm::zip(outputs, lses))
    if (failed(verifyData(*this, output)) || failed(verifyLse(*this, lse)))
      return failure();
  auto all = llvm::to_vector(llvm::concat<Named>(outputs, lses));
  for (Axis axis : {kBatch, kHeads, kLength})
    if (failed(verifySameSize(*this, axis, all)))
      return failure();
  return verifySameSize(*this, kDim, outputs);
}
