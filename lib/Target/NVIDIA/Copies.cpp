//===- Copies.cpp - Tiles between global memory, shared and registers -----===//

#include "Lowering.h"

#include "flashmsa/Target/GPU/BufferView.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

void hopper::emitTensorMaps(Kernel &kernel) {
  Emitter host(kernel.op);
  DenseMap<std::tuple<Value, int64_t, Value, unsigned, uint64_t>, TensorMapOp>
      made;
  auto describe = [&](auto op, int64_t rows, Value pages) {
    bool isRagged = op.getEnd() != nullptr;
    TensorMapOp &map =
        made[{op.getBuffer(), rows, pages, isRagged, op.getStep()}];
    if (!map) {
      // A box lies within one page, and a whole number of them make a tile.
      Expr box =
          pages
              ? clamp(host.dim(op.getBuffer(), std::ssize(op.getIndices()) - 1),
                      1, rows & -rows)
              : host.index(rows);
      map = TensorMapOp::create(host,
                                LLVM::LLVMPointerType::get(host.getContext()),
                                op.getBuffer(), box, isRagged, op.getStep());
      BufferView view(host, op.getBuffer());
      for (size_t axis : llvm::seq(isRagged ? op.getIndices().size() : 0))
        kernel.chunkStrides[map].push_back(
            udiv(view.getStep(axis), kChunkBytes / view.elementBytes));
    }
    kernel.tensorMaps[op] = map;
  };
  kernel.op.walk([&](PushOp push) {
    if (int64_t rows = push.getRing().getType().getTile().getRows();
        rows > 1 && !push.getList())
      describe(push, rows, push.getPages());
  });
  kernel.op.walk([&](StoreOp store) {
    if (store.getStaging())
      describe(store, kWarpRows, {});
  });
}

/// TMA's coordinates, but for the column, of the box from the row `at` on.
/// Innermost first. `end` is for a ragged map.
static Exprs locateBox(Emitter &e, const Kernel &kernel, TensorMapOp map,
                       Exprs at, Value end) {
  if (end) {
    Expr height = e(map.getRows());
    auto step = static_cast<int64_t>(map.getStep());
    Expr left = clamp(e(end) - at.back(), 0, height * step);
    if (step > 1)
      left = ceilDiv(left.to(e.getI32Type()), step).toUnsigned(left.getType());
    Expr skipped = height - left;
    at.back() = at.back() - skipped * step;
    Expr chunks = e.index(0);
    for (auto [index, stride] : llvm::zip(at, kernel.chunkStrides.at(map)))
      chunks = chunks + index * e(stride);
    constexpr int64_t kLast = (int64_t{1} << kRaggedAxisBits) - 1;
    at = {ushr(chunks, kRaggedAxisBits) & kLast, chunks & kLast, skipped};
  }
  return llvm::map_to_vector<4>(
      llvm::reverse(at), [&](Expr index) { return index.to(e.getI32Type()); });
}

static SmallVector<Value> withColumn(ArrayRef<Expr> box, int64_t column) {
  SmallVector<Value> coordinates = {box.front().getEmitter().i32(column)};
  llvm::append_range(coordinates, box);
  return coordinates;
}

/// The global address, as i64, of a row of a contiguous f32 buffer.
static Expr getRowAddress(Emitter &e, Value buffer, ValueRange indices) {
  Expr offset = e.index(0);
  for (auto [axis, index] : llvm::enumerate(indices))
    offset =
        (offset + e(index)) * e.dim(buffer, static_cast<int64_t>(axis) + 1);
  return (e.make<memref::ExtractAlignedPointerAsIndexOp>(buffer) + offset * 4)
      .to(e.getI64Type());
}

/// The policy for L2 of the copies of `op`, or null.
static Value getCachePolicy(Emitter &e, PushOp op) {
  // What `createpolicy` gives for all lines.
  constexpr int64_t kEvictNormal = 0x1000000000000000,
                    kEvictFirst = 0x12F0000000000000;
  if (!op.getFleeting())
    return {};
  return select(e(op.getFleeting()), e.i64(kEvictFirst), kEvictNormal);
}

/// Copies the rows of one box, in all the slabs of the tile of `op`.
static void loadBox(Emitter &e, const Kernel &kernel, PushOp op,
                    ArrayRef<Expr> box, Expr address, Value barrier,
                    Value policy) {
  TensorMapOp map = kernel.tensorMaps.lookup(op);
  Shape shape = getStoredShape(op.getRing().getType().getTile());
  for (int64_t slab : llvm::seq(getSlabs(shape.columns)))
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        e, toPointer(address + slab * getSlabBytes(shape)), map,
        withColumn(box, slab * kSlabRowBytes /
                            getElementBytes(op.getBuffer().getType())),
        barrier,
        /*im2colOffsets=*/ValueRange(), /*multicastMask=*/Value(), policy,
        NVVM::TMALoadMode::TILE, /*isCTAOnly=*/true,
        /*group=*/nullptr, /*predicate=*/Value());
}

/// The lanes look up the pages of 32 boxes at a time. A box past the end is
/// copied too, since that fills it with zeros and reads nothing.
void hopper::emitPagedLoad(Emitter &e, const Kernel &kernel, PushOp op,
                           function_ref<std::pair<Expr, Value>()> getSlot) {
  Type i32 = e.getI32Type(), index = e.getIndexType();
  Shape shape = getStoredShape(op.getRing().getType().getTile());
  Exprs at = e.wrap(op.getIndices());
  Expr box = e(kernel.tensorMaps.lookup(op).getRows()).to(i32);
  Expr size = e.dim(op.getBuffer(), std::ssize(at) - 1).to(i32);
  Expr first = at.back().to(i32), height = e.i32(shape.rows);

  Expr lane = e(kernel.lane);
  auto lookUp = [&](Expr row) {
    Expr nth = ushr(row, e.make<math::CountTrailingZerosOp>(size));
    nth = e.make<arith::MinUIOp>(nth, e.dim(op.getPages(), 1).to(i32) - 1);
    Expr entry = e.make<memref::LoadOp>(
        op.getPages(), ValueRange{at.front(), nth.toUnsigned(index)});
    return entry.getType() == i32 ? entry : entry.to(e.getI64Type());
  };

  auto toPage = [&](Expr entry) {
    Expr last = e.dim(op.getBuffer(), 0) - 1;
    return clamp(entry, 0, last.to(entry.getType())).to(i32);
  };

  // Each copy looks up the next one's pages. It guesses that those follow its
  // own, unless it has twice come the same way. `exchange` gives what the last
  // copy passed to it.
  auto lookAhead = [&] {
    auto exchange = [&](Expr value) {
      Value variable = kernel.allocateVariable(e, value.getType());
      Expr before = e.make<LLVM::LoadOp>(value.getType(), variable);
      LLVM::StoreOp::create(e, value, variable);
      return before;
    };
    Expr stride = first - exchange(first), sequence = at.front().to(i32) + 1;
    Expr guess = first + select(eq(exchange(stride), stride), stride, height);
    Expr isRight =
        eq(exchange(guess), first) & eq(exchange(sequence), sequence);
    Type type = op.getPages().getType().getElementType().isInteger(32)
                    ? i32
                    : e.getI64Type();
    Value ahead = kernel.allocateVariable(e, type);
    // After a wrong guess, the spare lanes bring later entries into the cache.
    Expr entry = e.ifElse(
        isRight, [&] { return Exprs{e.make<LLVM::LoadOp>(type, ahead)}; },
        [&] { return Exprs{lookUp(first + lane * box)}; })[0];
    Expr pages = toPage(entry);
    LLVM::StoreOp::create(e, lookUp(guess + min(lane * box, height - 1)),
                          ahead);
    return pages;
  };
  // Keys and values lie in the same pages.
  auto &[earlier, firstPages] = kernel.lastPages;
  if (!earlier || earlier->getBlock() != op->getBlock() ||
      earlier.getPages() != op.getPages() ||
      !llvm::equal(earlier.getIndices(), op.getIndices()) ||
      earlier.getRing().getType().getTile().getRows() != shape.rows)
    kernel.lastPages = {op, lookAhead()};

  Value policy = getCachePolicy(e, op);
  auto [address, barrier] = getSlot();

  auto copyBoxes = [&](Expr offset, Expr end, Expr pages) {
    Expr row = first + offset + lane * box, within = row & (size - 1);
    Expr used = clamp(e(op.getEnd()).to(i32) - (row - within), 0, size);
    Exprs there = at;
    there.front() = pages.toUnsigned(index);
    there.back() = within.toUnsigned(index);
    Exprs own = locateBox(e, kernel, kernel.tensorMaps.lookup(op), there,
                          used.toUnsigned(index));
    e.forLoop(offset, end, box, e.i32(0), [&](Expr n, ArrayRef<Expr> owner) {
      Exprs its;
      for (Expr coordinate : own)
        its.push_back(readLane(coordinate, owner[0]));
      inOneLane(e, [&] {
        loadBox(e, kernel, op, its, address + n * kSlabRowBytes, barrier,
                policy);
      });
      return Exprs{owner[0] + 1};
    });
    return Exprs{};
  };
  // A read of the table on the usual path, even one that is switched off, would
  // make it wait for the read ahead.
  Expr rowsAtOnce = box * kWarpSize;
  e.ifElse(
      rowsAtOnce >= height,
      [&] { return copyBoxes(e.i32(0), height, e(firstPages)); },
      [&] {
        return e.forLoop(
            0, height, rowsAtOnce, {}, [&](Expr offset, ArrayRef<Expr>) {
              return copyBoxes(offset,
                               offset + min(rowsAtOnce, height - offset),
                               toPage(lookUp(first + offset + lane * box)));
            });
      });
}

void hopper::emitTileLoad(Emitter &e, const Kernel &kernel, PushOp op,
                          Expr address, Value barrier) {
  Shape shape = getStoredShape(op.getRing().getType().getTile());
  if (shape.rows > 1)
    return loadBox(e, kernel, op,
                   locateBox(e, kernel, kernel.tensorMaps.lookup(op),
                             e.wrap(op.getIndices()), op.getEnd()),
                   address, barrier, getCachePolicy(e, op));
  Value source = LLVM::IntToPtrOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext(), kGlobalSpace),
      getRowAddress(e, op.getBuffer(), op.getIndices()));
  NVVM::CpAsyncBulkGlobalToSharedClusterOp::create(
      e, toPointer(address), source, barrier, e.i32(getSharedBytes(shape)),
      /*multicastMask=*/Value(), /*l2CacheHint=*/Value());
}

/// The row of 16 bytes that this lane points to when its warp moves its `nth`
/// block of 16 by 16 with ldmatrix or stmatrix.
static Expr getBlockRow(Emitter &e, const Kernel &kernel, Expr tile,
                        Shape shape, int64_t nth) {
  constexpr int64_t kBlocksInSlab = kSlabColumns / kDepth;
  Expr lane = e(kernel.lane);
  Expr row = e(kernel.warp) * kWarpRows + urem(lane, kWarpRows);
  Expr chunk = udiv(lane, kWarpRows) ^ urem(lane, kSwizzleRows);
  Expr offset = (row * kSlabRowBytes + chunk * kChunkBytes) ^
                (nth % kBlocksInSlab * 2 * kChunkBytes);
  return tile + offset + nth / kBlocksInSlab * getSlabBytes(shape);
}

static NVVM::LdStMatrixShapeAttr getMatrixShape(Emitter &e) {
  return NVVM::LdStMatrixShapeAttr::get(e.getContext(), 8, 8);
}

Exprs hopper::loadMatrices(Expr row, bool transposes) {
  Emitter &e = row.getEmitter();
  Type four = LLVM::LLVMStructType::getLiteral(
      e.getContext(), SmallVector<Type>(4, e.getI32Type()));
  Value all = NVVM::LdMatrixOp::create(
      e, four, toPointer(row), 4,
      transposes ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      getMatrixShape(e), NVVM::LdStMatrixEltType::B16);
  Exprs registers;
  for (int64_t n : llvm::seq<int64_t>(4))
    registers.push_back(e.make<LLVM::ExtractValueOp>(all, n));
  return registers;
}

void hopper::storeMatrices(Expr row, ValueRange registers) {
  Emitter &e = row.getEmitter();
  NVVM::StMatrixOp::create(e, toPointer(row), registers, NVVM::MMALayout::row,
                           getMatrixShape(e), NVVM::LdStMatrixEltType::B16);
}

static Replacement lowerRead(Emitter &e, const Kernel &kernel, ReadOp op,
                             Operands<ReadOp> operands) {
  Shape shape = getShape(op.getType());
  Type pair = VectorType::get({2}, op.getType().getElementType());
  SmallVector<Value> pieces(shape.columns / 4);
  for (int64_t nth : llvm::seq(shape.columns / kDepth)) {
    Exprs block = loadMatrices(
        getBlockRow(e, kernel, e(operands.getTile()[0]), shape, nth),
        /*transposes=*/false);
    for (auto [word, piece] :
         llvm::zip(block, getBlockPieces(shape.columns, nth)))
      pieces[piece] = LLVM::BitcastOp::create(e, pair, word);
  }
  return {pieces};
}

static Replacement lowerRowRead(Emitter &e, const Kernel &, ReadOp op,
                                Operands<ReadOp> operands) {
  AxisLayout columns = getLayout(op.getType()).getColumns();
  Expr own =
      e(operands.getTile()[0]) + columns.getThreadOffset(emitThreadId(e)) * 4;
  SmallVector<Value> elements;
  for (int64_t n = 0; n < Fragment::getRegisters(op.getType()).columns;
       n += 2) {
    Value pair =
        LLVM::LoadOp::create(e, VectorType::get({2}, e.getF32Type()),
                             toPointer(own + columns.getRegisterOffset(n) * 4));
    for (int64_t half : {0, 1})
      elements.push_back(LLVM::ExtractElementOp::create(e, pair, e.i32(half)));
  }
  return {elements};
}

void hopper::emitTileWrite(Emitter &e, const Kernel &kernel, ValueRange pieces,
                           int64_t columns, int64_t first, Expr address,
                           Shape shape) {
  for (int64_t nth : llvm::seq(shape.columns / kDepth))
    storeMatrices(getBlockRow(e, kernel, address, shape, nth),
                  getBlockRegisters(e, pieces, columns, first / kDepth + nth));
}

/// Each thread's four elements of a block of 16 by 8 are neighbours in memory.
static Replacement lowerAccumulate(Emitter &e, const Kernel &kernel,
                                   AccumulateOp op,
                                   Operands<AccumulateOp> operands) {
  Type type = op.getValue().getType();
  int64_t columns = getShape(type).columns;
  Fragment x = Fragment::unpack(e, type, operands.getValue());
  // The pin keeps a 64-bit address from being hoisted.
  Expr own = e(kernel.warp) * (kWarpRows * columns) + e(kernel.lane) * 4;
  own = e(PinOp::create(e, own.getType(), own).getResult(0));
  Expr address = getRowAddress(e, op.getBuffer(), op.getIndices()) +
                 (own * 4).toUnsigned(e.getI64Type());
  for (int64_t n : llvm::seq(columns / 8))
    ReduceAddOp::create(e, address + n * kWarpRows * 8 * 4,
                        ValueRange{x.at(0, 2 * n), x.at(0, 2 * n + 1),
                                   x.at(1, 2 * n), x.at(1, 2 * n + 1)},
                        /*adds=*/Value());
  return {};
}

/// Each thread's two elements of a column are neighbours in memory.
static Replacement
lowerAccumulateListed(Emitter &e, const Kernel &kernel, AccumulateListedOp op,
                      Operands<AccumulateListedOp> operands) {
  Type type = op.getValue().getType(), i64 = e.getI64Type();
  Fragment x = Fragment::unpack(e, type, operands.getValue());
  AxisLayout columns = getLayout(type).getColumns();
  SmallVector<Value> at(op.getIndices());
  Expr first =
      e(std::exchange(at.back(), e.index(0))) +
      columns.getThreadOffset(e(kernel.lane)).toUnsigned(e.getIndexType());
  Exprs rows;
  for (int64_t n : llvm::seq(Fragment::getRegisters(type).columns))
    rows.push_back(e.make<memref::LoadOp>(
        op.getList(), Value(first + columns.getRegisterOffset(n))));

  Expr own = e(kernel.warp) * kWarpRows + udiv(e(kernel.lane), 4) * 2;
  Expr address =
      getRowAddress(e, op.getBuffer(), at) + (own * 4).toUnsigned(i64);
  for (int64_t n : llvm::seq(std::ssize(rows)))
    ReduceAddOp::create(
        e, address + rows[n].toUnsigned(i64) * (getShape(type).rows * 4),
        ValueRange{x.at(0, n), x.at(1, n)}, rows[n] >= 0);
  return {};
}

/// Writes whole slabs with `count` columns of f32 from `first` on, as if each
/// were two of 16 bits. stmatrix cannot move them. What fills up the last slab
/// lies past the end of the buffer's rows, so TMA drops it.
static void writeWide(Emitter &e, const Kernel &kernel, const Fragment &x,
                      int64_t first, int64_t count, Expr tile, Shape staging) {
  constexpr int64_t kBlock = 8, kBlockBytes = kBlock * 4,
                    kBlocksInSlab = kSlabRowBytes / kBlockBytes;
  // A block of two neighbouring rows lies in the same banks, so odd rows take
  // the blocks of a slab in another order.
  constexpr int64_t kSwap = 2;
  Expr lane = e(kernel.lane), row = udiv(lane, 4), odd = urem(row, 2);
  Expr own =
      (e(kernel.warp) * kWarpRows + row) * kSlabRowBytes +
      ((urem(lane, 4) * 8) ^ (row * kChunkBytes) ^ (odd * kSwap * kBlockBytes));
  int64_t blocks = count / kBlock;
  auto getPair = [&](int64_t half, int64_t nth) {
    auto get = [&](int64_t block, int64_t n) {
      return e(
          x.at(half, 2 * (first / kBlock + std::min(block, blocks - 1)) + n));
    };
    SmallVector<Value> pair;
    for (int64_t n : {0, 1})
      pair.push_back(select(eq(odd, 0), get(nth, n), get(nth ^ kSwap, n)));
    return vector::FromElementsOp::create(
        e, VectorType::get({2}, e.getF32Type()), pair);
  };
  for (int64_t nth : llvm::seq(getSlabs(2 * count) * kBlocksInSlab)) {
    Expr address = tile + (own ^ (nth % kBlocksInSlab * kBlockBytes)) +
                   nth / kBlocksInSlab * getSlabBytes(staging);
    for (int64_t half : {0, 1})
      LLVM::StoreOp::create(
          e, getPair(half, nth),
          toPointer(address + half * kSwizzleRows * kSlabRowBytes));
  }
}

/// Each warp stages and sends its own rows, so no warp waits for another.
static Replacement lowerStagedStore(Emitter &e, const Kernel &kernel,
                                    StoreOp op, Operands<StoreOp> operands) {
  RankedTensorType type = op.getValue().getType();
  int64_t columns = getShape(type).columns;
  int64_t halves = getElementBytes(type) / kElementBytes;
  Shape staging = getShape(op.getStaging().getType());
  Expr tile = e(operands.getStaging()[0]);
  Expr firstRow = e(kernel.warp) * kWarpRows;
  TensorMapOp map = kernel.tensorMaps.lookup(op);
  Exprs at = e.wrap(op.getIndices());
  at.back() = at.back() + firstRow.toUnsigned(e.getIndexType()) * op.getStep();
  Exprs box = locateBox(e, kernel, map, at, op.getEnd());

  int64_t most = staging.columns / halves;
  for (int64_t first = 0; first < columns; first += most) {
    int64_t count = std::min(most, columns - first);
    inOneLane(e, [&] {
      NVVM::CpAsyncBulkWaitGroupOp::create(e, 0, /*read=*/e.getUnitAttr());
    });
    syncWarp(e);
    if (halves == 1)
      emitTileWrite(e, kernel, operands.getValue(), columns, first, tile,
                    {staging.rows, count});
    else
      writeWide(e, kernel, Fragment::unpack(e, type, operands.getValue()),
                first, count, tile, staging);
    publishWrites(e);
    syncWarp(e);
    inOneLane(e, [&] {
      for (int64_t slab : llvm::seq(getSlabs(count * halves)))
        NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
            e, map,
            toPointer(tile + firstRow * kSlabRowBytes +
                      slab * getSlabBytes(staging)),
            withColumn(box, first + slab * kSlabColumns / halves),
            /*l2CacheHint=*/Value(), NVVM::TMAStoreMode::TILE,
            /*predicate=*/Value());
      NVVM::CpAsyncBulkCommitGroupOp::create(e);
    });
  }
  return {};
}

void hopper::populateCopyPatterns(KernelPatterns &patterns) {
  patterns.add<ReadOp>(lowerRead,
                       [](ReadOp op) { return isBlocked(op.getType()); });
  patterns.add<ReadOp>(lowerRowRead, [](ReadOp op) {
    return op.getType().getDimSize(0) == 1 &&
           op.getType().getElementType().isF32();
  });
  patterns.add<AccumulateOp>(lowerAccumulate, [](AccumulateOp op) {
    return Fragment::getRegisters(op.getValue().getType()).rows == 2;
  });
  patterns.add<AccumulateListedOp>(
      lowerAccumulateListed, [](AccumulateListedOp op) {
        return Fragment::getRegisters(op.getValue().getType()).rows == 2;
      });
  patterns.add<StoreOp>(lowerStagedStore, [](StoreOp op) {
    RankedTensorType type = op.getValue().getType();
    if (!op.getStaging() ||
        !(type.getElementType().isF32() ? hasBlocks(type) : isBlocked(type)))
      return false;
    int64_t staged = op.getStaging().getType().getColumns();
    return staged % kSlabColumns == 0 ||
           staged * kElementBytes >= type.getDimSize(1) * getElementBytes(type);
  });
}
