//===- Lowering.h - What the sm_90a tile patterns share ---------*- C++ -*-===//
//
// A shared tile becomes two i32 addresses: its own, and that of the barrier
// which frees its slot. A ring becomes the addresses of its tiles and of its
// barriers, and a pointer to the thread's position in it.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_LIB_TARGET_NVIDIA_LOWERING_H
#define FLASHMSA_LIB_TARGET_NVIDIA_LOWERING_H

#include "Hardware.h"

#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"
#include "flashmsa/Target/NVIDIA/Hopper.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::flashmsa::hopper {

/// The state of lowering one kernel. The values are i32, from its first ops.
struct Kernel {
  tile::KernelOp op;
  /// The warps that compute. They come first in the block.
  int64_t warps = 0;
  /// The producer follows them. The helpers come last.
  int64_t allWarps = 0, helpers = 0;
  Value sharedBase, lane, warp;
  /// Where each allocation's tiles and barriers start.
  DenseMap<Operation *, std::pair<int64_t, int64_t>> offsets;
  /// For each push and store that has one. Some are shared.
  llvm::MapVector<Operation *, TensorMapOp> tensorMaps;
  /// For a ragged map, the buffer's strides in chunks, from the host.
  DenseMap<Operation *, SmallVector<Value>> chunkStrides;

  /// For a push of listed rows: the bytes in a row, the buffer's address, and
  /// the bytes in a step along each axis but the columns. From the host. The
  /// last is i32.
  DenseMap<Operation *, SmallVector<Value>> geometries;
  /// The rings that such pushes fill.
  DenseSet<Value> rowRings;
  /// The last push of pages to be lowered, and the pages that it looked up.
  mutable std::pair<tile::PushOp, Value> lastPages;

  /// If the kernel has a `tile.wait`, a variable with the parity of their
  /// count.
  Value waitParity;
  /// Whether a step keeps shared tiles for the next. There are then no
  /// registers to spare, so scalars are helped into uniform ones, at the cost
  /// of a few instructions.
  bool carriesTiles = false;
  /// Whether one lane of each computing warp frees a slot, and not all.
  bool electsArrivals = false;

  int64_t getFirstHelper() const { return allWarps - helpers; }
  /// A pointer to an integer of each thread's own, which starts as 0.
  Value allocateVariable(Emitter &e, Type type) const;
};

/// A pattern made of a function that returns the values for each result.
using Replacement = SmallVector<SmallVector<Value>>;
template <typename Op>
using Lower =
    Replacement (*)(Emitter &, const Kernel &, Op,
                    typename Op::template GenericAdaptor<ArrayRef<ValueRange>>);
template <typename Op>
using Operands = typename Op::template GenericAdaptor<ArrayRef<ValueRange>>;

template <typename Op>
struct KernelPattern : OpConversionPattern<Op> {
  KernelPattern(const TypeConverter &converter, const Kernel &kernel,
                Lower<Op> lower, bool (*applies)(Op))
      : OpConversionPattern<Op>(converter, kernel.op->getContext(),
                                /*benefit=*/2),
        kernel(kernel), lower(lower), applies(applies) {}

  LogicalResult
  matchAndRewrite(Op op, Operands<Op> operands,
                  ConversionPatternRewriter &rewriter) const override {
    if (applies && !applies(op))
      return failure();
    Emitter e(op.getLoc(), rewriter);
    rewriter.replaceOpWithMultiple(op, lower(e, kernel, op, operands));
    return success();
  }

  const Kernel &kernel;
  Lower<Op> lower;
  bool (*applies)(Op);
};

struct KernelPatterns {
  const TypeConverter &converter;
  const Kernel &kernel;
  RewritePatternSet &set;

  template <typename Op>
  void add(Lower<Op> lower, bool (*applies)(Op) = nullptr) {
    set.add<KernelPattern<Op>>(converter, kernel, lower, applies);
  }
};

void populateCopyPatterns(KernelPatterns &patterns);
void populateDotPatterns(KernelPatterns &patterns);
void populateFloat8Patterns(KernelPatterns &patterns);
void populateVotePatterns(KernelPatterns &patterns);
void populateRingPatterns(KernelPatterns &patterns);

/// The bytes of barriers and notes for one slot of a ring.
constexpr int64_t kSlotControlBytes = 64;
constexpr size_t kMaxNotes = 11;

/// Emits the maps that the kernel's pushes and stores need, on the host.
void emitTensorMaps(Kernel &kernel);

/// Starts to copy the tile of `op` to `address`. One thread calls this.
void emitTileLoad(Emitter &e, const Kernel &kernel, tile::PushOp op,
                  Expr address, Value barrier);

/// The same for a tile in pages, by a whole warp. `getSlot` waits for the
/// address and the barrier.
void emitPagedLoad(Emitter &e, const Kernel &kernel, tile::PushOp op,
                   function_ref<std::pair<Expr, Value>()> getSlot);

/// Emits what pushes of listed rows need, on the host.
void emitGeometries(Kernel &kernel);
/// Has a whole warp copy such a tile. Each lane's copies arrive at the barrier
/// once they have landed.
void emitRowLoads(Emitter &e, const Kernel &kernel, tile::PushOp op,
                  function_ref<std::pair<Expr, Value>()> getSlot);

/// Stores the warp's rows of a 16-bit tile that has `columns`, from column
/// `first` on, as the shared tile at `address`.
void emitTileWrite(Emitter &e, const Kernel &kernel, ValueRange pieces,
                   int64_t columns, int64_t first, Expr address,
                   tile::Shape shape);

/// Has the helper warps rewrite the FP8 tile at `from` as `op` says, at `to`.
void emitRelayedCopy(Emitter &e, const Kernel &kernel, tile::RelayOp op,
                     Expr from, Expr to);

/// Whether a warp's share of `tile` is a row of blocks of 16 by 16.
inline bool hasBlocks(RankedTensorType tile) {
  return tile.getDimSize(1) % kDepth == 0 &&
         tile::Fragment::getRegisters(tile).rows == 2;
}
/// Whether ldmatrix and stmatrix can move `tile`.
inline bool isBlocked(RankedTensorType tile) {
  return tile.getElementTypeBitWidth() == 16 && hasBlocks(tile);
}

inline Value toPointer(Expr address) {
  Emitter &e = address.getEmitter();
  return LLVM::IntToPtrOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext(), kSharedSpace), address);
}

/// Loads four matrices of 8 by 8, whose rows the lanes point to.
Exprs loadMatrices(Expr row, bool transposes);
void storeMatrices(Expr row, ValueRange registers);

/// Runs `body` in one lane of the warp, always the same.
inline void inOneLane(Emitter &e, function_ref<void()> body) {
  e.when(e.make<NVVM::ElectSyncOp>(e.getI1Type(), Value()), body);
}

/// Shows the thread's writes to shared memory to TMA and wgmma.
inline void publishWrites(Emitter &e) {
  NVVM::FenceProxyOp::create(
      e, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(e.getContext(),
                                 NVVM::SharedSpace::shared_cta));
}

inline void syncWarp(Emitter &e) { NVVM::SyncWarpOp::create(e, e.i32(-1)); }

/// The four pieces of a 16-bit tile, with `columns` in all, that make up the
/// warp's `nth` block of 16 by 16, in the order that instructions take them.
inline std::array<int64_t, 4> getBlockPieces(int64_t columns, int64_t nth) {
  int64_t row = columns / 8;
  return {2 * nth, row + 2 * nth, 2 * nth + 1, row + 2 * nth + 1};
}

inline SmallVector<Value> getBlockRegisters(Emitter &e, ValueRange pieces,
                                            int64_t columns, int64_t nth) {
  SmallVector<Value> registers;
  for (int64_t piece : getBlockPieces(columns, nth))
    registers.push_back(e.make<LLVM::BitcastOp>(e.getI32Type(), pieces[piece]));
  return registers;
}

} // namespace mlir::flashmsa::hopper

#endif // FLASHMSA_LIB_TARGET_NVIDIA_LOWERING_H
