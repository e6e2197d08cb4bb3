//===- Lists.h - The chosen columns, closed up ------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LISTS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LISTS_H

#include "Choice.h"

namespace mlir::flashmsa {

/// For each chooser, its columns in rising order, padded with −1 to whole
/// tiles.
class Lists {
public:
  using Ask = function_ref<Verdict(Band, Expr column)>;

  /// Emits the loops that fill the lists of `bands`, each of which has room for
  /// all columns.
  Lists(const Choice &choice, int64_t width, Bands bands);
  /// Empty lists for all bands. Those of a batch and head lie end to end, and
  /// must fit in `room` entries.
  Lists(const Choice &choice, int64_t width, Expr room);

  /// Emits the loops that fill the lists of `some` bands, after those of all
  /// earlier ones. `ask` stands in for that of `choice`.
  void add(Bands some, Ask ask);

  /// Where the band's list starts in its room.
  Expr getStart(Band band) const;
  /// The place in `entries` of a column of the band's list.
  Expr locate(Band band, Expr column) const;
  /// The matrix's column that is there, or a negative number.
  Expr read(Band band, Expr column) const;
  Expr getLength(Band band) const;
  /// The verdict on a range of the list's tiles.
  Verdict ask(Band band, Interval tiles) const;

  const Choice &choice;
  Value entries;

private:
  /// For each list and run: a bit for each column that is chosen, one more word
  /// that is not 0 if any is in doubt, and how many are chosen.
  struct Marks {
    Bands bands;
    Value words, counts;
  };
  void allocate(Expr rooms);
  void mark(const Marks &marks, Band band, Expr run, Ask ask);
  Expr countBefore(const Marks &marks, Band band, Expr run);
  void place(Band band);
  void close(Expr start, Expr length);
  void fill(const Marks &marks, Band band, Expr run);
  /// The place in `entries` of the band's room.
  Expr locateRoom(Band band) const;

  Emitter &e;
  int64_t width;
  Bands bands;
  /// The entries of a room, in whole tiles.
  Expr room;
  /// For each list. Only lists that lie end to end have starts.
  Value lengths, starts;
  /// For each tile of `entries`, whether it holds a column in doubt.
  Value doubts;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LISTS_H
