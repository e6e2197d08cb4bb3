//===- SharedTile.cpp - A tile in shared memory ---------------------------===//

#include "flashmsa/Target/Lockstep/SharedTile.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;

int64_t lockstep::getSharedBytes(Type tile) {
  return getSharedBytes(tile::getShape(tile), tile::getElementBytes(tile));
}

Slabs::Slabs(Type tile, Swizzle widest)
    : shape(tile::getShape(tile)), elementBytes(tile::getElementBytes(tile)),
      swizzle(widest) {
  if (shape.rows > 1)
    swizzle.slabBytes =
        std::gcd(widest.slabBytes, getSharedBytes(tile) / shape.rows);
}

Value lockstep::toSharedPointer(Expr address) {
  Emitter &e = address.getEmitter();
  return LLVM::IntToPtrOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext(), kSharedSpace), address);
}

namespace {
/// An offset as a multiple of a slab's row, and a byte of that row.
struct SplitOffset {
  Expr outer, inner;
};
} // namespace

static SplitOffset getOffset(Expr row, Expr column, const Slabs &slabs) {
  Swizzle s = slabs.swizzle;
  Expr slab = udiv(column, slabs.getColumns());
  Expr twist =
      urem(udiv(row, s.bankBytes / s.slabBytes), s.slabBytes / s.unitBytes);
  return {(slab * slabs.shape.rows + row) * s.slabBytes,
          urem(column, slabs.getColumns()) * slabs.elementBytes ^
              twist * s.unitBytes};
}

SharedTile::Cursor SharedTile::from(Expr row, Expr column) const {
  auto [outer, inner] = getOffset(row, column, slabs);
  return {*this, outer + inner};
}

Expr SharedTile::Cursor::at(int64_t rows, int64_t columns) const {
  Emitter &e = address.getEmitter();
  auto [outer, inner] = getOffset(e.i32(rows), e.i32(columns), slabs);
  return address + (own ^ inner) + outer;
}

static unsigned getAccessBytes(Type type) {
  return DataLayout().getTypeSize(type);
}

Expr SharedTile::Cursor::load(Type type, int64_t rows, int64_t columns) const {
  return address.getEmitter().make<LLVM::LoadOp>(
      type, toSharedPointer(at(rows, columns)), getAccessBytes(type));
}

void SharedTile::Cursor::store(Value value, int64_t rows,
                               int64_t columns) const {
  LLVM::StoreOp::create(address.getEmitter(), value,
                        toSharedPointer(at(rows, columns)),
                        getAccessBytes(value.getType()));
}
