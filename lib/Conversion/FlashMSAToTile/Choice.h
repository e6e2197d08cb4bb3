//===- Choice.h - Which columns each row of tiles needs ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_CHOICE_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_CHOICE_H

#include "Matrix.h"

#include "flashmsa/Analysis/TilePlan.h"

namespace mlir::flashmsa {

/// A row of a matrix's tiles.
struct Band {
  Expr batch, head, tile;
};

/// So many rows of tiles, in each batch and head.
struct Bands {
  Expr first, count;
};

/// Verdicts on single columns of a matrix that lists them. Bands that are sure
/// to get the same verdicts are one *chooser*.
class Choice {
public:
  /// The terms that do not choose are judged for so many columns at once.
  static constexpr int64_t kRun = 128;

  /// Emits what must run before the first question.
  Choice(const Matrix &matrix, int64_t height);

  /// Whether the choice is the same for all rows of a band.
  bool isExact() const { return exact; }

  /// The verdict of the terms that choose.
  Verdict ask(Band band, Expr column) const;
  /// That of all others, on the `run`th run of columns.
  Verdict askRest(Band band, Expr run) const;

  /// The choosers, by batch, head and tile.
  Exprs getExtents() const { return extents; }
  Exprs getChooser(Band band) const;

  /// Emits a parallel loop over a band of each chooser among `bands`, and over
  /// `further` axes.
  void forEach(Bands bands, ArrayRef<Expr> further,
               function_ref<void(Band, ArrayRef<Expr>)> body) const;
  /// The number of those choosers, and that of one of them.
  Expr count(Bands bands) const {
    return extents[0] * extents[1] * bands.count;
  }
  Expr getNumber(Bands bands, Band band) const;

  /// Whether there are more choosers the more positions there are.
  bool needsRounds() const { return usesTile && matrix.held != Held::Groups; }
  /// Emits a loop over so few bands at a time that a word for each of their
  /// columns takes room linear in the length. A round that the user has not
  /// sized has a `multiple` of bands, but for the last.
  void forEachRound(function_ref<void(Bands)> body, int64_t multiple = 1) const;

  const Matrix &matrix;
  const int64_t height;

private:
  void planRest();

  const MaskTerms &mask;
  bool usesBatch, usesTile, exact;
  /// Rows that are this far apart stand for all between them.
  int64_t rowStep;
  Expr sharingHeads;
  Exprs extents;
  /// Holds the other terms as a predicate over the matrix.
  OwningOpRef<tile::KernelOp> holder;
  std::optional<MaskStructure> rest;
  std::unique_ptr<TilePlan> plan;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_CHOICE_H
