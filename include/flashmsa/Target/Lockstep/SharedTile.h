//===- SharedTile.h - A tile in shared memory -------------------*- C++ -*-===//

#ifndef FLASHMSA_TARGET_LOCKSTEP_SHAREDTILE_H
#define FLASHMSA_TARGET_LOCKSTEP_SHAREDTILE_H

#include "flashmsa/Dialect/Tile/IR/Tile.h"

namespace mlir::flashmsa::lockstep {

/// On the GPUs of both vendors.
constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;

/// A tile is cut into slabs of columns, whose rows have `slabBytes`. Each such
/// row has its units permuted, so that one unit from each of as many rows as
/// fill the banks lies in banks of its own.
struct Swizzle {
  int64_t slabBytes, unitBytes, bankBytes;
};

/// The bytes of a tile. One of one row is of f32, and lies there plainly. In
/// any other, dots may read on to a multiple of 64 columns.
constexpr int64_t getSharedBytes(tile::Shape shape, int64_t elementBytes = 2) {
  return shape.rows == 1
             ? shape.columns * 4
             : shape.rows * llvm::alignTo<64>(shape.columns) * elementBytes;
}
int64_t getSharedBytes(Type tile);

/// How a tile of 16 bits or of FP8 lies in shared memory.
struct Slabs {
  /// Narrows the slabs of `widest` if the tile's rows would not fill them.
  Slabs(Type tile, Swizzle widest);

  int64_t getColumns() const { return swizzle.slabBytes / elementBytes; }

  tile::Shape shape;
  int64_t elementBytes;
  Swizzle swizzle;
};

/// A pointer to shared memory, from an i32.
Value toSharedPointer(Expr address);

struct SharedTile {
  /// One thread's place in the tile, and the places so many rows and columns
  /// further on. Those numbers share no bits with the thread's own, so they
  /// cost at most an exclusive or, which loops hoist.
  class Cursor {
  public:
    /// The address, as i32.
    Expr at(int64_t rows, int64_t columns) const;
    /// Accesses within one unit.
    Expr load(Type type, int64_t rows, int64_t columns) const;
    void store(Value value, int64_t rows, int64_t columns) const;

  private:
    friend SharedTile;
    Cursor(const SharedTile &tile, Expr own)
        : address(tile.address), own(own), slabs(tile.slabs) {}

    Expr address, own;
    Slabs slabs;
  };

  /// Takes i32s.
  Cursor from(Expr row, Expr column) const;

  Expr address;
  Slabs slabs;
};

} // namespace mlir::flashmsa::lockstep

#endif // FLASHMSA_TARGET_LOCKSTEP_SHAREDTILE_H
