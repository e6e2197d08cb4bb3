//===- Search.h - A warp's search for live tiles ----------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_TRANSFORMS_SEARCH_H
#define FLASHMSA_DIALECT_TILE_TRANSFORMS_SEARCH_H

#include "flashmsa/Dialect/Tile/IR/Tile.h"

namespace mlir::flashmsa::tile {

/// How far the search has come. All are i32, and the same in every lane. A
/// descending search numbers tiles from the end of the last group.
struct Cursor {
  /// Which of the stream's heads this is, from 0.
  Expr repeat;
  /// The end of the tiles whose groups have been asked about.
  Expr scanned;
  /// Which of the last 32 of those groups are live, and not yet opened.
  Expr groups;
  /// The first tile of the open group, which of its live tiles are still to
  /// come, and which are full.
  Expr base, live, full;
  /// How many live tiles there were up to there, those of other parts included.
  Expr passed;

  static Cursor from(ArrayRef<Expr> x) {
    return {x[0], x[1], x[2], x[3], x[4], x[5], x[6]};
  }
  Exprs toList() const {
    return {repeat, scanned, groups, base, live, full, passed};
  }
};

/// Finds the live tiles of a stream. All the lanes of a warp run it together.
///
/// Only heads that get the same verdicts can be *interleaved*: each live tile
/// is visited for all of them before the next. Points of unequal length then
/// pass through the streamed data side by side, and share it in the cache.
class Search {
public:
  Search(Emitter &e, StreamOp stream);

  Cursor start();
  Expr getHead(Expr repeat) {
    return firstHead + repeat.toUnsigned(e.getIndexType());
  }
  /// Asks on until the open group has a live tile left, or nothing is left.
  Cursor advance(Cursor cursor);
  struct Found {
    Expr tile, isPartial;
  };
  /// Takes the next live tile of the open group, for the cursor's head.
  Found take(Cursor &c);

private:
  Cursor startHead(Expr repeat, Expr passed);
  Expr toTile(Expr number);
  Cursor ask(Cursor cursor);
  void keepOwn(Cursor &c);
  Expr hasQuestions(Cursor c) { return ne(c.groups, 0) | (c.scanned < tiles); }

  Emitter &e;
  Region &verdict;
  GridOp grid;
  bool descends, interleaves;
  Expr firstHead, repeats, tiles, lane, part, parts;
};

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_DIALECT_TILE_TRANSFORMS_SEARCH_H
