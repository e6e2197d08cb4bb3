//===- Problem.h - The operands and sizes of an attention op ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H

#include "flashmsa/Analysis/TiledAxis.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"
#include "flashmsa/Dialect/Tile/IR/Footprint.h"
#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"

namespace mlir::flashmsa {

struct HeadDims {
  int64_t key, value;

  /// Tiles are padded with zeros to a whole step of a matrix instruction.
  HeadDims padded(int64_t step = 16) const {
    return {(key + step - 1) / step * step, (value + step - 1) / step * step};
  }
};

using Address = tile::TileEmitter::Address;

/// The tile so many `rows` further on, in `head`.
inline Address advance(Address address, Expr head, Expr rows) {
  address.indices = {address.indices[kBatch], head,
                     address.indices[kLength] + rows};
  return address;
}

/// Where the queries or the keys of each sequence lie in their buffers. A
/// sequence owns some rows, and uses the first so many of them.
struct Placement : Sequences::Side {
  Expr count;

  bool isPacked() const { return starts != nullptr; }
  bool hasUnusedRows() const { return lengths != nullptr; }
  bool isUniform() const { return !isPacked() && !hasUnusedRows(); }

  /// The rows that each sequence owns.
  TiledAxis cut(int64_t size) const;
  /// The indices of a row of the sequence `b`, in a buffer without pages.
  Exprs getIndices(Expr b, Expr head, Expr row) const;
  /// The tile from that row on, with zeros for the rows not in use.
  Address forLoad(Expr b, Expr head, Expr row) const;

  /// A buffer with a row for each of these, and what goes in those not in use.
  struct Result {
    Value buffer;
    double blank = 0;
  };
  /// Emits a loop that fills in the rows which no sequence owns.
  void clearUnowned(ArrayRef<Result> results) const;
};

/// What the forward and the backward pass both start from.
struct Problem {
  /// Emits at the insertion point of `e`. The regions of `op` read buffers.
  Problem(tile::TileEmitter &e, AttentionOpInterface op, HeadDims dims);

  /// The key and value head that `head` reads.
  Expr getKvHead(Expr head) const { return udiv(head, groupSize); }

  /// The f32 that a clause gives for a head of a sequence, or null without it.
  Expr read(Clause clause, Expr b, Expr head) const;

  tile::TileEmitter &e;
  AttentionOpInterface op;
  Region &mask, &score, *weight;
  HeadDims dims;
  Value query, key, value;
  /// Those of the keys and values.
  Type element;
  int64_t elementBytes;
  Expr heads, kvHeads, groupSize, scale;
  Placement queries, keys;
  llvm::SmallDenseMap<unsigned, Value> perHead;
  /// Whether any region needs code for each element of a tile.
  bool runsScalarCode;
};

using ChooseShape = function_ref<tile::ShapeChoice(const tile::Footprint &)>;

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
