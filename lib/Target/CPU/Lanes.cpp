//===- Lanes.cpp - Vectors of rows, and tiles on the stack ----------------===//

#include "Lanes.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::cpu;

Expr LaneEmitter::spread(Expr value) {
  if (isVector(value))
    return value;
  return make<vector::BroadcastOp>(getVectorType(value.getType()), value);
}

void LaneEmitter::unifyShapes(MutableArrayRef<Expr> operands) {
  if (llvm::any_of(operands, isVector))
    for (Expr &operand : operands)
      operand = spread(operand);
}

Expr LaneEmitter::reinterpret(Expr value, Type element) {
  return make<arith::BitcastOp>(
      isVector(value) ? getVectorType(element) : element, value);
}

void LaneEmitter::repeat(int64_t end, int64_t step,
                         function_ref<void(Expr)> body) {
  if (end <= step)
    return body(index(0));
  forRange(0, index(end), step, body);
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

static Type getStoredType(Type element) {
  if (element.isIndex())
    return IntegerType::get(element.getContext(), 64);
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

Buffer Buffer::at(Expr pointer, Type type, int64_t height) {
  tile::Shape shape = tile::getShape(type);
  return {pointer, shape, getWideType(getElementTypeOrSelf(type)),
          std::min(height, shape.rows)};
}

Buffer Buffer::allocate(LaneEmitter &e, Type type, int64_t height) {
  constexpr unsigned kCacheLine = 64;
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(&e.frame);
  Buffer buffer = at({}, type, height);
  buffer.pointer = e.make<LLVM::AllocaOp>(
      e.getType<LLVM::LLVMPointerType>(), getStoredType(buffer.element),
      e.i64(buffer.shape.rows * buffer.shape.columns), kCacheLine);
  return buffer;
}

/// `panel` is a panel's first row, and `lane` a row within it.
static Value locateInPanel(const Buffer &buffer, Expr panel, Expr column,
                           Term lane) {
  Emitter &e = buffer.pointer.getEmitter();
  Expr offset = e.constant(e.getIndexType(), lane);
  if (buffer.shape.rows > 1)
    offset = offset + panel * buffer.shape.columns;
  if (buffer.shape.columns > 1)
    offset = offset + column * buffer.height;
  return LLVM::GEPOp::create(e, buffer.pointer.getType(),
                             getStoredType(buffer.element), buffer.pointer,
                             ValueRange{offset.to(e.getI64Type())},
                             LLVM::GEPNoWrapFlags::inbounds);
}

static Value locateElement(const Buffer &buffer, Expr row, Expr column) {
  Expr lane = urem(row, buffer.height);
  return locateInPanel(buffer, row - lane, column, lane);
}

static Expr loadStored(const Buffer &buffer, Value address, int64_t count) {
  Type element = getStoredType(buffer.element);
  Type type = count == 1 ? element : VectorType::get({count}, element);
  return buffer.pointer.getEmitter()
      .make<LLVM::LoadOp>(type, address, getByteWidth(element))
      .to(buffer.element);
}

static void storeAt(const Buffer &buffer, Expr value, Value address) {
  Type element = getStoredType(buffer.element);
  LLVM::StoreOp::create(value.getEmitter(), value.to(element), address,
                        getByteWidth(element));
}

Expr Buffer::read(Expr row, Expr column) const {
  return loadStored(*this, locateInPanel(*this, row, column, 0), height);
}

void Buffer::write(Expr value, Expr row, Expr column) const {
  if (height > 1 && !isVector(value))
    value = value.getEmitter().make<vector::BroadcastOp>(
        VectorType::get({height}, value.getType()), value);
  storeAt(*this, value, locateInPanel(*this, row, column, 0));
}

Expr Buffer::readElement(Expr row, Expr column) const {
  return loadStored(*this, locateElement(*this, row, column), 1);
}

void Buffer::writeElement(Expr value, Expr row, Expr column) const {
  storeAt(*this, value, locateElement(*this, row, column));
}
