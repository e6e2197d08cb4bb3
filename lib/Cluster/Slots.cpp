//===- Slots.cpp - Rows on their way to other ranks, and back -------------===//

#include "Slots.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flashmsa::cluster {

using runtime::PlanSize;

/// From the axes of a tensor to those of a buffer of slots.
static Exprs lengthFirst(ArrayRef<Expr> axes) {
  Exprs result(axes);
  std::rotate(result.begin(), &result[kLength], result.begin() + kLength + 1);
  return result;
}

static Exprs lengthThird(ArrayRef<Expr> axes) {
  Exprs result(axes);
  std::rotate(result.begin(), &result[1], result.begin() + kLength + 1);
  return result;
}

static Exprs withRow(ArrayRef<Expr> axes, Expr row) {
  Exprs result(axes);
  result[kLength] = row;
  return result;
}

RankedTensorType withAnyLength(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> shape(tensor.getShape());
  shape[kLength] = ShapedType::kDynamic;
  return tensor.clone(shape);
}

Slots::Slots(const Shard &shard, int64_t block)
    : shard(shard), e(shard.e), block(block), sent(shard.ask(PlanSize::Sent)),
      staying(shard.ask(PlanSize::Staying)),
      received(shard.ask(PlanSize::Received)), all(sent + staying + received),
      pieces(shard.ask(PlanSize::Pieces)) {
  Value entries =
      e.allocate(3 * all + 2 * pieces + 1 + sent + staying, {}, e.getI32Type());
  e.callWithMemory("WriteTable",
                   {shard.plan, shard.kind, e.getAddress(entries)});
  table = e.toTensor(entries);
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

Slots::Row Slots::locate(Expr slot, Expr offset) const {
  Expr begin = max(e.loadIndex(table, slot), 0);
  Expr end = e.loadIndex(table, all + slot);
  Expr position = udiv(begin, block) * block + offset;
  return {position, (position >= begin) & (position < end),
          slot < sent + staying, ne(e.load(table, 2 * all + slot), 0)};
}

Slots::Row Slots::locateGathered(Expr row) const {
  return locate(sent + udiv(row, block), urem(row, block));
}

Expr Slots::getPiece(Expr row) const {
  return udiv(urem(shard.start, block) + row, block);
}

Expr Slots::isAway(Expr row) const {
  return ne(e.load(table, 3 * all + getPiece(row)), 0);
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

Slots::Buffer Slots::allocateLike(Value tensor) const {
  RankedTensorType type = withAnyLength(tensor.getType());
  Exprs sizes = lengthFirst(withRow(e.sizesOf(tensor), all * block));
  return {e.allocate(sizes, {}, type.getElementType()), type};
}

void Slots::route(const Buffer &buffer, bool back) const {
  Expr bytes = e.index(block * getByteWidth(buffer.type.getElementType()));
  Exprs sizes = e.sizesOf(buffer.slots);
  for (Expr size : llvm::drop_begin(sizes))
    bytes = bytes * size;
  e.call("Route", {shard.plan, shard.kind, e.i64(back),
                   e.getAddress(buffer.slots), bytes});
}

Slots::Buffer Slots::send(Value tensor) const {
  Buffer buffer = allocateLike(tensor);
  Exprs extents = withRow(e.sizesOf(tensor), (sent + staying) * block);
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Row row = locate(udiv(at[kLength], block), urem(at[kLength], block));
    Expr own = clamp(row.position - shard.start, 0, shard.length - 1);
    e.store(select(row.exists, e.load(tensor, withRow(at, own)), 0),
            buffer.slots, lengthFirst(at));
  });
  route(buffer, /*back=*/false);
  return buffer;
}

Value Slots::getGathered(const Buffer &buffer) const {
  Exprs sizes = e.sizesOf(buffer.slots), strides(sizes.size(), e.index(1));
  for (size_t axis = sizes.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * sizes[axis];
  sizes[0] = (staying + received) * block;

  auto getType = [&](ArrayRef<int64_t> shape) {
    return withAnyStrides(buffer.type.clone(shape));
  };
  Value view = memref::ReinterpretCastOp::create(
      e, getType(SmallVector<int64_t>(sizes.size(), ShapedType::kDynamic)),
      buffer.slots, Value(sent * block * strides[0]),
      toValues(lengthThird(sizes)), toValues(lengthThird(strides)));
  return e.toTensor(
      e.make<memref::CastOp>(getType(buffer.type.getShape()), view));
}

Slots::Buffer Slots::sendBack(Value gathered) const {
  Buffer buffer = allocateLike(gathered);
  Expr first = sent * block;
  e.parallel(e.sizesOf(gathered), [&](ArrayRef<Expr> at) {
    e.store(e.load(gathered, at), buffer.slots,
            lengthFirst(withRow(at, first + at[kLength])));
  });
  route(buffer, /*back=*/true);
  return buffer;
}

Value Slots::convert(Value own, Type type) const {
  Exprs sizes = e.sizesOf(own);
  Value result = e.allocateFor(type, sizes);
  e.parallel(sizes,
             [&](ArrayRef<Expr> at) { e.store(e.load(own, at), result, at); });
  return result;
}

/// Visits the rows of the slots, and not of the shard, which may be far more. A
/// point takes several elements of a row, which share its reads of the table.
void Slots::collect(Value result, ArrayRef<Value> own, ArrayRef<Buffer> buffers,
                    const Fold &fold) const {
  Exprs sizes = withRow(e.sizesOf(result), (sent + staying) * block);
  Exprs extents = sizes;
  int64_t atOnce = sizes.size() > kDim ? 4 : 1;
  extents.back() = ceilDiv(sizes.back(), atOnce);
  // The states of a point's elements, one after another.
  auto start = [&](ArrayRef<Value> sources, Exprs at) {
    Exprs states;
    for (int64_t n = 0; n < atOnce; ++n) {
      Exprs x;
      for (Value source : sources)
        x.push_back(
            e.load(source, ArrayRef(at).take_front(
                               cast<ShapedType>(source.getType()).getRank())));
      states.append(fold.start(x));
      at.back() = min(at.back() + extents.back(), sizes.back() - 1);
    }
    return states;
  };
  auto getState = [&](ArrayRef<Expr> states, int64_t n) {
    return states.slice(n * states.size() / atOnce, states.size() / atOnce);
  };
  auto others = llvm::map_to_vector(buffers, [](auto &x) { return x.slots; });
  Expr firsts = 3 * all + pieces, copies = firsts + pieces + 1;
  auto getCopy = [&](Expr n) { return e.loadIndex(table, copies + n); };

  e.parallel(extents, [&](ArrayRef<Expr> point) {
    Expr slot = udiv(point[kLength], block);
    Expr offset = urem(point[kLength], block);
    Row row = locate(slot, offset);
    Exprs at = withRow(point, max(row.position - shard.start, 0));
    Expr piece = getPiece(at[kLength]);
    Expr first = e.loadIndex(table, firsts + piece);
    Expr end = e.loadIndex(table, firsts + piece + 1);
    auto step = [&](Expr copy, ArrayRef<Expr> states) {
      Exprs next,
          parts = start(
              others, lengthFirst(withRow(at, getCopy(copy) * block + offset)));
      for (int64_t n : llvm::seq(atOnce))
        next.append(fold.join(getState(states, n), getState(parts, n)));
      return next;
    };
    e.when(row.exists & eq(getCopy(first), slot), [&] {
      Exprs states = e.forLoop(first, end, 1, start(own, at), step);
      for (int64_t n : llvm::seq(atOnce)) {
        e.store(fold.finish(getState(states, n)), result, at);
        at.back() = min(at.back() + extents.back(), sizes.back() - 1);
      }
    });
  });
}

} // namespace mlir::flashmsa::cluster
