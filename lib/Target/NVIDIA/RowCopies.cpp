//===- RowCopies.cpp - Tiles whose rows lie anywhere ----------------------===//
//
// TMA moves boxes of neighbouring rows. Here each lane of the producer looks up
// one row in 32, and eight lanes at a time copy a row with cp.async. One warp
// must keep up with the tensor cores, so a row takes few instructions.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "flashmsa/Support/Check.h"
#include "flashmsa/Target/GPU/BufferView.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

void hopper::emitGeometries(Kernel &kernel) {
  Emitter host(kernel.op);
  kernel.op.walk([&](PushOp push) {
    if (!push.getList())
      return;
    BufferView view(host, push.getBuffer());
    SmallVector<Value> &geometry = kernel.geometries[push];
    geometry = {view.sizes.back() * view.elementBytes, view.address};
    for (size_t axis : llvm::seq(push.getIndices().size()))
      geometry.push_back(view.getStep(axis) * view.elementBytes);
    require(host(geometry.back()) <= UINT32_MAX,
            "rows that a mask chooses are 4 GiB or more apart; make the tensor "
            "contiguous");
    geometry.back() = host(geometry.back()).to(host.getI32Type());
    kernel.rowRings.insert(push.getRing());
  });
}

static Value toGlobalPointer(Expr address) {
  Emitter &e = address.getEmitter();
  return LLVM::IntToPtrOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext(), kGlobalSpace),
      address.to(e.getI64Type()));
}

/// A group of lanes copies the chunks of a row, within one slab.
constexpr int64_t kRowChunks = kSlabRowBytes / kChunkBytes,
                  kRowsAtOnce = kWarpSize / kRowChunks;

static Expr readInGroup(Expr value, int64_t member) {
  Emitter &e = value.getEmitter();
  constexpr int64_t kSegments = (kWarpSize - kRowChunks) << 8 | (kWarpSize - 1);
  return e.make<NVVM::ShflOp>(value.getType(), e.i32(-1), value, e.i32(member),
                              e.i32(kSegments), NVVM::ShflKind::idx,
                              UnitAttr());
}

namespace {

class RowLoader {
public:
  RowLoader(Emitter &e, const Kernel &kernel, PushOp op);

  /// Starts to read the list's entry for the lane's `nth` row.
  Expr lookUp(int64_t nth);
  void prefetchNext();
  void copyRows(Expr own, int64_t nth, Expr tile);
  void copyWords(Expr own, int64_t nth, Expr tile);

  const Shape shape;
  /// The rows, or the words of a tile of one row.
  const int64_t count;

private:
  Expr locate(Expr base, Expr row) {
    Type i64 = e.getI64Type();
    return base + row.toUnsigned(i64) * step.toUnsigned(i64);
  }

  Emitter &e;
  PushOp op;
  Expr lane, place;
  /// The bytes in a row, the address of row 0, and the bytes to the next.
  Expr rowBytes, first, step;
};

} // namespace

RowLoader::RowLoader(Emitter &e, const Kernel &kernel, PushOp op)
    : shape(getStoredShape(op.getRing().getType().getTile())),
      count(shape.rows == 1 ? shape.columns : shape.rows), e(e), op(op),
      lane(e(kernel.lane)), place(e(op.getIndices().back())) {
  Exprs geometry = e.wrap(kernel.geometries.at(op));
  rowBytes = geometry[0].to(e.getI32Type());
  first = geometry[1];
  step = geometry.back();
  for (auto [index, bytes] :
       llvm::zip(op.getIndices().drop_back(), ArrayRef(geometry).drop_front(2)))
    first = first + e(index) * bytes;
  first = first.to(e.getI64Type());
}

Expr RowLoader::lookUp(int64_t nth) {
  // Each group of lanes has the rows that it will copy.
  Expr row = shape.rows == 1 ? lane
                             : urem(lane, kRowChunks) * kRowsAtOnce +
                                   udiv(lane, kRowChunks);
  row = row + nth * kWarpSize;
  if ((nth + 1) * kWarpSize > count)
    row = min(row, count - 1);
  return e.make<memref::LoadOp>(
      op.getList(), Value(place + row.toUnsigned(e.getIndexType())));
}

void RowLoader::prefetchNext() {
  Expr ahead = count + udiv(lane * (count - 1), kWarpSize - 1);
  Expr next = min(place + ahead.toUnsigned(e.getIndexType()),
                  e.dim(op.getList(), 0) - 1);
  NVVM::PrefetchOp::create(
      e,
      NVVM::PrefetchCacheLevelAttr::get(e.getContext(),
                                        NVVM::PrefetchCacheLevel::L1),
      nullptr,
      toGlobalPointer(
          e.make<memref::ExtractAlignedPointerAsIndexOp>(op.getList()) +
          next * 4),
      Value(), /*tensormap=*/false, /*uniform=*/false,
      /*in_param_space=*/false);
}

void RowLoader::copyWords(Expr own, int64_t nth, Expr tile) {
  Expr word = lane + nth * kWarpSize;
  e.when(word < count, [&] {
    NVVM::CpAsyncOp::create(
        e, toPointer(tile + word * 4), toGlobalPointer(locate(first, own)), 4,
        NVVM::LoadCacheModifierKind::CA, /*cpSize=*/Value());
  });
}

void RowLoader::copyRows(Expr own, int64_t nth, Expr tile) {
  Expr chunk = urem(lane, kRowChunks), line = udiv(lane, kRowChunks);
  Expr base = first + (chunk * kChunkBytes).toUnsigned(e.getI64Type());
  Exprs rows;
  for (int64_t n = 0; n < std::min(kWarpSize, count - nth * kWarpSize);
       n += kRowsAtOnce)
    rows.push_back(locate(base, readInGroup(own, n / kRowsAtOnce)));

  int64_t known = op.getBuffer().getType().getShape().back();
  known =
      std::max<int64_t>(known, 0) * getElementBytes(op.getBuffer().getType());
  for (int64_t n : llvm::seq(std::ssize(rows))) {
    Expr swizzled = chunk ^ (line + n * kRowsAtOnce % kSwizzleRows);
    Expr to = tile + (line * kSlabRowBytes + swizzled * kChunkBytes) +
              (nth * kWarpSize + n * kRowsAtOnce) * kSlabRowBytes;
    for (int64_t slab : llvm::seq(getSlabs(shape.columns))) {
      int64_t offset = slab * kSlabRowBytes;
      // Zeros follow the end of the row.
      Value used;
      if (offset + kSlabRowBytes > known)
        used = clamp(rowBytes - offset - chunk * kChunkBytes, 0, kChunkBytes);
      NVVM::CpAsyncOp::create(e, toPointer(to + slab * getSlabBytes(shape)),
                              toGlobalPointer(rows[n] + offset), kChunkBytes,
                              NVVM::LoadCacheModifierKind::CG, used);
    }
  }
}

void hopper::emitRowLoads(Emitter &e, const Kernel &kernel, PushOp op,
                          function_ref<std::pair<Expr, Value>()> getSlot) {
  RowLoader loader(e, kernel, op);
  Exprs entries;
  for (int64_t nth = 0; nth * kWarpSize < loader.count; ++nth)
    entries.push_back(loader.lookUp(nth));
  if (loader.shape.rows > 1)
    loader.prefetchNext();

  auto [tile, barrier] = getSlot();
  Expr least = readLane(entries.front(), e.i32(0));
  for (int64_t nth : llvm::seq(std::ssize(entries))) {
    Expr own = select(entries[nth] < 0, least, entries[nth]);
    loader.shape.rows == 1 ? loader.copyWords(own, nth, tile)
                           : loader.copyRows(own, nth, tile);
  }
  NVVM::CpAsyncMBarrierArriveOp::create(e, barrier, /*noinc=*/true);
}
