//===- Copies.cpp - Tiles between buffers and the stack -------------------===//

#include "Copies.h"

#include "flashmsa/Target/GPU/BufferView.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::cpu;

/// The value of the `bits` of an `element`, for a scalar or a vector.
static Expr decode(LaneEmitter &e, Expr bits, Type element) {
  Type f32 = e.getF32Type();
  if (element.isBF16())
    return e.reinterpret(bits.toUnsigned(e.getI32Type()) << 16, f32);
  if (!isa<Float8E4M3FNType, Float8E4M3FNUZType>(element))
    return e.reinterpret(bits, element).to(getWideType(element));
  // As an f16, these bits are smaller by the difference of the biases.
  constexpr int kNaN = 0x7f;
  Expr byte = bits.toUnsigned(e.getI16Type()), code = byte & kNaN;
  Expr small = e.reinterpret((byte ^ code) << 8 | code << 7, e.getF16Type());
  if (isa<Float8E4M3FNUZType>(element))
    return select(eq(byte, kNaN + 1), NAN, small.to(f32) * 128);
  return select(eq(code, kNaN), NAN, small.to(f32) * 256);
}

/// The bits of the nearest `element`. LLVM would call a function for bf16.
static Expr encode(LaneEmitter &e, Expr value, Type element) {
  Type word = e.getIntegerType(element.getIntOrFloatBitWidth());
  if (!element.isBF16())
    return e.reinterpret(value.to(element), word);
  Expr bits = e.reinterpret(value, e.getI32Type());
  Expr rounded = ushr(bits + 0x7fff + (ushr(bits, 16) & 1), 16);
  return select(ne(value, value), 0x7fc0, rounded).to(word);
}

Expr cpu::roundTo(LaneEmitter &e, Expr value, Type element) {
  return decode(e, encode(e, value, element), element);
}

namespace {

/// Where a row of a tile is in a buffer.
struct Row {
  Expr exists;
  Exprs indices;
};

/// Moves a tile row by row.
class RowCopier {
public:
  /// A row has so many `indices`. The buffer's columns are a further axis.
  RowCopier(LaneEmitter &e, Value buffer, size_t indices, const Buffer &tile)
      : e(e), view(e, buffer), element(getElementTypeOrSelf(buffer)),
        tile(tile), hasColumns(view.sizes.size() > indices),
        columns(hasColumns ? min(e.dim(buffer, static_cast<int64_t>(indices)),
                                 tile.shape.columns)
                           : e.index(1)),
        stride(hasColumns ? view.strides.back() : e.index(0)) {}

  void load(function_ref<Row(Expr)> find);
  void store(function_ref<Row(Expr)> find);

private:
  /// The offset of a row in elements, and how many of its columns there are.
  std::pair<Expr, Expr> locate(const Row &row) const;
  Value getPointer(Expr offset) const;
  Expr read(Expr offset, bool asVector) const;

  LaneEmitter &e;
  BufferView view;
  Type element;
  const Buffer &tile;
  bool hasColumns;
  Expr columns, stride;
};

} // namespace

std::pair<Expr, Expr> RowCopier::locate(const Row &row) const {
  Expr offset = e.index(0), exists = row.exists;
  for (auto [index, size, step] :
       llvm::zip(row.indices, view.sizes, view.strides)) {
    offset = offset + index * step;
    exists =
        exists & e.make<arith::CmpIOp>(arith::CmpIPredicate::ult, index, size);
  }
  return {offset, select(exists, columns, 0)};
}

Value RowCopier::getPointer(Expr offset) const {
  return LLVM::IntToPtrOp::create(
      e, e.getType<LLVM::LLVMPointerType>(),
      (view.address + offset * view.elementBytes).to(e.getI64Type()));
}

Expr RowCopier::read(Expr offset, bool asVector) const {
  Type word = e.getIntegerType(8 * view.elementBytes);
  return decode(e,
                e.make<LLVM::LoadOp>(asVector ? e.getVectorType(word) : word,
                                     getPointer(offset), view.elementBytes),
                element);
}

/// Whole vectors of a contiguous row go first, if the tile lies row by row.
void RowCopier::load(function_ref<Row(Expr)> find) {
  e.repeat(tile.shape.rows, 1, [&](Expr row) {
    auto [offset, count] = locate(find(row));
    Expr done = e.index(0);
    if (tile.height == 1 && tile.shape.columns >= e.lanes) {
      done = select(eq(stride, 1), count & -e.lanes, 0);
      e.forRange(0, done, e.lanes, [&](Expr column) {
        tile.write(read(offset + column, /*asVector=*/true), row, column);
      });
    }
    e.forRange(done, e.index(tile.shape.columns), 1, [&](Expr column) {
      Exprs value = e.ifElse(
          column < count,
          [&] {
            return Exprs{read(offset + column * stride, /*asVector=*/false)};
          },
          [&] { return Exprs{e.constant(tile.element, 0)}; });
      tile.writeElement(value[0], row, column);
    });
  });
}

void RowCopier::store(function_ref<Row(Expr)> find) {
  e.repeat(tile.shape.rows, 1, [&](Expr row) {
    auto [offset, count] = locate(find(row));
    e.forRange(0, count, 1, [&](Expr column) {
      LLVM::StoreOp::create(e,
                            encode(e, tile.readElement(row, column), element),
                            getPointer(offset + column * stride));
    });
  });
}

/// Row `n` of the tile that a load or a store names.
template <typename Op>
static Row findRow(Op op, Expr n) {
  Emitter &e = n.getEmitter();
  Exprs at = e.wrap(op.getIndices());
  at.back() = at.back() + n * static_cast<int64_t>(op.getStep());
  return {op.getEnd() ? at.back() < e(op.getEnd()) : e.i1(true), at};
}

static Row findInPages(tile::LoadOp op, Row row) {
  Emitter &e = row.exists.getEmitter();
  Exprs &at = row.indices;
  Expr size = e.dim(op.getBuffer(), std::ssize(at) - 1);
  auto lookUp = [&] {
    Expr nth = min(ushr(at.back(), e.make<math::CountTrailingZerosOp>(size)),
                   e.dim(op.getPages(), 1) - 1);
    Expr entry =
        e.make<memref::LoadOp>(op.getPages(), ValueRange{at.front(), nth});
    return Exprs{
        clamp(entry.to(e.getIndexType()), 0, e.dim(op.getBuffer(), 0) - 1)};
  };
  at.front() =
      e.ifElse(row.exists, lookUp, [&] { return Exprs{e.index(0)}; })[0];
  at.back() = at.back() & (size - 1);
  return row;
}

static Row findListed(const RowIndices &rows, Expr n) {
  Expr zero = n.getEmitter().index(0);
  return {rows.exists.readElement(n, zero),
          llvm::map_to_vector<4>(rows.indices, [&](const Buffer &column) {
            return column.readElement(n, zero);
          })};
}

void cpu::load(LaneEmitter &e, tile::LoadOp op, const Buffer &to) {
  RowCopier(e, op.getBuffer(), op.getIndices().size(), to).load([&](Expr n) {
    return op.getPages() ? findInPages(op, findRow(op, n)) : findRow(op, n);
  });
}

void cpu::gather(LaneEmitter &e, Value from, const RowIndices &rows,
                 const Buffer &to) {
  RowCopier(e, from, rows.indices.size(), to).load([&](Expr n) {
    return findListed(rows, n);
  });
}

void cpu::store(LaneEmitter &e, tile::StoreOp op, const Buffer &from) {
  RowCopier(e, op.getBuffer(), op.getIndices().size(), from).store([&](Expr n) {
    return findRow(op, n);
  });
}

void cpu::scatter(LaneEmitter &e, const Buffer &from, Value to,
                  const RowIndices &rows) {
  RowCopier(e, to, rows.indices.size(), from).store([&](Expr n) {
    return findListed(rows, n);
  });
}
