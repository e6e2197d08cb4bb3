//===- Copies.cpp - Tiles between global memory, shared and registers -----===//

#include "Lowering.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

/// TMA's coordinates of an element, innermost first.
static SmallVector<Value> getCoordinates(Emitter &e,
                                         ArrayRef<ValueRange> indices,
                                         Term rowOffset, int64_t column) {
  SmallVector<Value> coordinates = {e.i32(column)};
  for (ValueRange index : llvm::reverse(indices))
    coordinates.push_back(e(index[0]).to(e.getI32Type()));
  coordinates[1] = e(coordinates[1]) + rowOffset;
  return coordinates;
}

/// The global address, as i64, of a row of a contiguous f32 buffer.
static Expr getRowAddress(Emitter &e, Value buffer,
                          ArrayRef<ValueRange> indices) {
  Expr offset = e.index(0);
  for (auto [axis, index] : llvm::enumerate(indices))
    offset =
        (offset + e(index[0])) * e.dim(buffer, static_cast<int64_t>(axis) + 1);
  return (e.make<memref::ExtractAlignedPointerAsIndexOp>(buffer) + offset * 4)
      .to(e.getI64Type());
}

void hopper::emitTileLoad(Emitter &e, const Kernel &kernel, Value buffer,
                          ArrayRef<ValueRange> indices, Shape shape,
                          Expr address, Value barrier) {
  if (shape.rows == 1) {
    Value source = LLVM::IntToPtrOp::create(
        e, LLVM::LLVMPointerType::get(e.getContext(), kGlobalSpace),
        getRowAddress(e, buffer, indices));
    NVVM::CpAsyncBulkGlobalToSharedClusterOp::create(
        e, toPointer(address), source, barrier, e.i32(getSharedBytes(shape)),
        /*multicastMask=*/Value(), /*l2CacheHint=*/Value());
    return;
  }
  for (int64_t slab : llvm::seq(getSlabs(shape.columns)))
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        e, toPointer(address + slab * getSlabBytes(shape)),
        kernel.getTensorMap(buffer, shape.rows),
        getCoordinates(e, indices, 0, slab * kSlabColumns), barrier,
        /*im2colOffsets=*/ValueRange(), /*multicastMask=*/Value(),
        /*l2CacheHint=*/Value(), NVVM::TMALoadMode::TILE, /*isCTAOnly=*/true,
        /*group=*/nullptr, /*predicate=*/Value());
}

/// The row of 16 bytes that this lane points to when its warp moves its `nth`
/// block of 16 by 16 with ldmatrix or stmatrix.
static Value getBlockRow(Emitter &e, const Kernel &kernel, Expr tile,
                         Shape shape, int64_t nth) {
  constexpr int64_t kBlocksInSlab = kSlabColumns / kDepth;
  Expr lane = e(kernel.lane);
  Expr row = e(kernel.warp) * kWarpRows + urem(lane, kWarpRows);
  Expr chunk = udiv(lane, kWarpRows) ^ urem(lane, kSwizzleRows);
  Expr offset = (row * kSlabRowBytes + chunk * kChunkBytes) ^
                (nth % kBlocksInSlab * 2 * kChunkBytes);
  return toPointer(tile + offset + nth / kBlocksInSlab * getSlabBytes(shape));
}

static NVVM::LdStMatrixShapeAttr getMatrixShape(Emitter &e) {
  return NVVM::LdStMatrixShapeAttr::get(e.getContext(), 8, 8);
}

static Replacement lowerRead(Emitter &e, const Kernel &kernel, ReadOp op,
                             Operands<ReadOp> operands) {
  Shape shape = getShape(op.getType());
  Type pair = VectorType::get({2}, op.getType().getElementType());
  Type four = LLVM::LLVMStructType::getLiteral(
      e.getContext(), SmallVector<Type>(4, e.getI32Type()));
  SmallVector<Value> pieces(shape.columns / 4);
  for (int64_t nth : llvm::seq(shape.columns / kDepth)) {
    Value block = NVVM::LdMatrixOp::create(
        e, four, getBlockRow(e, kernel, e(operands.getTile()[0]), shape, nth),
        4, NVVM::MMALayout::row, getMatrixShape(e),
        NVVM::LdStMatrixEltType::B16);
    for (auto [n, piece] : llvm::enumerate(getBlockPieces(shape.columns, nth)))
      pieces[piece] = LLVM::BitcastOp::create(
          e, pair,
          LLVM::ExtractValueOp::create(e, block, static_cast<int64_t>(n)));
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
    NVVM::StMatrixOp::create(
        e, getBlockRow(e, kernel, address, shape, nth),
        getBlockRegisters(e, pieces, columns, first / kDepth + nth),
        NVVM::MMALayout::row, getMatrixShape(e), NVVM::LdStMatrixEltType::B16);
}

/// Each thread's four elements of a block of 16 by 8 are neighbours in memory.
static Replacement lowerAccumulate(Emitter &e, const Kernel &kernel,
                                   AccumulateOp op,
                                   Operands<AccumulateOp> operands) {
  Type type = op.getValue().getType();
  int64_t columns = getShape(type).columns;
  Fragment x = Fragment::unpack(e, type, operands.getValue());
  Expr own = e(kernel.warp) * (kWarpRows * columns) + e(kernel.lane) * 4;
  Expr address = getRowAddress(e, op.getBuffer(), operands.getIndices()) +
                 (own * 4).toUnsigned(e.getI64Type());
  for (int64_t n : llvm::seq(columns / 8))
    ReduceAddOp::create(e, address + n * kWarpRows * 8 * 4, x.at(0, 2 * n),
                        x.at(0, 2 * n + 1), x.at(1, 2 * n), x.at(1, 2 * n + 1));
  return {};
}

/// Each warp stages and sends its own rows, so no warp waits for another.
static Replacement lowerStagedStore(Emitter &e, const Kernel &kernel,
                                    StoreOp op, Operands<StoreOp> operands) {
  int64_t columns = getShape(op.getValue().getType()).columns;
  Shape staging = getShape(op.getStaging().getType());
  Expr tile = e(operands.getStaging()[0]);
  Expr firstRow = e(kernel.warp) * kWarpRows;

  for (int64_t first = 0; first < columns; first += staging.columns) {
    int64_t count = std::min(staging.columns, columns - first);
    inOneLane(e, [&] {
      NVVM::CpAsyncBulkWaitGroupOp::create(e, 0, /*read=*/e.getUnitAttr());
    });
    syncWarp(e);
    emitTileWrite(e, kernel, operands.getValue(), columns, first, tile,
                  {staging.rows, count});
    publishWrites(e);
    syncWarp(e);
    inOneLane(e, [&] {
      for (int64_t slab : llvm::seq(getSlabs(count)))
        NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
            e, kernel.getTensorMap(op.getBuffer(), kWarpRows),
            toPointer(tile + firstRow * kSlabRowBytes +
                      slab * getSlabBytes(staging)),
            getCoordinates(e, operands.getIndices(), firstRow,
                           first + slab * kSlabColumns),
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
  patterns.add<StoreOp>(lowerStagedStore, [](StoreOp op) {
    if (!op.getStaging() || !isBlocked(op.getValue().getType()))
      return false;
    int64_t staged = op.getStaging().getType().getColumns();
    return staged % kSlabColumns == 0 ||
           staged >= op.getValue().getType().getDimSize(1);
  });
}
