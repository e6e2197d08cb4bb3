//===- Copies.cpp - Tiles between global and shared memory ----------------===//
//
// Threads move a tile in chunks that fill 16 bytes of shared memory. Neighbours
// take the chunks of one row of a slab, so the whole block covers some rows at
// a time.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using namespace mlir::flashmsa::tile;

constexpr int64_t kChunkBytes = 16;

Value lockstep::toGlobalPointer(Expr address) {
  Emitter &e = address.getEmitter();
  return LLVM::IntToPtrOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext(), kGlobalSpace),
      address.to(e.getI64Type()));
}

namespace {

/// Which chunks of a tile each thread takes.
struct Share {
  /// `tile` is the type that it has in shared memory.
  Share(const Kernel &kernel, Type tile) {
    Slabs slabs(tile, kernel.chip.sizes.swizzle);
    shape = slabs.shape;
    elementBytes = slabs.elementBytes;
    chunkElements = kChunkBytes / elementBytes;
    slabColumns = slabs.getColumns();
    rowsAtOnce = kernel.threads * chunkElements / slabColumns;
  }

  Expr getRow(Emitter &e) const {
    return udiv(emitThreadId(e), slabColumns / chunkElements);
  }
  Expr getColumn(Emitter &e) const {
    return urem(emitThreadId(e), slabColumns / chunkElements) * chunkElements;
  }

  /// Calls `visit` with the rows and columns from the first chunk to each.
  void forEach(function_ref<void(int64_t, int64_t)> visit) const {
    for (int64_t rows = 0; rows < shape.rows; rows += rowsAtOnce)
      for (int64_t columns = 0; columns < shape.columns; columns += slabColumns)
        visit(rows, columns);
  }

  /// Runs `body` in the threads for which the tile has so many further `rows`.
  void within(Emitter &e, int64_t rows, function_ref<void()> body) const {
    if (rows + rowsAtOnce <= shape.rows)
      return body();
    e.when(getRow(e) < shape.rows - rows, body);
  }

  Shape shape;
  int64_t elementBytes, chunkElements, slabColumns, rowsAtOnce;
};

/// A chunk of a buffer.
struct Chunk {
  /// Whether the buffer's rows end at the end of a chunk, if they end here.
  bool isAllOrNothing;
  /// How many of its elements the buffer has, as i32.
  Expr count;
  Expr address;
  int64_t elements, elementBytes;

  Value getElement(Term n) const {
    Emitter &e = address.getEmitter();
    return toGlobalPointer(address +
                           (e.constant(e.getI32Type(), n) * elementBytes)
                               .toUnsigned(address.getType()));
  }
};

/// A thread's chunks of the tile that an op names in a buffer.
class BufferChunks {
public:
  template <typename Op>
  BufferChunks(Emitter &e, const Kernel &kernel, const Share &share, Op op,
               Value pages)
      : e(e), view(kernel.views.at(op.getBuffer())), share(share),
        at(e.wrap(op.getIndices())), pages(pages),
        elementBytes(op.getBuffer().getType().getElementTypeBitWidth() / 8) {
    locate(op.getEnd());
  }

  /// Takes the rows in order.
  Chunk get(int64_t rows, int64_t columns);

private:
  void locate(Value end);
  Expr findInPages(Expr row);
  Expr getRowStride() { return e(view.strides[at.size() - 1]); }

  Emitter &e;
  const HostView &view;
  const Share &share;
  Exprs at;
  Value pages;
  int64_t elementBytes;
  /// The thread's column in row 0, of page 0 if there are pages.
  Expr origin;
  /// How many of the tile's rows the buffer has, as i32.
  Expr present;
  /// The row that was asked for last, and the address of its first chunk.
  int64_t lastRows = -1;
  Expr lastAddress;
};

} // namespace

void BufferChunks::locate(Value end) {
  Type index = e.getIndexType();
  size_t rowAxis = at.size() - 1;
  origin =
      e(view.address) + (share.getColumn(e) * elementBytes).toUnsigned(index);
  Expr limit = pages ? e(end) : e(view.sizes[rowAxis]),
       inBounds = at.back() >= 0;
  if (end)
    limit = min(limit, e(end));
  for (size_t axis : llvm::seq<size_t>(pages ? 1 : 0, rowAxis)) {
    origin = origin + at[axis] * e(view.strides[axis]);
    inBounds = inBounds & e.make<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                                at[axis], view.sizes[axis]);
  }
  present = select(inBounds, clamp(limit - at.back(), 0, share.shape.rows), 0)
                .to(e.getI32Type());
}

/// Takes an i32.
Expr BufferChunks::findInPages(Expr row) {
  Type i32 = e.getI32Type(), index = e.getIndexType();
  Expr size = e(view.sizes[at.size() - 1]).to(i32);
  Expr nth = e.make<arith::MinUIOp>(
      ushr(row, e.make<math::CountTrailingZerosOp>(size)),
      e.dim(pages, 1).to(i32) - 1);
  Expr entry = e.make<memref::LoadOp>(
      pages, ValueRange{at.front(), nth.toUnsigned(index)});
  Expr page = clamp(entry.to(index), 0, e(view.sizes.front()) - 1);
  return origin + page * e(view.strides.front()) +
         (row & (size - 1)).toUnsigned(index) * getRowStride();
}

Chunk BufferChunks::get(int64_t rows, int64_t columns) {
  Expr row = share.getRow(e);
  if (rows != lastRows && pages)
    lastAddress = findInPages(at.back().to(e.getI32Type()) + row + rows);
  else if (rows != lastRows && lastAddress)
    lastAddress = lastAddress + getRowStride() * (rows - lastRows);
  else if (rows != lastRows)
    lastAddress =
        origin +
        (at.back() + row.toUnsigned(e.getIndexType()) + rows) * getRowStride();
  lastRows = rows;

  int64_t left = view.columns - columns, elements = share.chunkElements;
  Expr count = left >= share.slabColumns
                   ? e.i32(elements)
                   : clamp(left - share.getColumn(e), 0, elements);
  return {left >= share.slabColumns || left <= 0 || left % elements == 0,
          select(row + rows < present, count, 0),
          lastAddress + columns * elementBytes, elements, elementBytes};
}

//===----------------------------------------------------------------------===//
// Tiles of one row
//===----------------------------------------------------------------------===//

/// Whether the thread has a chunk of such a tile, and its offset in bytes.
static std::pair<Expr, Expr> getRowChunk(Emitter &e, SharedType tile) {
  Expr offset = emitThreadId(e) * kChunkBytes;
  return {offset < getSharedBytes(tile), offset};
}

static Value locateRowChunk(const Kernel &kernel, PushOp op, Expr offset) {
  Emitter &e = offset.getEmitter();
  const HostView &view = kernel.views.at(op.getBuffer());
  Expr address = e(view.address) + offset.toUnsigned(e.getIndexType());
  for (auto [index, stride] : llvm::zip(op.getIndices(), view.strides))
    address = address + e(index) * e(stride);
  return toGlobalPointer(address);
}

//===----------------------------------------------------------------------===//
// Loads
//===----------------------------------------------------------------------===//

static SharedType getPushedTile(Value ring) {
  return cast<RingType>(ring.getType()).getTile();
}

/// What a tile that is pushed to `ring` becomes in shared memory.
static SharedType getLandedTile(Value ring) {
  RelayOp relay = findRelay(ring);
  return getPushedTile(relay ? relay.getTo() : ring);
}

static VectorType getWordsType(MLIRContext *context, int64_t bytes) {
  return VectorType::get({bytes / 4}, IntegerType::get(context, 32));
}

SmallVector<Type> lockstep::getChunkTypes(const Kernel &kernel, Value ring) {
  SharedType tile = getPushedTile(ring);
  if (tile.getRows() == 1)
    return {getWordsType(tile.getContext(), kChunkBytes)};
  SmallVector<Type> types;
  Share share(kernel, getLandedTile(ring));
  int64_t bytes = share.chunkElements * getByteWidth(tile.getElementType());
  share.forEach([&](int64_t, int64_t) {
    types.push_back(getWordsType(tile.getContext(), bytes));
  });
  return types;
}

static Expr loadOrZero(Expr exists, Type type, function_ref<Expr()> load) {
  Emitter &e = exists.getEmitter();
  return e.ifElse(
      exists, [&] { return Exprs{load()}; },
      [&] { return Exprs{e.make<LLVM::ZeroOp>(type)}; })[0];
}

static Expr loadChunk(const Chunk &chunk) {
  Emitter &e = chunk.address.getEmitter();
  int64_t bytes = chunk.elements * chunk.elementBytes;
  Type words = getWordsType(e.getContext(), bytes);
  return loadOrZero(chunk.count > 0, words, [&] {
    if (chunk.isAllOrNothing)
      return e.make<LLVM::LoadOp>(words, chunk.getElement(0), bytes);
    Type element = e.getIntegerType(8 * chunk.elementBytes);
    SmallVector<Value> elements;
    for (int64_t n : llvm::seq(chunk.elements))
      elements.push_back(
          select(n < chunk.count,
                 e.make<LLVM::LoadOp>(
                     element, chunk.getElement(min(n, chunk.count - 1))),
                 0));
    return e.make<LLVM::BitcastOp>(
        words, e.make<vector::FromElementsOp>(
                   VectorType::get({chunk.elements}, element), elements));
  });
}

Exprs lockstep::loadChunks(Emitter &e, const Kernel &kernel, PushOp op) {
  SharedType tile = getLandedTile(op.getRing());
  if (tile.getRows() == 1) {
    auto [exists, offset] = getRowChunk(e, tile);
    Type words = getWordsType(e.getContext(), kChunkBytes);
    return {loadOrZero(exists, words, [&] {
      return e.make<LLVM::LoadOp>(words, locateRowChunk(kernel, op, offset),
                                  kChunkBytes);
    })};
  }
  Share share(kernel, tile);
  BufferChunks buffer(e, kernel, share, op, op.getPages());
  Exprs chunks;
  share.forEach([&](int64_t rows, int64_t columns) {
    chunks.push_back(loadChunk(buffer.get(rows, columns)));
  });
  return chunks;
}

/// Two FP8 numbers, in the upper bytes of the halves of `word`, as f16. Their
/// bits move into place, and a product corrects the exponent's bias.
static Expr widenPair(Expr word, Type format) {
  constexpr int64_t kSigns = 0x80008000, kMagnitudes = 0x7f007f00,
                    kOnes = 0x01000100;
  Emitter &e = word.getEmitter();
  auto pair = VectorType::get({2}, e.getF16Type());
  bool isFnuz = isa<Float8E4M3FNUZType>(format);
  Expr magnitudes = word & kMagnitudes;
  // NaN is the greatest magnitude in f8E4M3FN, and −0 in f8E4M3FNUZ.
  if (isFnuz) {
    Expr isNaN = word & ~(magnitudes + kMagnitudes) & kSigns;
    magnitudes = magnitudes | isNaN | (isNaN - ushr(isNaN, 7));
  } else {
    magnitudes = magnitudes | ((magnitudes + kOnes) & kSigns);
  }
  Expr small =
      e.make<LLVM::BitcastOp>(pair, (word & kSigns) | ushr(magnitudes, 1));
  Expr bias = e.make<vector::BroadcastOp>(
      pair, e.constant(e.getF16Type(), isFnuz ? 128 : 256));
  return e.make<LLVM::BitcastOp>(word.getType(),
                                 e.make<arith::MulFOp>(small, bias));
}

/// The words of a chunk, which is widened if it has fewer than its 16 bytes.
static SmallVector<Value> getWideWords(Expr chunk, Type element) {
  Emitter &e = chunk.getEmitter();
  int64_t count = cast<VectorType>(chunk.getType()).getNumElements();
  SmallVector<Value> words;
  for (int64_t n : llvm::seq(count)) {
    Expr word = e.make<vector::ExtractOp>(chunk, n);
    if (4 * count == kChunkBytes) {
      words.push_back(word);
      continue;
    }
    for (Expr two : {word, ushr(word, 16)})
      words.push_back(
          widenPair((two & 0xff) << 8 | (two & 0xff00) << 16, element));
  }
  return words;
}

void lockstep::storeChunks(const Kernel &kernel, ArrayRef<Expr> chunks,
                           Value ring, Expr address) {
  Emitter &e = address.getEmitter();
  SharedType tile = getLandedTile(ring);
  if (tile.getRows() == 1) {
    auto [exists, offset] = getRowChunk(e, tile);
    return e.when(exists, [&] {
      LLVM::StoreOp::create(e, chunks[0], toSharedPointer(address + offset),
                            kChunkBytes);
    });
  }
  Share share(kernel, tile);
  SharedTile::Cursor to =
      kernel.getTile(address, tile).from(share.getRow(e), share.getColumn(e));
  int64_t unitBytes = kernel.chip.sizes.swizzle.unitBytes;
  VectorType unit = getWordsType(e.getContext(), unitBytes);
  share.forEach([&](int64_t rows, int64_t columns) {
    SmallVector<Value> words = getWideWords(
        chunks.consume_front(), getPushedTile(ring).getElementType());
    share.within(e, rows, [&] {
      for (int64_t byte = 0; byte < kChunkBytes; byte += unitBytes)
        to.store(e.make<vector::FromElementsOp>(
                     unit, ArrayRef(words).slice(byte / 4, unitBytes / 4)),
                 rows, columns + byte / share.elementBytes);
    });
  });
}

void lockstep::startCopies(const Kernel &kernel, PushOp op, Expr address) {
  Emitter &e = address.getEmitter();
  const AsyncCopier &copier = *kernel.chip.getAsyncCopier();
  SharedType tile = getPushedTile(op.getRing());
  if (tile.getRows() == 1) {
    auto [exists, offset] = getRowChunk(e, tile);
    return e.when(exists, [&] {
      copier.start(toSharedPointer(address + offset),
                   locateRowChunk(kernel, op, offset), e.i32(kChunkBytes));
    });
  }
  Share share(kernel, tile);
  BufferChunks buffer(e, kernel, share, op, op.getPages());
  SharedTile::Cursor to =
      kernel.getTile(address, tile).from(share.getRow(e), share.getColumn(e));
  share.forEach([&](int64_t rows, int64_t columns) {
    Chunk chunk = buffer.get(rows, columns);
    share.within(e, rows, [&] {
      copier.start(toSharedPointer(to.at(rows, columns)), chunk.getElement(0),
                   chunk.count * chunk.elementBytes);
    });
  });
}

//===----------------------------------------------------------------------===//
// Stores
//===----------------------------------------------------------------------===//

static void storeChunk(const Chunk &chunk, Expr words) {
  Emitter &e = words.getEmitter();
  if (chunk.isAllOrNothing) {
    LLVM::StoreOp::create(e, words, chunk.getElement(0), kChunkBytes);
    return;
  }
  Expr elements = e.make<LLVM::BitcastOp>(
      VectorType::get({chunk.elements}, e.getI16Type()), words);
  for (int64_t n : llvm::seq(chunk.elements))
    e.when(n < chunk.count, [&] {
      LLVM::StoreOp::create(e, e.make<vector::ExtractOp>(elements, n),
                            chunk.getElement(n));
    });
}

void lockstep::copyOut(const Kernel &kernel, StoreOp op, Expr address) {
  Emitter &e = address.getEmitter();
  Type type = op.getValue().getType();
  Share share(kernel, type);
  BufferChunks buffer(e, kernel, share, op, /*pages=*/{});
  SharedTile::Cursor from =
      kernel.getTile(address, type).from(share.getRow(e), share.getColumn(e));
  int64_t unitBytes = kernel.chip.sizes.swizzle.unitBytes;
  share.forEach([&](int64_t rows, int64_t columns) {
    Chunk chunk = buffer.get(rows, columns);
    e.when(chunk.count > 0, [&] {
      SmallVector<Value> words;
      for (int64_t byte = 0; byte < kChunkBytes; byte += unitBytes) {
        Expr unit = from.load(getWordsType(e.getContext(), unitBytes), rows,
                              columns + byte / share.elementBytes);
        for (int64_t n : llvm::seq(unitBytes / 4))
          words.push_back(e.make<vector::ExtractOp>(unit, n));
      }
      storeChunk(chunk, e.make<vector::FromElementsOp>(
                            getWordsType(e.getContext(), kChunkBytes), words));
    });
  });
}
