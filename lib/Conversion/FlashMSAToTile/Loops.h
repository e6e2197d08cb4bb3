//===- Loops.h - Hold a tile, stream the other side -------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H

#include "Lists.h"

#include "flashmsa/Dialect/Tile/IR/Ledger.h"

namespace mlir::flashmsa {

/// Where a held tile starts.
struct Corner {
  Expr batch, head, row;
};

class Loops;

/// A tile of pairs. `head` is the stream's.
struct Pairs {
  const Loops &loops;
  Expr batch, head, firstRow, firstColumn, isPartial;
  /// Whether its tiles in registers have a row for each streamed position.
  bool isTransposed = false;

  /// Runs `body` for each pair, with its elements of `inputs`.
  Expr map(ArrayRef<Expr> inputs,
           function_ref<Expr(const Pair &, ArrayRef<Expr>)> body) const;
  /// If it is transposed, a column with `body` of each streamed row.
  Expr mapStreamed(function_ref<Expr(Expr)> body) const;
  /// `source` for the pairs that count, and `fill` for all others.
  Expr mask(Expr source, Expr fill) const;

  /// Where its streamed rows are, in `ownHead` of a buffer. `first` is where
  /// those of the sequence start.
  Address locate(const Address &first, Expr ownHead) const;

private:
  Exprs getCoordinates() const;
};

/// The one loop shape of all kernels.
class Loops : public Matrix {
public:
  struct Options {
    /// Whether a held tile may run as several parts, each of which streams some
    /// of its tiles.
    bool splits = true;
    bool descends = false, interleaves = false;
    /// Whether the stream leaves out the tiles that are known to be full.
    bool skipsFull = false;
    /// For a matrix that lists its columns.
    const Lists *lists = nullptr;
    /// If given, only these tiles are held.
    Bands bands = {};
    /// If given, held keys meet one head of queries at a time, and only so many
    /// from the first.
    Expr firstHead = {}, headCount = {};
    /// A further term of the mask.
    std::function<Expr(const Pair &)> keeps = {};
  };

  /// Emits the host's part.
  Loops(const Matrix &matrix, tile::Shape shape, Options options);
  /// The same, with lists if the matrix needs them. They may be made in rounds,
  /// in each of which `body` gets loops over some of the held tiles.
  static void forEachRound(const Matrix &matrix, tile::Shape shape,
                           Options options, function_ref<void(Loops &)> body);

  /// Emits a kernel that calls `body` for each held tile. Each streamed
  /// position reads `bytes`.
  void forEachHeldTile(int64_t bytes, function_ref<void(Corner)> body);

  // Within that body:

  /// Runs `step` for the live tiles of the other side. Held keys meet the
  /// queries of all the heads that share them.
  Exprs stream(ArrayRef<Expr> inits,
               function_ref<Exprs(const Pairs &, ArrayRef<Expr>)> step);
  Expr getKvHead() const {
    return held == Held::Queries ? p.getKvHead(corner.head) : corner.head;
  }
  /// What `get` gives for the head of each row: a scalar if they have one head.
  Expr forHeads(function_ref<Expr(Expr)> get) const;
  /// A column with `body` of each held row.
  Expr mapRows(function_ref<Expr(Expr)> body) const;
  /// The held rows of `buffer`, padded with zeros to `columns`.
  Expr load(Value buffer, int64_t columns) const;
  /// The same, straight into registers.
  Expr gather(Value buffer, int64_t columns) const;
  void store(Expr tile, Placement::Result result) const;

  /// The matrix's row for one of the grid.
  Expr getRow(Expr row) const {
    return firstRow ? min(firstRow + row, kMaxExtent) : row;
  }
  /// Stores one element of the tile at `at`, in or outside the kernel.
  void store(Corner at, Expr row, Expr column, Expr value,
             Placement::Result result) const;

  const tile::Shape shape;
  /// Only if the kernel splits. The rest are arguments of its grid.
  std::optional<tile::Ledger> ledger;
  Corner corner;
  Expr part, parts, slot;

private:
  friend Pairs;
  SmallVector<Value> getRowIndices() const;
  /// The matrix's head for one of the grid or of the stream.
  Expr getHead(Expr head) const {
    return options.firstHead ? min(options.firstHead + head, kMaxExtent) : head;
  }
  Expr getTile(Expr tile) const {
    return firstRow ? options.bands.first + tile : tile;
  }
  Band getBand(Expr head) const {
    return {corner.batch, head, getTile(gridTile)};
  }
  Expr getStreamedRow(Expr head, Expr column) const;
  Pair getStreamedPair(Expr b, Expr head, Expr row, Expr column) const;
  Expr emitMask(Expr b, Expr head, Expr row, Expr column) const;

  Options options;
  /// Only in a round, where `rows` are those from here on.
  Expr firstRow;
  Expr gridTile;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
