//===- Compaction.h - Packing the kept entries ------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_COMPACTION_H
#define FLASHMSA_LIB_CLUSTER_COMPACTION_H

#include "Contacts.h"
#include "Mailboxes.h"

namespace mlir::flashmsa::cluster {

/// Packs what a selection keeps of each chunk into the row of its number.
/// Unless `residual` is null, it gets the rest.
class Compaction {
public:
  Compaction(ClusterEmitter &e, const Entries &entries,
             const Selection &selection, const Mailboxes &boxes,
             Value residual);

  /// Counts the kept entries, and packs all that it can without those counts.
  /// Given `terms`, it also counts the *large* ones, which could make a sum of
  /// so many that is not finite.
  void start(Expr terms = {});
  /// Packs the rest, once the host has read those counts from `contacts`.
  void finish(const Contacts &contacts) const;

  /// In place of those two: packs the only chunk, and pads it to our bound.
  void fill(const Contacts &contacts);

  /// In a parallel loop, after `start`. Entries count from the chunk's first.
  Expr countKept(Expr chunk) const;
  Expr countLarge(Expr chunk) const;
  Expr isPackedDense(Expr chunk) const;
  Expr isKept(Expr chunk, Expr entry) const;
  /// For each chunk, segment and lane, the word that marks its kept entries.
  Value getMarks() const { return marks; }

private:
  /// Runs in a warp for each chunk, and says whether to pack it as dense.
  using Form = function_ref<Expr(Expr chunk)>;
  void pack(Form isDense);
  void reset(Form isDense) const;
  Expr guessDense(Expr chunk) const;
  void sweep() const;
  Exprs markLane(const Segment &segment, Expr lane, Expr isDense) const;
  void listLane(const Segment &segment, Expr chunk, Expr lane, Expr word,
                Expr start, ArrayRef<Expr> planes) const;

  /// Whether blocks are measured before it is known which are kept.
  bool choosesLate() const { return entries.block > 1 && choice.isRelative(); }
  int64_t getRunLength() const;
  int64_t getBlocksInWarp() const;
  void measureBlocks() const;
  void measureSome(Expr first, Expr end, Expr isDense, bool isWide) const;
  void moveBlocks(const Contacts &contacts, Contacts::Field field,
                  Expr skipsDense) const;
  void moveRuns(Expr chunk, ArrayRef<Expr> offsets, Expr isDense) const;

  ClusterEmitter &e;
  Entries entries;
  const Mailboxes &boxes;
  Flat residual, values;
  Magnitudes magnitudes;
  Choice choice;
  Expr allowsWide, segments, safeLimit;
  /// All but the first have an i32 for each chunk.
  Value marks, kept, large, forms;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_COMPACTION_H
