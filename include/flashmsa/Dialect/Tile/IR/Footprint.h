//===- Footprint.h - What a target needs to choose a tile shape -*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_IR_FOOTPRINT_H
#define FLASHMSA_DIALECT_TILE_IR_FOOTPRINT_H

#include "flashmsa/Dialect/Tile/IR/Tile.h"

namespace mlir::flashmsa::tile {

/// A tile program before its stream has a height and a width.
struct Footprint {
  /// The columns of each held tile, whose rows are the stream's height.
  SmallVector<int64_t> held;
  /// The columns of each streamed tile, whose rows are the stream's width.
  SmallVector<int64_t> streamed;
  /// The bytes of a streamed element in memory, and as an operand of a dot.
  int64_t storedBytes = 2, operandBytes = 2;
  /// The type of that operand. It may be left out unless it is FP8.
  Type operand = {};
  /// The columns of all f32 accumulators together.
  int64_t accumulated = 0;
  /// How many products of the stream's own shape a step holds at once.
  int64_t products = 1;
  /// How many tiles of that shape a step passes through shared memory.
  int64_t transposes = 0;
  /// Whether each step may run a user's scalar code for every element.
  bool runsScalarCode = false;
  /// The bytes that this code keeps for each element, beside the products.
  int64_t keptBytes = 0;
  /// Whether there are few rows to hold, so that memory bounds the program.
  bool isShort = false;
  /// Whether a step also streams tiles of one row.
  bool streamsRows = false;
};

struct ShapeChoice {
  Shape shape;
  /// False if the program should rather be split into several.
  bool isEfficient = true;
};

using ShapeChooser = std::function<ShapeChoice(const Footprint &)>;

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_DIALECT_TILE_IR_FOOTPRINT_H
