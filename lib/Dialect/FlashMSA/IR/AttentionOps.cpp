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

/// Parses clauses in any order, each `keyword(%x : type)`. The type of an index
/// may be left out.
static ParseResult parseClauses(OpAsmParser &parser,
                                SmallVectorImpl<Value> &values,
                                IntegerAttr &kindsAttr) {
  auto startsHere = [&](Clause clause) {
    return succeeded(parser.parseOptionalKeyword(getKeyword(clause)));
  };
  uint32_t kinds = 0;
  while (true) {
    SMLoc loc = parser.getCurrentLocation();
    const Clause *clause = llvm::find_if(kClauses, startsHere);
    if (clause == kClauses.end())
      break;
    uint32_t bit = 1U << *clause;
    if (kinds & bit)
      return parser.emitError(loc) << "has " << getKeyword(*clause) << " twice";
    Operand operand;
    Type type = parser.getBuilder().getIndexType();
    SmallVector<Value, 1> value;
    if (parser.parseLParen() || parser.parseOperand(operand) ||
        (succeeded(parser.parseOptionalColon()) && parser.parseType(type)) ||
        parser.parseRParen() || parser.resolveOperand(operand, type, value))
      return failure();
    values.insert(values.begin() + llvm::popcount(kinds & (bit - 1)), value[0]);
    kinds |= bit;
  }
  if (kinds != 0)
    kindsAttr =
        parser.getBuilder().getI32IntegerAttr(static_cast<int32_t>(kinds));
  return success();
}

static void printScaleAndClauses(OpAsmPrinter &printer,
                                 AttentionOpInterface op) {
  if (op.getScale())
    printer << " scale(" << op.getScale() << ')';
  // The head's offset is written after the other two.
  std::array order = kClauses;
  std::rotate(order.begin(), &order[kQueryOffset], &order[kKeyOffset + 1]);
  for (Clause clause : order) {
    Value value = op.getClause(clause);
    if (!value)
      continue;
    printer << ' ' << getKeyword(clause) << '(' << value;
    if (!value.getType().isIndex())
      printer << " : " << value.getType();
    printer << ')';
  }
}

/// Removes `clause` from `op`, whose clauses lie at the end of `operands`.
template <typename Op>
static void eraseClauseFrom(Op op, MutableOperandRange operands,
                            Clause clause) {
  if (!op.getClause(clause))
    return;
  uint32_t kinds = op.getOffsetKinds();
  operands.erase(operands.size() - llvm::popcount(kinds >> clause));
  op.setOffsetKinds(kinds & ~(1U << clause));
  if (op.getOffsetKinds() == 0)
    op.removeOffsetKindsAttr();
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

static std::array<RegionSignature, 3> getSignatures(MLIRContext *context,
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
  RegionSignature weight{"weight", "weight(%b, %h, %i, %j)", mask.arguments,
                         f32};
  return {mask, score, weight};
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
  auto [maskSignature, scoreSignature, weightSignature] =
      getSignatures(parser.getContext(), wrt);
  Region &mask = *state.addRegion(), &score = *state.addRegion();
  auto weight = std::make_unique<Region>();
  if (parseRegion(parser, mask, maskSignature) ||
      parseRegion(parser, score, scoreSignature) ||
      parseRegion(parser, *weight, weightSignature))
    return failure();
  if (!weight->empty())
    state.addRegion(std::move(weight));
  if (succeeded(parser.parseOptionalKeyword("score")))
    return parser.emitError(parser.getCurrentLocation(),
                            "write one score region, before the weight region");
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
  size_t first = region.getRegionNumber() == 1 ? 0 : 1;
  for (auto [n, argument] : llvm::enumerate(region.getArguments()))
    setName(argument, n + first < kNames.size() ? kNames[n + first] : "wrt");
}

/// Whether `op` itself, leaving aside the ops in its regions, may write.
static bool mayWrite(Operation *op) {
  if (isa<MemoryEffectOpInterface>(op))
    return hasEffect<MemoryEffects::Write, MemoryEffects::Free>(op);
  return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
}

static LogicalResult verifyPairRegions(AttentionOpInterface attention) {
  if (attention->getNumRegions() > 3)
    return attention.emitOpError("has more than one weight region");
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

void AttentionOp::build(OpBuilder &builder, OperationState &state, Value query,
                        Value key, Value value, Value scale) {
  auto type = cast<RankedTensorType>(query.getType());
  SmallVector<int64_t> shape(type.getShape().drop_back());
  auto lse = RankedTensorType::get(shape, builder.getF32Type());
  shape.push_back(cast<ShapedType>(value.getType()).getShape().back());
  build(builder, state, type.clone(shape), lse, query, key, value,
        scale ? ValueRange(scale) : ValueRange(), /*offset_kinds=*/nullptr,
        /*weight_regionsCount=*/0);
}

static void buildRegion(OpBuilder &builder, Region &region,
                        AttentionOp::Body body) {
  SmallVector<Type> types =
      getSignatures(region.getContext(), {})[region.getRegionNumber()]
          .arguments;
  OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(
      &region, {}, types, SmallVector<Location>(types.size(), region.getLoc()));
  YieldOp::create(builder, region.getLoc(), body(block->getArguments()));
}

void AttentionOp::buildMask(OpBuilder &builder, Body body) {
  buildRegion(builder, getMask(), body);
}

void AttentionOp::buildScore(OpBuilder &builder, Body body) {
  buildRegion(builder, getScore(), body);
}

ParseResult AttentionOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<Operand> data;
  SmallVector<Value> scale, clauses;
  if (parser.parseOperandList(data, 3) || parseScale(parser, scale) ||
      parseClauses(parser, clauses,
                   state.getOrAddProperties<Properties>().offset_kinds) ||
      parseRegions(parser, state, {}) || parseTypes(parser, state, data))
    return failure();
  state.addOperands(scale);
  state.addOperands(clauses);
  return success();
}

void AttentionOp::print(OpAsmPrinter &printer) {
  ValueRange data = getOperands().take_front(3);
  printer << ' ' << data;
  printScaleAndClauses(printer, *this);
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
  if (std::ssize(getScaleAndClauses()) <= llvm::popcount(getOffsetKinds()))
    return nullptr;
  return dyn_cast<TypedValue<FloatType>>(getScaleAndClauses().front());
}

void AttentionOp::eraseClause(Clause clause) {
  eraseClauseFrom(*this, getScaleAndClausesMutable(), clause);
}

LogicalResult AttentionOp::verifyRegions() { return verifyPairRegions(*this); }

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
  SmallVector<Value> lseGrad, scale, clauses, wrt;
  auto &properties = state.getOrAddProperties<Properties>();
  if (parser.parseOperandList(data, 6) ||
      parseTypedClause(parser, "dlse", lseGrad, 1) ||
      parseScale(parser, scale) ||
      parseClauses(parser, clauses, properties.offset_kinds) ||
      parseTypedClause(parser, "wrt", wrt))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("deterministic")))
    properties.deterministic = parser.getBuilder().getUnitAttr();
  bool hasSinks =
      properties.offset_kinds && properties.offset_kinds.getValue()[kSinks];
  if (parseRegions(parser, state, wrt) ||
      parseTypes(parser, state, data, 3 + wrt.size() + hasSinks,
                 "a result type for the gradient of the query, the key, the "
                 "value and each 'wrt' operand, then of any sinks"))
    return failure();

  properties.operandSegmentSizes.fill(1);
  size_t segment = data.size();
  for (ValueRange values : {lseGrad, scale, wrt, clauses}) {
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
  printScaleAndClauses(printer, *this);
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
  if (Value gradient = getSinksGrad())
    setName(gradient, "dsinks");
}

void AttentionBackwardOp::getAsmBlockArgumentNames(
    Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName);
}

void AttentionBackwardOp::eraseClause(Clause clause) {
  eraseClauseFrom(*this, getClausesMutable(), clause);
}

ResultRange AttentionBackwardOp::getWrtGrads() {
  return getFurtherGrads().take_front(getWrt().size());
}

Value AttentionBackwardOp::getSinksGrad() {
  return getFurtherGrads().size() > getWrt().size() ? getFurtherGrads().back()
                                                    : Value();
}

bool AttentionBackwardOp::isPrecise() {
  return (*this)->hasAttr(kPreciseAttrName) || !getWrt().empty();
}

LogicalResult AttentionBackwardOp::verifyRegions() {
  return verifyPairRegions(*this);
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
