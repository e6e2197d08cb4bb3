//===- TileOps.cpp - Verification and value ranges of the tile ops --------===//

#include "flashmsa/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

static Type getElement(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    return shared.getElementType();
  return getElementTypeOrSelf(type);
}

static LogicalResult verifyBroadcast(Operation *op, Type from, Type to) {
  if (auto shaped = dyn_cast<ShapedType>(from);
      shaped && (!shaped.hasStaticShape() || shaped.getRank() != 2))
    return op->emitOpError() << "needs a scalar or a tile, not " << from;
  Shape a = getShape(from), b = getShape(to);
  if ((a.rows != 1 && a.rows != b.rows) ||
      (a.columns != 1 && a.columns != b.columns))
    return op->emitOpError() << "cannot broadcast " << from << " to " << to;
  return success();
}

/// Checks that `region`, if present, takes `arguments` and yields `results`.
static LogicalResult verifyRegion(Region &region, StringRef name,
                                  TypeRange arguments, TypeRange results) {
  if (region.empty())
    return success();
  Operation *op = region.getParentOp();
  if (!llvm::equal(region.getArgumentTypes(), arguments))
    return op->emitOpError()
           << "needs arguments (" << arguments << ") in its " << name;
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), results))
    return op->emitOpError()
           << "needs its " << name << " to yield (" << results << ")";
  return success();
}

static SmallVector<Type> getIndices(MLIRContext *context, unsigned count) {
  return SmallVector<Type>(count, IndexType::get(context));
}

/// Says that every index which `op`'s regions take is a position.
static void setPositionRanges(Operation *op, SetIntRangeFn setRange) {
  for (Region &region : op->getRegions())
    for (BlockArgument argument : region.getArguments())
      if (argument.getType().isIndex())
        setRange(argument, getPositionRange());
}

//===----------------------------------------------------------------------===//
// Computation
//===----------------------------------------------------------------------===//

LogicalResult BroadcastOp::verify() {
  if (getElement(getSource().getType()) != getType().getElementType())
    return emitOpError("cannot change the element type");
  return verifyBroadcast(*this, getSource().getType(), getType());
}

LogicalResult IotaOp::verify() {
  if (!llvm::is_contained(getType().getShape(), 1))
    return emitOpError("must give one row or one column");
  return success();
}

void IotaOp::inferResultRanges(ArrayRef<ConstantIntRanges>,
                               SetIntRangeFn setRange) {
  setRange(getResult(), getPositionRange());
}

LogicalResult PrefixOp::verify() {
  if (getShape(getLengths().getType()) != Shape{getShape(getType()).rows, 1})
    return emitOpError("needs one length for each row");
  return success();
}

LogicalResult MatchOp::verifyRegions() {
  RankedTensorType keys = getKeys().getType();
  if (getShape(keys) != Shape{getShape(getType()).rows, 1})
    return emitOpError("needs one key for each row");
  return verifyRegion(getBody(), "body", getFirst().getType(),
                      keys.getElementType());
}

LogicalResult MapOp::verifyRegions() {
  SmallVector<Type> elements;
  for (Type input : getInputs().getTypes()) {
    if (failed(verifyBroadcast(*this, input, getType())))
      return failure();
    elements.push_back(getElement(input));
  }
  return verifyRegion(getBody(), "body", elements, getType().getElementType());
}

void MapOp::inferResultRanges(ArrayRef<ConstantIntRanges> inputs,
                              SetIntRangeFn setRange) {
  for (auto [argument, range] : llvm::zip(getBody().getArguments(), inputs))
    if (argument.getType().isIntOrIndex())
      setRange(argument, range);
}

LogicalResult ReduceOp::verify() {
  Shape from = getShape(getSource().getType()), to = getShape(getType());
  if (from.rows != to.rows || !to.columns || from.columns % to.columns != 0)
    return emitOpError("must keep the rows and divide the columns");
  return success();
}

template <typename Dot>
static LogicalResult verifyDot(Dot op) {
  Shape lhs = getShape(op.getLhs().getType());
  Shape rhs = getShape(op.getRhs().getType());
  if (op.getLhsTransposed())
    std::swap(lhs.rows, lhs.columns);
  if (op.getRhsTransposed())
    std::swap(rhs.rows, rhs.columns);
  Shape result = getShape(op.getType());
  if (op.getLhsTransposed() && 2 * lhs.rows > result.rows)
    lhs.rows = std::max(lhs.rows, result.rows);
  if (lhs.columns != rhs.rows || result != Shape{lhs.rows, rhs.columns})
    return op.emitOpError()
           << "cannot multiply " << lhs.rows << "x" << lhs.columns << " by "
           << rhs.rows << "x" << rhs.columns << " into " << result.rows << "x"
           << result.columns;
  if (getElement(op.getLhs().getType()) != getElement(op.getRhs().getType()))
    return op.emitOpError("needs operands of one element type");
  if (op.getAccumulator() && getShape(op.getAccumulator().getType()) != result)
    return op.emitOpError("needs an accumulator of the result's shape");
  return success();
}

bool tile::isSharedOperand(OpOperand &use) {
  return llvm::TypeSwitch<Operation *, bool>(use.getOwner())
      .Case<DotOp, IssueOp>([&](auto dot) {
        return &use == &dot.getRhsMutable() ||
               (&use == &dot.getLhsMutable() && dot.getLhsTransposed());
      })
      .Default(false);
}

LogicalResult DotOp::verify() { return verifyDot(*this); }
LogicalResult IssueOp::verify() { return verifyDot(*this); }

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// Checks that the tiles which `op` joins have one layout, and fit it.
static LogicalResult verifyLayouts(Operation *op) {
  std::optional<LayoutAttr> common;
  SmallVector<Type> types(op->getResultTypes());
  for (OpOperand &use : op->getOpOperands())
    if (!isSharedOperand(use))
      types.push_back(use.get().getType());
  for (Type type : types) {
    if (!isa<RankedTensorType, FutureType>(type))
      continue;
    LayoutAttr layout = getLayout(type);
    if (common.value_or(layout) != layout)
      return op->emitOpError("joins tiles of different layouts");
    common = layout;
    if (!layout)
      continue;
    Shape shape = getShape(type);
    if (!layout.getRows().fits(shape.rows) ||
        !layout.getColumns().fits(shape.columns))
      return op->emitOpError() << "has " << type << ", which is not a whole "
                               << "number of its layout's periods";
  }
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  return failure(getBody()
                     ->walk([](Operation *op) -> WalkResult {
                       // Regions pass each value through on its own.
                       if (op->hasTrait<OpTrait::IsTerminator>() ||
                           (op->getNumRegions() && !isa<MapOp>(op)))
                         return success();
                       return verifyLayouts(op);
                     })
                     .wasInterrupted());
}

static LogicalResult verifySpan(Region &span) {
  bool isPacked = !span.empty() && !span.front().empty() &&
                  span.front().back().getNumOperands() > 1;
  return verifyRegion(span, "span", getIndices(span.getContext(), 1),
                      getIndices(span.getContext(), 1 + isPacked));
}

LogicalResult GridOp::verifyRegions() {
  if (!(*this)->getParentOfType<KernelOp>())
    return emitOpError("must be inside a 'tile.kernel'");
  MLIRContext *context = getContext();
  if (getParts() && !getLedger())
    return emitOpError("needs a ledger to have parts");
  if (failed(verifySpan(getSpan())) ||
      failed(verifyRegion(getCost(), "cost", getIndices(context, 4),
                          IntegerType::get(context, 32))))
    return failure();
  return verifyRegion(getBody(), "body", getIndices(context, getNumArguments()),
                      {});
}

void GridOp::inferResultRanges(ArrayRef<ConstantIntRanges>,
                               SetIntRangeFn setRange) {
  setPositionRanges(*this, setRange);
}

LogicalResult StreamOp::verifyRegions() {
  MLIRContext *context = getContext();
  Type i1 = IntegerType::get(context, 1);
  SmallVector<Type> arguments = getIndices(context, 2);
  arguments.append(2, i1);
  llvm::append_range(arguments, getResultTypes());
  if (!llvm::equal(getInits().getTypes(), getResultTypes()))
    return emitOpError("needs an initial value for each result");
  return failure(
      failed(verifySpan(getRowSpan())) || failed(verifySpan(getColumnSpan())) ||
      failed(verifyRegion(getMask(), "mask", getIndices(context, 4), i1)) ||
      failed(verifyRegion(getVerdict(), "verdict", getIndices(context, 3),
                          {i1, i1})) ||
      failed(verifyRegion(getBody(), "body", arguments, getResultTypes())));
}

void StreamOp::inferResultRanges(ArrayRef<ConstantIntRanges>,
                                 SetIntRangeFn setRange) {
  setPositionRanges(*this, [&](Value value, const ConstantIntRanges &range) {
    if (!llvm::is_contained(getState(), value))
      setRange(value, range);
  });
}

LogicalResult MaskedOp::verify() {
  StreamOp stream = getParentOp();
  if (getShape(getType()) != Shape{static_cast<int64_t>(stream.getHeight()),
                                   static_cast<int64_t>(stream.getWidth())})
    return emitOpError("needs a tile of the stream's shape");
  return success();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

template <typename Access>
static LogicalResult verifyBuffer(Access op, Type tile) {
  MemRefType buffer = op.getBuffer().getType();
  int64_t further = buffer.getRank() - std::ssize(op.getIndices());
  if (op.getIndices().empty() ||
      (further != 1 && (further != 0 || getShape(tile).columns != 1)))
    return op.emitOpError("needs an index for each axis but the columns");
  if (buffer.getElementType() != getElement(tile))
    return op.emitOpError("cannot change the element type");
  return success();
}

template <typename Access>
static LogicalResult verifyAccess(Access op, Type tile) {
  MemRefType buffer = op.getBuffer().getType();
  if (failed(verifyBuffer(op, tile)))
    return failure();
  if (op.getStep() > 1 && !op.getEnd())
    return op.emitOpError("needs 'until' to have a step");
  if (Shape shape = getShape(tile);
      shape.rows == 1 &&
      (!buffer.getLayout().isIdentity() ||
       buffer.getShape().back() != shape.columns || op.getEnd()))
    return op.emitOpError("needs a whole row of a contiguous buffer");
  return success();
}

template <typename Access>
static LogicalResult verifyRows(Access op, Type tile) {
  auto isColumn = [&](Type type) {
    return getShape(type) == Shape{getShape(tile).rows, 1};
  };
  if (!isColumn(op.getExists().getType()) ||
      !llvm::all_of(op.getIndices().getTypes(), isColumn))
    return op.emitOpError("needs indices and a flag for each row");
  return verifyBuffer(op, tile);
}

LogicalResult GatherOp::verify() { return verifyRows(*this, getType()); }

LogicalResult ScatterOp::verify() {
  return verifyRows(*this, getValue().getType());
}

template <typename Load>
static LogicalResult verifyLoad(Load op, Type tile) {
  if (auto pages = op.getPages();
      pages && (!op.getEnd() || op.getIndices().size() < 2 ||
                pages.getType().getRank() != 2 ||
                !pages.getType().getElementType().isIntOrIndex()))
    return op.emitOpError("needs 'until', an axis of pages and a matrix of "
                          "integers to read pages");
  if (op.getPages() && op.getStep() > 1)
    return op.emitOpError("cannot step through pages");
  if (op.getList()) {
    if (op.getEnd())
      return op.emitOpError("cannot have both a list and 'until'");
    Shape shape = getShape(tile);
    if (shape.rows == 1)
      tile =
          SharedType::get(op.getContext(), shape.columns, 1, getElement(tile));
    return verifyBuffer(op, tile);
  }
  return verifyAccess(op, tile);
}

/// The tile that becomes `tile` when it is widened from `element`, or
/// transposed. Null if there is no such change of form.
static Type getSource(Type tile, Type element, bool transposed) {
  Shape shape = getShape(tile);
  bool widens = element != getElement(tile);
  if ((widens || transposed) &&
      (!isa<Float8E4M3FNType, Float8E4M3FNUZType>(element) ||
       (widens && (transposed || !getElement(tile).isF16()))))
    return {};
  if (transposed)
    std::swap(shape.rows, shape.columns);
  return SharedType::get(tile.getContext(), shape.rows, shape.columns, element);
}

LogicalResult LoadOp::verify() {
  Type source = getSource(getType(), getBuffer().getType().getElementType(),
                          getTransposed());
  if (!source)
    return emitOpError("can only widen FP8 to f16, or transpose it");
  return verifyLoad(*this, source);
}

LogicalResult RelayOp::verify() {
  SharedType from = getFrom().getType().getTile(),
             to = getTo().getType().getTile();
  if (!from || !to || (from == to && !getTransposed()) ||
      from != getSource(to, from.getElementType(), getTransposed()))
    return emitOpError("can only widen FP8 to f16, or transpose it");
  return success();
}

LogicalResult StoreOp::verify() {
  if (getStaging() && getShape(getStaging().getType()).rows !=
                          getShape(getValue().getType()).rows)
    return emitOpError("needs a staging tile with the value's rows");
  return verifyAccess(*this, getValue().getType());
}

LogicalResult PushOp::verify() {
  SharedType tile = getRing().getType().getTile();
  if (!tile)
    return emitOpError("needs a ring of tiles");
  return verifyLoad(*this, tile);
}

int64_t tile::getElementBytes(Type tile) {
  auto shared = dyn_cast<SharedType>(tile);
  return getByteWidth(shared ? shared.getElementType() : tile);
}

Expr tile::getAccumulatedOffset(Expr row, Expr column, int64_t columns) {
  Expr block = udiv(row, 16) * (columns / 8) + udiv(column, 8);
  Expr thread = urem(row, 8) * 4 + udiv(urem(column, 8), 2);
  return block * 128 + thread * 4 + udiv(urem(row, 16), 8) * 2 +
         urem(column, 2);
}

LogicalResult AccumulateOp::verify() {
  MemRefType buffer = getBuffer().getType();
  Shape shape = getShape(getValue().getType());
  if (shape.rows % 16 != 0 || shape.columns % 8 != 0)
    return emitOpError("needs a tile of whole blocks of 16 by 8");
  if (!buffer.getLayout().isIdentity() ||
      buffer.getRank() != std::ssize(getIndices()) + 1 ||
      buffer.getShape().back() != shape.rows * shape.columns)
    return emitOpError("needs a contiguous buffer whose last axis holds the "
                       "tile, and an index for each other axis");
  return success();
}

Expr tile::getListedOffset(Expr row) {
  return udiv(row, 16) * 16 + urem(row, 8) * 2 + udiv(urem(row, 16), 8);
}

LogicalResult AccumulateListedOp::verify() {
  MemRefType buffer = getBuffer().getType();
  Shape shape = getShape(getValue().getType());
  if (shape.rows % 16 != 0 || !buffer.getLayout().isIdentity() ||
      buffer.getRank() != std::ssize(getIndices()) + 1 ||
      getIndices().empty() || buffer.getShape().back() != shape.rows)
    return emitOpError("needs a contiguous buffer whose last axis holds a "
                       "column of whole blocks of 16, and an index for each "
                       "other axis");
  return success();
}

static LogicalResult verifyCopy(Operation *op, Type from, Type to) {
  if (getShape(from) != getShape(to) || getElement(from) != getElement(to))
    return op->emitOpError("cannot change the shape or the element type");
  return success();
}

LogicalResult ReadOp::verify() {
  return verifyCopy(*this, getTile().getType(), getType());
}

LogicalResult WriteOp::verify() {
  return verifyCopy(*this, getValue().getType(), getType());
}
