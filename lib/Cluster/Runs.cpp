//===- Runs.cpp - Reading and writing 16 bytes at a time ------------------===//

#include "Runs.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::cluster {

constexpr int64_t kRunBytes = 16, kRunsInLane = 8;

Flat::Flat(ClusterEmitter &e, Value shaped)
    : e(&e), buffer(shaped), size(e.dim(shaped, 0)) {
  Type element = getElementTypeOrSelf(shaped);
  bits = e.getIntegerType(element.getIntOrFloatBitWidth());
  if (isa<TensorType>(shaped.getType()))
    buffer = bufferization::ToBufferOp::create(
        e, withAnyStrides(shaped.getType()), shaped,
        /*read_only=*/true);

  auto layout = memref::ExtractStridedMetadataOp::create(e, buffer);
  Expr address = e.getAddress(layout.getBaseBuffer()) +
                 e(layout.getOffset()) * getByteWidth(element);
  isAligned =
      eq(e(layout.getStrides()[0]), 1) & eq(address & (kRunBytes - 1), 0);
  auto type = MemRefType::get(
      ShapedType::kDynamic, element,
      StridedLayoutAttr::get(e.getContext(), ShapedType::kDynamic, {1}));
  contiguous = memref::ReinterpretCastOp::create(
      e, type, layout.getBaseBuffer(), OpFoldResult(layout.getOffset()),
      {OpFoldResult(size)}, {OpFoldResult(e.getIndexAttr(1))});
}

Expr Flat::load(Expr at) const {
  return e->make<arith::BitcastOp>(bits, e->load(buffer, at));
}

void Flat::store(Expr value, Expr at) const {
  e->store(e->make<arith::BitcastOp>(getElementTypeOrSelf(buffer), value),
           buffer, at);
}

//===----------------------------------------------------------------------===//
// Run
//===----------------------------------------------------------------------===//

Run Run::wide(Expr first, int64_t length) {
  Run run;
  run.first = first;
  run.isWide = length > 1;
  for (int64_t n : llvm::seq(length))
    run.positions.push_back(first + n);
  return run;
}

Run Run::narrow(Expr first, int64_t length, Expr begin, Expr end) {
  Run run = wide(first, length);
  run.isWide = false;
  for (Expr &at : run.positions)
    at = clamp(at, begin, end - 1);
  return run;
}

Expr Run::exists(int64_t n) const {
  return isWide ? first.getEmitter().i1(true) : eq(positions[n], first + n);
}

Exprs Run::load(const Flat &source) const {
  if (!isWide)
    return llvm::map_to_vector<4>(positions,
                                  [&](Expr at) { return source.load(at); });
  ClusterEmitter &e = *source.e;
  int64_t length = std::ssize(positions);
  auto type = VectorType::get(length, getElementTypeOrSelf(source.buffer));
  auto load = vector::LoadOp::create(e, type, source.contiguous, Value(first));
  load.setAlignment(length * getByteWidth(source.bits));
  Expr all = e.make<arith::BitcastOp>(type.clone(source.bits), load);
  return llvm::map_to_vector<4>(llvm::seq(length), [&](int64_t n) {
    return e.make<vector::ExtractOp>(all, n);
  });
}

void Run::store(ArrayRef<Expr> values, const Flat &target) const {
  if (!isWide) {
    for (auto [value, at] : llvm::zip_equal(values, positions))
      target.store(value, at);
    return;
  }
  ClusterEmitter &e = *target.e;
  int64_t length = std::ssize(positions);
  auto type = VectorType::get(length, getElementTypeOrSelf(target.buffer));
  Expr all = e.make<arith::BitcastOp>(
      type, vector::FromElementsOp::create(e, type.clone(target.bits),
                                           toValues(values)));
  vector::StoreOp::create(e, all, target.contiguous, Value(first))
      .setAlignment(length * getByteWidth(target.bits));
}

void Run::clear(const Flat &target) const {
  store(Exprs(positions.size(), target.e->constant(target.bits, 0)), target);
}

//===----------------------------------------------------------------------===//
// Segment
//===----------------------------------------------------------------------===//

int64_t Segment::getLength(const Flat &source) {
  return kLanes * kRunsInLane * source.getRunLength();
}

Type Segment::getWordType(Builder &b, const Flat &source) {
  return b.getIntegerType(kRunsInLane * source.getRunLength());
}

/// Segments start at a multiple of a run's length.
static Expr getOrigin(const Flat &source, Expr begin) {
  return begin & -source.getRunLength();
}

Expr Segment::count(const Flat &source, Expr length) {
  return ceilDiv(length + (source.getRunLength() - 1), getLength(source));
}

Exprs Segment::find(const Flat &source, Expr begin, Expr at) {
  int64_t length = source.getRunLength();
  Expr offset = at - getOrigin(source, begin);
  Expr run = udiv(urem(offset, getLength(source)), length);
  return {udiv(offset, getLength(source)), urem(run, kLanes),
          udiv(run, kLanes) * length + urem(offset, length)};
}

Segment::Segment(const Flat &source, Expr begin, Expr end, Expr number)
    : source(source), begin(begin), end(end),
      first(getOrigin(source, begin) + number * getLength(source)) {}

/// Only the offset, in i32, changes in a loop over bits.
Expr Segment::locate(Expr lane, Expr bit) const {
  int64_t length = source.getRunLength();
  bit = bit.to(lane.getEmitter().getI32Type());
  Expr offset = (bit & -length) * kLanes | (bit & (length - 1));
  return first + lane * length + offset.toUnsigned(lane.getType());
}

Exprs Segment::scan(Expr lane, Expr allowsWide, size_t words,
                    Visitor visit) const {
  Emitter &e = lane.getEmitter();
  Type type = getWordType(e, source);
  int64_t length = source.getRunLength();
  Expr start = first + lane * length;
  Exprs empty(words, e.constant(type, 0));

  auto addFlags = [&](Exprs found, const Run &run, ArrayRef<Expr> values,
                      Expr number) {
    for (auto [word, flags] : llvm::zip_equal(found, visit(run, values))) {
      Expr bits = e.i32(0);
      for (auto [n, flag] : llvm::enumerate(flags))
        bits = bits | (flag & run.exists(n)).to(e.getI32Type()) << n;
      word = word | bits.toUnsigned(type) << (number * length).to(type);
    }
    return found;
  };
  auto scanWide = [&] {
    SmallVector<std::pair<Run, Exprs>, kRunsInLane> runs;
    for (int64_t n : llvm::seq(kRunsInLane)) {
      Run run = Run::wide(start + n * kLanes * length, length);
      runs.emplace_back(run, run.load(source));
    }
    Exprs found = empty;
    for (auto [n, run] : llvm::enumerate(runs))
      found = addFlags(found, run.first, run.second, e.index(n));
    return found;
  };
  auto scanNarrow = [&] {
    Expr runs = ceilDiv(max(end - start, 0), kLanes * length);
    return e.forLoop(0, select(begin < end, min(runs, kRunsInLane), 0), 1,
                     empty, [&](Expr n, ArrayRef<Expr> found) {
                       Run run = Run::narrow(start + n * (kLanes * length),
                                             length, begin, end);
                       return addFlags(Exprs(found), run, run.load(source), n);
                     });
  };
  Expr isWhole = (first >= begin) & (first + getLength(source) <= end);
  return e.ifElse(allowsWide & isWhole, scanWide, scanNarrow);
}

} // namespace mlir::flashmsa::cluster
