//===- AttentionOps.cpp - Syntax and regions of attention and merge -------===//
//
// The numbers in comments are those of the constraints in AttentionOps.td.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;
using namespace mlir::flashmsa;

using Operand = OpAsmParser::UnresolvedOperand;

/// Parses `: (operand types) -> (result types)`, with as many results as
/// `expected` describes.
static ParseResult parseTypes(
    OpAsmParser &parser, OperationState &state, ArrayRef<Operand> operands,
    size_t results = 2,
    StringRef expected = "two result types: the output and its log-sum-exp") {
  FunctionType type;
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseColonType(type))
    return failure();
  if (type.getNumResults() != results)
    return parser.emitError(loc, "expected ") << expected;
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), loc,
                                state.operands);
}

static void printTypes(OpAsmPrinter &printer, Operation *op,
                       ValueRange operands) {
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  printer << " : ";
  printer.printFunctionalType(operands.getTypes(), op->getResultTypes());
}

/// Parses `keyword(...)`, if it is there.
static ParseResult parseClause(OpAsmParser &parser, StringRef keyword,
                               function_ref<ParseResult()> parseBody) {
  return failure(succeeded(parser.parseOptionalKeyword(keyword)) &&
                 (parser.parseLParen() || parseBody() || parser.parseRParen()));
}

static ParseResult parseScale(OpAsmParser &parser,
                              SmallVectorImpl<Value> &scale) {
  return parseClause(parser, "scale", [&] {
    Operand operand;
    return failure(parser.parseOperand(operand) ||
                   parser.resolveOperand(
                       operand, parser.getBuilder().getF32Type(), scale));
  });
}

/// The offsets, in the order in which they are written.
static constexpr std::array kWrittenOffsets = {kQueryOffset, kKeyOffset,
                                               kHeadOffset};

/// Parses `q_offset(%x)` or `q_offset(%x : type)`, and the others likewise.
static ParseResult parseOffsets(OpAsmParser &parser,
                                SmallVectorImpl<Value> &values,
                                IntegerAttr &kindsAttr) {
  std::array<SmallVector<Value>, kWrittenOffsets.size()> offsets;
  int32_t kinds = 0;
  for (Offset kind : kWrittenOffsets) {
    auto parseBody = [&] {
      Operand operand;
      Type type = parser.getBuilder().getIndexType();
      kinds |= 1 << kind;
      return failure(
          parser.parseOperand(operand) ||
          (succeeded(parser.parseOptionalColon()) && parser.parseType(type)) ||
          parser.resolveOperand(operand, type, offsets[kind]));
    };
    if (parseClause(parser, kOffsetKeywords[kind], parseBody))
      return failure();
  }
  for (ArrayRef<Value> offset : offsets)
    llvm::append_range(values, offset);
  if (kinds != 0)
    kindsAttr = parser.getBuilder().getI32IntegerAttr(kinds);
  return success();
}

static void printScaleAndOffsets(OpAsmPrinter &printer,
                                 AttentionOpInterface op) {
  if (op.getScale())
    printer << " scale(" << op.getScale() << ')';
  for (Offset kind : kWrittenOffsets) {
    Value offset = op.getOffsets()[kind];
    if (!offset)
      continue;
    printer << ' ' << kOffsetKeywords[kind] << '(' << offset;
    if (!offset.getType().isIndex())
      printer << " : " << offset.getType();
    printer << ')';
  }
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

namespace {

/// What a region takes and yields.
struct RegionSignature {
  StringRef keyword;
  StringRef spelling;
  SmallVector<Type> arguments;
  Type result;
  /// How many of the last arguments text may leave out.
  size_t optional = 0;
};

} // namespace

static std::array<RegionSignature, 2> getSignatures(MLIRContext *context,
                                                    ValueRange wrt) {
  Builder b(context);
  Type index = b.getIndexType(), f32 = b.getF32Type();
  RegionSignature mask{"mask",
                       "mask(%b, %h, %i, %j)",
                       {index, index, index, index},
                       b.getI1Type()};
  RegionSignature score{
      "score",
      wrt.empty() ? "score(%s, %b, %h, %i, %j)"
                  : "score(%s, %b, %h, %i, %j, and one for each of 'wrt')",
      {f32, index, index, index, index},
      f32,
      wrt.size()};
  llvm::append_range(score.arguments, wrt.getTypes());
  return {mask, score};
}

static auto getSignatures(AttentionOpInterface op) {
  return getSignatures(op.getContext(), op.getWrt());
}

static ParseResult parseRegion(OpAsmParser &parser, Region &region,
                               const RegionSignature &signature) {
  if (failed(parser.parseOptionalKeyword(signature.keyword)))
    return success();
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<OpAsmParser::Argument> arguments;
  if (parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren))
    return failure();
  if (arguments.size() != signature.arguments.size() &&
      arguments.size() + signature.optional != signature.arguments.size())
    return parser.emitError(loc) << "got " << arguments.size()
                                 << " arguments; write " << signature.spelling;
  for (auto [argument, type] : llvm::zip(arguments, signature.arguments))
    argument.type = type;
  return parser.parseRegion(region, arguments);
}

/// Makes `score` use a new argument of its own in place of each of `wrt`.
static ParseResult bindWrt(OpAsmParser &parser, Region &score, ValueRange wrt) {
  for (auto [n, value] : llvm::enumerate(wrt)) {
    Value argument = score.addArgument(value.getType(), value.getLoc());
    score.walk([&](Operation *op) { op->replaceUsesOfWith(value, argument); });
    if (argument.use_empty())
      return parser.emitError(parser.getNameLoc())
             << "has a score region that does not use 'wrt' operand " << n
             << "; list each value once, and as the region names it";
  }
  return success();
}

static ParseResult parseRegions(OpAsmParser &parser, OperationState &state,
                                ValueRange wrt) {
  auto [maskSignature, scoreSignature] =
      getSignatures(parser.getContext(), wrt);
  Region &mask = *state.addRegion(), &score = *state.addRegion();
  if (parseRegion(parser, mask, maskSignature) ||
      parseRegion(parser, score, scoreSignature))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("mask")))
    return parser.emitError(parser.getCurrentLocation(),
                            "write one mask region, before the score region");
  if (score.empty() ||
      score.getNumArguments() == scoreSignature.arguments.size())
    return success();
  return bindWrt(parser, score, wrt);
}

static void printRegions(OpAsmPrinter &printer, AttentionOpInterface op) {
  for (auto [region, signature] :
       llvm::zip(op->getRegions(), getSignatures(op))) {
    if (region.empty())
      continue;
    printer << ' ' << signature.keyword << '('
            << ValueRange(region.getArguments()) << ") ";
    printer.printRegion(region, /*printEntryBlockArgs=*/false);
  }
}

static void nameArguments(Region &region, OpAsmSetValueNameFn setName) {
  static constexpr std::array kNames = {"s", "b", "h", "i", "j"};
  bool isMask = region.getRegionNumber() == 0;
  for (auto [n, argument] : llvm::enumerate(region.getArguments()))
    setName(argument, n + isMask < kNames.size() ? kNames[n + isMask] : "wrt");
}

/// Whether `op` itself, leaving aside the ops in its regions, may write.
static bool mayWrite(Operation *op) {
  if (isa<MemoryEffectOpInterface>(op))
    return hasEffect<MemoryEffects::Write, MemoryEffects::Free>(op);
  return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
}

static LogicalResult verifyMaskAndScore(AttentionOpInterface attention) {
  for (auto [region, signature] :
       llvm::zip(attention->getRegions(), getSignatures(attention))) {
    if (region.empty())
      continue;

    // (9), (15)
    if (!llvm::equal(region.getArgumentTypes(), signature.arguments))
      return attention.emitOpError()
             << "has the wrong arguments in its " << signature.keyword
             << " region; write " << signature.spelling;
    Operation &last = region.front().back();
    auto yield = dyn_cast<YieldOp>(last);
    if (!yield || yield.getValue().getType() != signature.result)
      return last.emitOpError()
             << "ends a " << signature.keyword << " region; end it with a "
             << "'flashmsa.yield' of " << signature.result;

    // (10). A call's effects are its callee's, which are checked once inlined.
    StringRef keyword = signature.keyword;
    WalkResult walked = region.walk([&](Operation *op) -> WalkResult {
      if (!mayWrite(op) || op->hasTrait<OpTrait::IsTerminator>() ||
          isa<CallOpInterface>(op))
        return success();
      return op->emitOpError()
             << "may write memory, and a " << keyword << " region runs for any "
             << "pair any number of times; move it out of the region";
    });
    if (walked.wasInterrupted())
      return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

ParseResult AttentionOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<Operand> data;
  SmallVector<Value> scale, offsets;
  if (parser.parseOperandList(data, 3) || parseScale(parser, scale) ||
      parseOffsets(parser, offsets,
                   state.getOrAddProperties<Properties>().offset_kinds) ||
      parseRegions(parser, state, {}) || parseTypes(parser, state, data))
    return failure();
  state.addOperands(scale);
  state.addOperands(offsets);
  return success();
}

void AttentionOp::print(OpAsmPrinter &printer) {
  ValueRange data = getOperands().take_front(3);
  printer << ' ' << data;
  printScaleAndOffsets(printer, *this);
  printRegions(printer, *this);
  printTypes(printer, *this, data);
}

void AttentionOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getOutput(), "out");
  setName(getLse(), "lse");
}

void AttentionOp::getAsmBlockArgumentNames(Region &region,
                                           OpAsmSetValueNameFn setName) {
  nameArguments(region, setName);
}

TypedValue<FloatType> AttentionOp::getScale() {
  if (std::ssize(getScaleAndOffsets()) <= llvm::popcount(getOffsetKinds()))
    return nullptr;
  return dyn_cast<TypedValue<FloatType>>(getScaleAndOffsets().front());
}

void AttentionOp::eraseOffsets() {
  unsigned count = llvm::popcount(getOffsetKinds());
  (*this)->eraseOperands(getNumOperands() - count, count);
  removeOffsetKindsAttr();
}

LogicalResult AttentionOp::verifyRegions() { return verifyMaskAndScore(*this); }

//===----------------------------------------------------------------------===//
// AttentionBackwardOp
//===----------------------------------------------------------------------===//

/// Parses `keyword(%a, %b : type, type)`, if it is there. It has `count`
/// operands, or any number.
static ParseResult parseTypedClause(OpAsmParser &parser, StringRef keyword,
                                    SmallVectorImpl<Value> &values,
                                    int count = -1) {
  return parseClause(parser, keyword, [&] {
    SMLoc loc = parser.getCurrentLocation();
    SmallVector<Operand> operands;
    SmallVector<Type> types;
    return failure(parser.parseOperandList(operands, count) ||
                   parser.parseColonTypeList(types) ||
                   parser.resolveOperands(operands, types, loc, values));
  });
}

ParseResult AttentionBackwardOp::parse(OpAsmParser &parser,
                                       OperationState &state) {
  SmallVector<Operand> data;
  SmallVector<Value> lseGrad, scale, offsets, wrt;
  auto &properties = state.getOrAddProperties<Properties>();
  if (parser.parseOperandList(data, 6) ||
      parseTypedClause(parser, "dlse", lseGrad, 1) ||
      parseScale(parser, scale) ||
      parseOffsets(parser, offsets, properties.offset_kinds) ||
      parseTypedClause(parser, "wrt", wrt))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("deterministic")))
    properties.deterministic = parser.getBuilder().getUnitAttr();
  if (parseRegions(parser, state, wrt) ||
      parseTypes(parser, state, data, 3 + wrt.size(),
                 "a result type for the gradient of the query, the key, the "
                 "value and each 'wrt' operand"))
    return failure();

  properties.operandSegmentSizes.fill(1);
  size_t segment = data.size();
  for (ValueRange values : {lseGrad, scale, wrt, offsets}) {
    state.addOperands(values);
    properties.operandSegmentSizes[segment++] =
        static_cast<int32_t>(values.size());
  }
  return success();
}

void AttentionBackwardOp::print(OpAsmPrinter &printer) {
  ValueRange data = getOperands().take_front(6);
  printer << ' ' << data;
  if (Value lseGrad = getLseGrad())
    printer << " dlse(" << lseGrad << " : " << lseGrad.getType() << ')';
  printScaleAndOffsets(printer, *this);
  if (!getWrt().empty())
    printer << " wrt(" << getWrt() << " : " << getWrt().getTypes() << ')';
  if (getDeterministic())
    printer << " deterministic";
  printRegions(printer, *this);
  printTypes(printer, *this, data);
}

void AttentionBackwardOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getQueryGrad(), "dq");
  setName(getKeyGrad(), "dk");
  setName(getValueGrad(), "dv");
  for (Value gradient : getWrtGrads())
    setName(gradient, "dwrt");
}

void AttentionBackwardOp::getAsmBlockArgumentNames(
    Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName);
}

void AttentionBackwardOp::eraseOffsets() {
  getGivenOffsetsMutable().clear();
  removeOffsetKindsAttr();
}

LogicalResult AttentionBackwardOp::verifyRegions() {
  return verifyMaskAndScore(*this);
}

//===----------------------------------------------------------------------===//
// MergeOp
//===----------------------------------------------------------------------===//

ParseResult MergeOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<Operand> outputs, lses;
  if (parser.parseKeyword("outputs") ||
      parser.parseOperandList(outputs, OpAsmParser::Delimiter::Paren) ||
      parser.parseKeyword("lses") ||
      parser.parseOperandList(lses, OpAsmParser::Delimiter::Paren))
    return failure();
  if (outputs.size() != lses.size())
    return parser.emitError(parser.getNameLoc())
           << "has " << outputs.size() << " outputs and " << lses.size()
           << " lses; give one log-sum-exp for each output";
  outputs.append(lses);
  return parseTypes(parser, state, outputs);
}

void MergeOp::print(OpAsmPrinter &printer) {
  printer << " outputs(" << getOutputs() << ") lses(" << getLses() << ')';
  printTypes(printer, *this, getOperands());
}

void MergeOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getOutput(), "out");
  setName(getLse(), "lse");
}
