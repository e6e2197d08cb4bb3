//===- Float8.cpp - FP8 tiles: narrowing, widening, transposing -----------===//
//
// wgmma takes a thread's four FP8 elements of A as neighbours in depth, but an
// accumulator leaves it columns 2t, 2t + 1, 2t + 8 and 2t + 9 of each 16. They
// are packed as they are. The transposition, which B needs anyway, puts its
// depth in the same order.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "ToLLVM.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

/// The helpers take blocks of so many rows in turn.
constexpr int64_t kBlockRows = 16;

/// Saturates, unlike the op in general: only weights come this way.
static Replacement lowerNarrowing(Emitter &e, const Kernel &, arith::TruncFOp,
                                  Operands<arith::TruncFOp> operands) {
  Exprs x = e.wrap(operands.getIn());
  auto pair = [&](size_t n) {
    return callIntrinsic("llvm.nvvm.ff.to.e4m3x2.rn", e.getI16Type(),
                         {x[n + 1], x[n]})
        .toUnsigned(e.getI32Type());
  };
  SmallVector<Value> words;
  for (size_t n = 0; n < x.size(); n += 4)
    words.push_back(pair(n) | pair(n + 2) << 16);
  return {words};
}

/// The address of a chunk, given the `place` of chunk c in the first slab and
/// how many chunks further on it is: a number that shares no bits with c.
static Expr getChunk(Expr tile, Expr place, int64_t further, Shape shape) {
  constexpr int64_t kChunks = kSlabRowBytes / kChunkBytes;
  return tile + (place ^ further % kChunks * kChunkBytes) +
         further / kChunks * getSlabBytes(shape);
}

static Expr getPlace(Expr row, Expr chunk) {
  return row * kSlabRowBytes + (chunk ^ urem(row, kSwizzleRows)) * kChunkBytes;
}

/// Two lanes take a row, a chunk at a time each.
static void widenBlock(Expr lane, Expr block, Expr from, Expr to, Shape shape) {
  constexpr int64_t kLoadsAtOnce = 4;
  Emitter &e = lane.getEmitter();
  Type i32 = e.getI32Type(), words = VectorType::get({4}, i32);
  Expr row = urem(lane, kBlockRows), half = udiv(lane, kBlockRows);
  Expr above = block * (kBlockRows * kSlabRowBytes);
  auto widen = [&](Expr bytes) {
    Expr pair = callIntrinsic("llvm.nvvm.e4m3x2.to.f16x2.rn",
                              VectorType::get({2}, e.getF16Type()),
                              bytes.to(e.getI16Type()));
    return e.make<LLVM::BitcastOp>(i32, pair);
  };

  int64_t loads = llvm::divideCeilSigned(shape.columns, 2 * kChunkBytes);
  for (int64_t first = 0; first < loads; first += kLoadsAtOnce) {
    Exprs chunks;
    for (int64_t n : llvm::seq(first, std::min(first + kLoadsAtOnce, loads)))
      chunks.push_back(e.make<LLVM::LoadOp>(
          words,
          toPointer(getChunk(from + above, getPlace(row, half), 2 * n, shape)),
          kChunkBytes));
    for (int64_t n : llvm::seq(2 * std::ssize(chunks))) {
      Value wide = LLVM::PoisonOp::create(e, words);
      for (int64_t k : llvm::seq(4)) {
        Expr word = e.make<LLVM::ExtractElementOp>(chunks[n / 2],
                                                   e.i32(n % 2 * 2 + k / 2));
        wide = LLVM::InsertElementOp::create(
            e, wide, widen(ushr(word, k % 2 * 16)), e.i32(k));
      }
      Expr address = getChunk(to + above, getPlace(row, half * 2),
                              4 * (first + n / 2) + n % 2, shape);
      LLVM::StoreOp::create(e, wide, toPointer(address), kChunkBytes);
    }
  }
}

/// A transposing ldmatrix gives a lane two neighbouring columns of its four
/// rows. One column goes to each of two matrices; which to which changes
/// halfway down them, so that a matrix's rows lie in different banks.
static void transposeBlock(Expr lane, Expr block, Expr from, Expr to,
                           Shape shape) {
  Emitter &e = lane.getEmitter();
  constexpr int64_t kEvenBytes = 0x6420, kOddBytes = 0x7531;
  Expr first = select(lane < 16, e.i32(kEvenBytes), kOddBytes);
  Expr second = first ^ (kEvenBytes ^ kOddBytes);
  Expr source = getPlace(urem(lane, kBlockRows), udiv(lane, kBlockRows));

  Expr nth = urem(lane, 8), matrix = udiv(lane, 8);
  Expr row = udiv(matrix, 2) * 16 + nth * 2 + (urem(matrix, 2) ^ udiv(nth, 4));
  Expr target = to + getPlace(row, urem(block, kSwizzleRows)) +
                udiv(block, kSwizzleRows) * (shape.columns * kSlabRowBytes);

  constexpr int64_t kColumns = 2 * kChunkBytes, kLoadsAtOnce = 2;
  auto steps = llvm::to_vector(llvm::seq(shape.columns / kColumns));
  for (ArrayRef<int64_t> rest = steps; !rest.empty();) {
    ArrayRef<int64_t> now = rest.take_front(kLoadsAtOnce);
    rest = rest.drop_front(now.size());
    SmallVector<Exprs> loaded;
    for (int64_t n : now)
      loaded.push_back(
          loadMatrices(getChunk(from + block * (kBlockRows * kSlabRowBytes),
                                source, 2 * n, shape),
                       /*transposes=*/true));
    for (auto [n, x] : llvm::zip(now, loaded)) {
      SmallVector<Value> words;
      for (size_t pair : {0, 2})
        for (Expr bytes : {first, second})
          words.push_back(callIntrinsic("llvm.nvvm.prmt", e.getI32Type(),
                                        {x[pair], x[pair + 1], bytes}));
      storeMatrices(target + n * kColumns * kSlabRowBytes, words);
    }
  }
}

void hopper::emitRelayedCopy(Emitter &e, const Kernel &kernel, RelayOp op,
                             Expr from, Expr to) {
  Shape shape = getShape(op.getFrom().getType().getTile());
  auto copy = op.getTransposed() ? transposeBlock : widenBlock;
  e.forLoop(e(kernel.warp) - kernel.getFirstHelper(),
            e.i32(shape.rows / kBlockRows), kernel.helpers, {},
            [&](Expr block, ArrayRef<Expr>) {
              copy(e(kernel.lane), block, from, to, shape);
              return Exprs{};
            });
}

void hopper::populateFloat8Patterns(KernelPatterns &patterns) {
  patterns.add<arith::TruncFOp>(lowerNarrowing, [](arith::TruncFOp op) {
    auto tile = dyn_cast<RankedTensorType>(op.getType());
    return tile && isa<Float8E4M3FNType>(tile.getElementType()) &&
           getElementBytes(op.getIn().getType()) == 4 &&
           Fragment::getRegisters(tile).columns % 4 == 0;
  });
}
