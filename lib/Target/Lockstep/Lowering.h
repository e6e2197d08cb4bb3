//===- Lowering.h - The state of lowering one kernel ------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TARGET_LOCKSTEP_LOWERING_H
#define FLASHMSA_LIB_TARGET_LOCKSTEP_LOWERING_H

#include "PassDetail.h"

#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"

namespace mlir::flashmsa::lockstep {

using Pieces = SmallVector<Value>;

/// Where a buffer lies, from the host: all of type index, and in bytes.
struct HostView {
  Value address;
  SmallVector<Value> sizes, strides;
  /// The elements of a row.
  int64_t columns;
};

/// What `tile.alloc` becomes.
struct Storage {
  /// In shared memory. A ring that feeds a relay has no bytes there.
  int64_t offset = 0, bytes = 0;
  /// Variables: with two slots, the offset of the one that was acquired last;
  /// and the thread's share of a tile on its way through registers.
  Value position;
  SmallVector<Value> inFlight;
};

struct Kernel {
  Kernel(const Chip &chip, tile::KernelOp op)
      : chip(chip), op(op), warps(op.getSchedule()->getWarps()),
        threads(warps * chip.sizes.lanes) {}

  SharedTile getTile(Expr address, Type type) const {
    return {address, Slabs(type, chip.sizes.swizzle)};
  }

  const Chip &chip;
  tile::KernelOp op;
  const int64_t warps, threads;
  /// An i32, from the kernel's first ops.
  Value sharedBase;
  DenseMap<Value, HostView> views;
  DenseMap<Value, Storage> storage;
};

//===----------------------------------------------------------------------===//
// Copies.cpp: between global memory and a thread's chunks of a tile
//===----------------------------------------------------------------------===//

/// The types of what `loadChunks` gives for a push to `ring`.
SmallVector<Type> getChunkTypes(const Kernel &kernel, Value ring);
/// Loads the thread's share of the tile of `op` into registers.
Exprs loadChunks(Emitter &e, const Kernel &kernel, tile::PushOp op);
/// Stores that share in the tile at `address`, widened if `ring` feeds a relay.
void storeChunks(const Kernel &kernel, ArrayRef<Expr> chunks, Value ring,
                 Expr address);
/// Starts to copy that share straight to the tile at `address`.
void startCopies(const Kernel &kernel, tile::PushOp op, Expr address);
/// Copies the thread's share of the tile at `address` to the buffer of `op`.
void copyOut(const Kernel &kernel, tile::StoreOp op, Expr address);

Value toGlobalPointer(Expr address);

//===----------------------------------------------------------------------===//
// Rings.cpp
//===----------------------------------------------------------------------===//

/// The relay that takes the tiles of `ring`, if there is one.
tile::RelayOp findRelay(Value ring);
/// Fills in the kernel's storage, and returns the bytes of shared memory used.
int64_t allocateStorage(Emitter &e, Kernel &kernel);
void lowerPush(Emitter &e, const Kernel &kernel, tile::PushOp op);
void lowerRelay(Emitter &e, const Kernel &kernel, tile::RelayOp op);
/// These give the address of a tile.
Expr lowerAcquire(Emitter &e, const Kernel &kernel, tile::AcquireOp op);
Expr getFirstSlot(Emitter &e, const Kernel &kernel, Value allocation);

//===----------------------------------------------------------------------===//
// Fragments.cpp: between shared memory and a thread's fragment of a tile
//===----------------------------------------------------------------------===//

Pieces readFragment(const Kernel &kernel, Type type, Expr address);
void writeFragment(const Kernel &kernel, Type type, ValueRange pieces,
                   Expr address);

//===----------------------------------------------------------------------===//
// Sums.cpp
//===----------------------------------------------------------------------===//

/// Has the readers of the buffer of `op` follow the order of `lowerAccumulate`.
LogicalResult reorderSums(const Kernel &kernel, tile::AccumulateOp op);
void lowerAccumulate(Emitter &e, const Kernel &kernel, tile::AccumulateOp op,
                     ValueRange elements);

} // namespace mlir::flashmsa::lockstep

#endif // FLASHMSA_LIB_TARGET_LOCKSTEP_LOWERING_H
