//===- AttentionOps.cpp - Syntax and verification of attention and merge --===//
//
// The numbers in comments are those of the constraints in AttentionOps.td.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/IR/Builders.h"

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

static LogicalResult verifyData(Operation *op, const Named &data) {
  if (data.type.getRank() != 4)
    return op->emitOpError()
           << data.name << " has rank " << data.type.getRank()
           << "; give it the shape [batch, heads, length, dim]";
  if (!isa<Float16Type, BFloat16Type, Float32Type>(data.type.getElementType()))
    return op->emitOpError()
           << data.name << " has element type " << data.type.getElementType()
           << "; use f16, bf16 or f32";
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

/// Parses `: (operand types) -> (output type, lse type)`.
static ParseResult
parseTypes(OpAsmParser &parser, OperationState &state,
           ArrayRef<OpAsmParser::UnresolvedOperand> operands) {
  FunctionType type;
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseColonType(type))
    return failure();
  if (type.getNumResults() != 2)
    return parser.emitError(loc, "expected two result types: the output and "
                                 "its log-sum-exp");
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), loc,
                                state.operands);
}

static void printTypes(OpAsmPrinter &printer, Operation *op,
                       ValueRange operands) {
  printer.printOptionalAttrDict(op->getAttrs());
  printer << " : ";
  printer.printFunctionalType(operands.getTypes(), op->getResultTypes());
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

namespace {

/// What a region takes and yields.
struct RegionSignature {
  StringRef keyword;
  StringRef spelling;
  SmallVector<Type> arguments;
  Type result;
};

} // namespace

static std::array<RegionSignature, 2> getSignatures(MLIRContext *context) {
  Builder b(context);
  Type index = b.getIndexType();
  return {{{"mask",
            "mask(%b, %h, %i, %j)",
            {index, index, index, index},
            b.getI1Type()},
           {"score",
            "score(%s, %b, %h, %i, %j)",
            {b.getF32Type(), index, index, index, index},
            b.getF32Type()}}};
}

static ParseResult parseRegion(OpAsmParser &parser, Region &region,
                               const RegionSignature &signature) {
  if (failed(parser.parseOptionalKeyword(signature.keyword)))
    return success();
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<OpAsmParser::Argument> arguments;
  if (parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren))
    return failure();
  if (arguments.size() != signature.arguments.size())
    return parser.emitError(loc) << "got " << arguments.size()
                                 << " arguments; write " << signature.spelling;
  for (auto [argument, type] : llvm::zip(arguments, signature.arguments))
    argument.type = type;
  return parser.parseRegion(region, arguments);
}

ParseResult AttentionOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  if (parser.parseOperandList(operands, 3))
    return failure();

  OpAsmParser::UnresolvedOperand scale;
  bool hasScale = succeeded(parser.parseOptionalKeyword("scale"));
  if (hasScale && (parser.parseLParen() || parser.parseOperand(scale) ||
                   parser.parseRParen()))
    return failure();

  for (const RegionSignature &signature : getSignatures(parser.getContext()))
    if (parseRegion(parser, *state.addRegion(), signature))
      return failure();
  if (succeeded(parser.parseOptionalKeyword("mask")))
    return parser.emitError(parser.getCurrentLocation(),
                            "write one mask region, before the score region");

  if (parseTypes(parser, state, operands))
    return failure();
  return failure(hasScale &&
                 parser.resolveOperand(scale, parser.getBuilder().getF32Type(),
                                       state.operands));
}

void AttentionOp::print(OpAsmPrinter &printer) {
  ValueRange data = getOperands().take_front(3);
  printer << ' ' << data;
  if (getScale())
    printer << " scale(" << getScale() << ')';
  for (auto [region, signature] :
       llvm::zip((*this)->getRegions(), getSignatures(getContext()))) {
    if (region.empty())
      continue;
    printer << ' ' << signature.keyword << '('
            << ValueRange(region.getArguments()) << ") ";
    printer.printRegion(region, /*printEntryBlockArgs=*/false);
  }
  printTypes(printer, *this, data);
}

void AttentionOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getOutput(), "out");
  setName(getLse(), "lse");
}

void AttentionOp::getAsmBlockArgumentNames(Region &region,
                                           OpAsmSetValueNameFn setName) {
  static constexpr std::array kNames = {"j", "i", "h", "b", "s"};
  for (auto [argument, name] :
       llvm::zip(llvm::reverse(region.getArguments()), kNames))
    setName(argument, name);
}

LogicalResult AttentionOp::verify() {
  Named q("the query", getQuery()), k("the key", getKey()),
      v("the value", getValue()), out("the output", getOutput()),
      lse("the log-sum-exp", getLse());

  // (1), (7), (8): ranks and element types.
  for (const Named &data : {q, k, v, out})
    if (failed(verifyData(*this, data)))
      return failure();
  if (failed(verifyLse(*this, lse)))
    return failure();
  Type element = q.type.getElementType();
  for (const Named &data : {k, v})
    if (data.type.getElementType() != element)
      return emitOpError() << data.name << " has element type "
                           << data.type.getElementType()
                           << " but the query has " << element
                           << "; convert one of them";
  if (Type type = out.type.getElementType(); type != element && !type.isF32())
    return emitOpError() << "the output has element type " << type << "; use "
                         << element << ", as the query does, or f32";

  // (2), (3), (5), (7), (8): sizes that must agree.
  if (failed(verifySameSize(*this, kBatch, {q, k, v, out, lse})) ||
      failed(verifySameSize(*this, kHeads, {k, v})) ||
      failed(verifySameSize(*this, kLength, {k, v})) ||
      failed(verifySameSize(*this, kDim, {q, k})) ||
      failed(verifySameSize(*this, kHeads, {q, out, lse})) ||
      failed(verifySameSize(*this, kLength, {q, out, lse})) ||
      failed(verifySameSize(*this, kDim, {v, out})))
    return failure();

  // (4)
  int64_t qHeads = q.type.getDimSize(kHeads);
  for (const Named &data : {k, v}) {
    int64_t kvHeads = data.type.getDimSize(kHeads);
    if (qHeads > 0 && ShapedType::isStatic(kvHeads) &&
        (kvHeads == 0 || qHeads % kvHeads != 0))
      return emitOpError() << "the query has " << qHeads << " heads and "
                           << data.name << " has " << kvHeads
                           << "; make the first a whole multiple of the second";
  }

  // (5), (6): limits.
  for (const Named &data : {q, k, v}) {
    int64_t dim = data.type.getDimSize(kDim);
    if (dim == 0 || dim > kMaxHeadDim)
      return emitOpError() << data.name << " has dim " << dim
                           << "; use a dim from 1 to " << kMaxHeadDim;
    for (Axis axis : {kBatch, kHeads, kLength})
      if (data.type.getDimSize(axis) > kMaxExtent)
        return emitOpError()
               << data.name << " has " << getAxisName(axis) << " "
               << data.type.getDimSize(axis) << "; the limit is " << kMaxExtent;
  }
  return success();
}

/// Whether `op` itself, leaving aside the ops in its regions, may write.
static bool mayWrite(Operation *op) {
  if (isa<MemoryEffectOpInterface>(op))
    return hasEffect<MemoryEffects::Write, MemoryEffects::Free>(op);
  return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
}

LogicalResult AttentionOp::verifyRegions() {
  for (auto [region, signature] :
       llvm::zip((*this)->getRegions(), getSignatures(getContext()))) {
    if (region.empty())
      continue;

    // (9)
    if (!llvm::equal(region.getArgumentTypes(), signature.arguments))
      return emitOpError() << "has the wrong arguments in its "
                           << signature.keyword << " region; write "
                           << signature.spelling;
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
// MergeOp
//===----------------------------------------------------------------------===//

ParseResult MergeOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> outputs, lses;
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
