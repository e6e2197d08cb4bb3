//===- Tile.h - The tile dialect --------------------------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_IR_TILE_H
#define FLASHMSA_DIALECT_TILE_IR_TILE_H

#include "flashmsa/Dialect/Tile/IR/Layout.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "flashmsa/Dialect/Tile/IR/TileDialect.h.inc"
#include "flashmsa/Dialect/Tile/IR/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileTypes.h.inc"

namespace mlir::flashmsa::tile {
class GridOp;
class KernelOp;
class MapOp;
class StreamOp;

/// The extents of a tile in registers or in shared memory.
struct Shape {
  int64_t rows, columns;

  bool operator==(const Shape &) const = default;
};

/// The shape of a tile, of a future's tile, or 1 by 1 for a scalar.
Shape getShape(Type type);
/// Null until a target has scheduled the kernel.
LayoutAttr getLayout(Type type);

/// How many slots a ring has if warps fill it, and not the copy engine.
constexpr unsigned kComputedSlots = 2;

/// Whether `use` is an operand that a dot reads from shared memory: its right
/// one, or a transposed left one. Such a tile needs no layout.
bool isSharedOperand(OpOperand &use);

/// For a tile in registers or in shared memory, or a buffer.
int64_t getElementBytes(Type tile);

/// Where `tile.accumulate` keeps an element of a tile that has `columns`.
Expr getAccumulatedOffset(Expr row, Expr column, int64_t columns);
/// Where `tile.accumulate_listed` keeps the element from a tile's `row`.
Expr getListedOffset(Expr row);

/// What a position or a tile's number may be.
ConstantIntRanges getPositionRange();
} // namespace mlir::flashmsa::tile

#define GET_OP_CLASSES
#include "flashmsa/Dialect/Tile/IR/TileOps.h.inc"

#endif // FLASHMSA_DIALECT_TILE_IR_TILE_H
