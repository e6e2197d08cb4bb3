//===- Problem.h - The operands and sizes of an attention op ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/Tile/IR/Footprint.h"
#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"

namespace mlir::flashmsa {

struct HeadDims {
  int64_t key, value;

  /// Tiles are padded with zeros to a whole step of a matrix instruction.
  HeadDims padded() const {
    return {(key + 15) / 16 * 16, (value + 15) / 16 * 16};
  }
};

/// What the forward and the backward pass both start from.
struct Problem {
  /// Emits at the insertion point of `e`. The regions of `op` read buffers.
  Problem(tile::TileEmitter &e, AttentionOpInterface op, HeadDims dims);

  /// The key and value head that `head` reads.
  Expr getKvHead(Expr head) const { return udiv(head, groupSize); }

  tile::TileEmitter &e;
  AttentionOpInterface op;
  Region &mask, &score;
  HeadDims dims;
  Value query, key, value;
  Type element;
  int64_t elementBytes;
  Expr batches, heads, kvHeads, groupSize, queries, keys, scale;
  /// Whether the mask or the score needs code for each element of a tile.
  bool runsScalarCode;
};

using ChooseShape = function_ref<tile::ShapeChoice(const tile::Footprint &)>;

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
