//===- TileDialect.cpp - Registration, attributes and types ---------------===//

#include "flashmsa/Dialect/Tile/IR/Tile.h"

#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

#include "flashmsa/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "flashmsa/Dialect/Tile/IR/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileTypes.cpp.inc"

#define GET_OP_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileOps.cpp.inc"

namespace {

struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const final {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};

/// Keeps a kernel's constants, which may be tiles, off the host.
struct Folding : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  bool shouldMaterializeInto(Region *region) const final {
    return isa<KernelOp>(region->getParentOp());
  }
};

} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "flashmsa/Dialect/Tile/IR/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "flashmsa/Dialect/Tile/IR/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "flashmsa/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
  addInterfaces<Aliases, Folding>();
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<Digit> rows,
                                 ArrayRef<Digit> columns) {
  for (Digit digit : llvm::concat<const Digit>(rows, columns))
    if (digit.size < 1 ||
        (!digit.isRegister() && !llvm::isPowerOf2_64(digit.threadStride)))
      return emitError() << "a digit needs a positive size, and a power of two "
                            "for its thread stride";
  if (AxisLayout(rows).getThreadBits() & AxisLayout(columns).getThreadBits())
    return emitError() << "rows and columns use the same bits of the thread";
  return success();
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   unsigned warps, unsigned, unsigned heldSlots,
                                   unsigned slots, bool, unsigned, bool, bool,
                                   unsigned) {
  if (!warps || !heldSlots || !slots)
    return emitError() << "warps and slots must be positive";
  return success();
}

Type SharedType::parse(AsmParser &parser) {
  SmallVector<int64_t> shape;
  Type element;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  if (shape.size() != 2) {
    parser.emitError(parser.getNameLoc(), "expected rows and columns");
    return {};
  }
  return get(parser.getContext(), shape[0], shape[1], element);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << '<' << getRows() << 'x' << getColumns() << 'x' << getElementType()
          << '>';
}

Shape tile::getShape(Type type) {
  return llvm::TypeSwitch<Type, Shape>(type)
      .Case([](RankedTensorType tile) {
        return Shape{tile.getDimSize(0), tile.getDimSize(1)};
      })
      .Case([](SharedType tile) {
        return Shape{tile.getRows(), tile.getColumns()};
      })
      .Case([](FutureType future) { return getShape(future.getTile()); })
      .Default(Shape{1, 1});
}

LayoutAttr tile::getLayout(Type type) {
  if (auto future = dyn_cast<FutureType>(type))
    type = future.getTile();
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? dyn_cast_if_present<LayoutAttr>(tensor.getEncoding())
                : LayoutAttr();
}

ConstantIntRanges tile::getPositionRange() {
  return ConstantIntRanges::fromSigned(APInt(64, 0), APInt(64, INT32_MAX));
}
