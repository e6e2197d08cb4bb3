//===- Problem.h - The operands and sizes of an attention op ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H

#include "Placement.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h"
#include "flashmsa/Dialect/Tile/IR/Footprint.h"

namespace mlir::flashmsa {

struct HeadDims {
  int64_t key, value;

  /// Tiles are padded with zeros to a whole step of a matrix instruction.
  HeadDims padded(int64_t step = 16) const {
    return {(key + step - 1) / step * step, (value + step - 1) / step * step};
  }
};

/// The arguments of a mask region.
struct Pair {
  Expr batch, head, query, key;

  Exprs toList() const { return {batch, head, query, key}; }
};

/// A mask as a conjunction, sorted by what the op's arrangement makes of it.
struct MaskTerms {
  explicit MaskTerms(AttentionOpInterface op);

  bool isEmpty() const { return choice.empty() && rest.empty(); }
  Expr emit(ArrayRef<Value> terms, const Pair &pair) const {
    return terms.empty() ? pair.query.getEmitter().i1(true)
                         : structure->emitAll(terms, pair.toList());
  }
  bool dependsOn(ArrayRef<Value> terms, Coordinate coordinate) const;

  std::unique_ptr<MaskStructure> structure;
  /// `Neighbours` unless a term suits the one that the op names.
  Arrangement arrangement = Arrangement::Neighbours;
  /// With residues, the term that holds for all pairs of a class.
  MaskStructure::Congruence congruence{};
  /// The terms that lists are made from, and all others.
  SmallVector<Value> choice, rest;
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
  MaskTerms mask;
  Region &score, *weight;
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
  /// Whether the target can run a held tile as several parts.
  bool maySplit = true;
  /// The most rows of tiles whose lists are made at once, or 0 to choose.
  int64_t listTiles = 0;
  /// Whether the target has dots of f8E4M3FNUZ.
  bool hasFnuzDots = false;

private:
  void foldResidues();
};

using ChooseShape = function_ref<tile::ShapeChoice(const tile::Footprint &)>;

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_PROBLEM_H
