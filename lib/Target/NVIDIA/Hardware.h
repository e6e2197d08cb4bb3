//===- Hardware.h - The sizes of sm_90a -------------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TARGET_NVIDIA_HARDWARE_H
#define FLASHMSA_LIB_TARGET_NVIDIA_HARDWARE_H

#include "flashmsa/Dialect/Tile/IR/Tile.h"

namespace mlir::flashmsa::hopper {

constexpr int64_t kSharedBytes = int64_t{227} * 1024;
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

constexpr int64_t kGroupWarps = 4;
constexpr int64_t kGroupThreads = kGroupWarps * tile::kWarpSize;
constexpr int64_t kMaxConsumerGroups = 3;

/// wgmma multiplies 64 rows, 16 for each warp, over a depth of 16.
constexpr int64_t kWarpRows = 16;
constexpr int64_t kGroupRows = kGroupWarps * kWarpRows;
constexpr int64_t kDepth = 16;

/// That of wgmma's accumulator, and of mma.sync's.
inline tile::LayoutAttr getAccumulatorLayout(MLIRContext *context,
                                             int64_t warps) {
  return tile::LayoutAttr::get(context,
                               /*rows=*/{{8, 4}, {2}, {warps, tile::kWarpSize}},
                               /*columns=*/{{2}, {4, 1}});
}

/// A tile of 16-bit elements lies in shared memory as slabs of 64 columns. A
/// slab's row is 128 bytes, in chunks of 16, and chunk c of row r is stored in
/// place c ^ (r % 8). TMA, wgmma and ldmatrix then have no bank conflicts.
constexpr int64_t kElementBytes = 2;
constexpr int64_t kSlabColumns = 64;
constexpr int64_t kSlabRowBytes = kSlabColumns * kElementBytes;
constexpr int64_t kChunkBytes = 16;
constexpr int64_t kSwizzleRows = 8;

constexpr int64_t getSlabs(int64_t columns) {
  return (columns + kSlabColumns - 1) / kSlabColumns;
}
constexpr int64_t getSlabBytes(tile::Shape tile) {
  return tile.rows * kSlabRowBytes;
}
/// A tile of one row is of f32, and lies there plainly.
constexpr int64_t getSharedBytes(tile::Shape tile) {
  return tile.rows == 1 ? tile.columns * 4
                        : getSlabs(tile.columns) * getSlabBytes(tile);
}

/// To the layout, and to wgmma's depth, two FP8 elements are one of 16 bits.
constexpr tile::Shape inPairs(tile::Shape shape, int64_t elementBytes) {
  return {shape.rows, elementBytes == 1 ? shape.columns / 2 : shape.columns};
}
using tile::getElementBytes;
inline tile::Shape getStoredShape(Type tile) {
  return inPairs(tile::getShape(tile), getElementBytes(tile));
}

/// Each outer axis of a ragged tensor map has 2 to the power of this many
/// steps.
constexpr int64_t kRaggedAxisBits = 30;

/// The registers for each thread of the warpgroups that do not compute, given
/// those of the consumers. A block starts with an equal share of 64K, in steps
/// of 8.
constexpr int64_t getSpareRegisters(int64_t groups, int64_t consumerGroups,
                                    int64_t consumer) {
  int64_t share = 65536 / kGroupThreads / groups / 8 * 8;
  return (share * groups - consumer * consumerGroups) /
         (groups - consumerGroups) / 8 * 8;
}

} // namespace mlir::flashmsa::hopper

#endif // FLASHMSA_LIB_TARGET_NVIDIA_HARDWARE_H
