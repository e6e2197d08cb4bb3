//===- Loops.h - Hold a tile, stream the other side -------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H

#include "Problem.h"

#include "flashmsa/Dialect/Tile/IR/Ledger.h"

namespace mlir::flashmsa {

/// What the rows of a kernel's tiles stand for.
enum class Held : uint8_t {
  Queries,
  Keys,
  /// The queries of all the heads that share a key head, position by position.
  Groups
};

/// The arguments of a mask region.
struct Pair {
  Expr batch, head, query, key;

  Exprs toList() const { return {batch, head, query, key}; }
};

/// Where a held tile starts.
struct Corner {
  Expr batch, head, row;
};

class Loops;

/// A tile of pairs. `head` is the stream's.
struct Pairs {
  const Loops &loops;
  Expr batch, head, firstRow, firstColumn;

  /// Runs `body` for each pair, with its elements of `inputs`.
  Expr map(ArrayRef<Expr> inputs,
           function_ref<Expr(const Pair &, ArrayRef<Expr>)> body) const;
};

/// The one loop shape of all kernels.
class Loops {
public:
  /// A kernel serves the sequences that own from `least` to `most` held rows.
  struct Lengths {
    int64_t least, most;
  };
  static constexpr Lengths kAnyLength{0, kMaxExtent};

  /// Emits the host's part. If the kernel `splits`, a held tile may run as
  /// several parts, each of which streams some of its tiles.
  Loops(const Problem &problem, Held held, tile::Shape shape, bool splits,
        Lengths lengths = kAnyLength);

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
  /// The held rows of `buffer`, padded with zeros to `columns`.
  Expr load(Value buffer, int64_t columns) const;
  /// The same, straight into registers.
  Expr gather(Value buffer, int64_t columns) const;
  void store(Expr tile, Placement::Result result) const;

  /// Stores one element of the tile at `at`, in or outside the kernel.
  void store(Corner at, Expr row, Expr column, Expr value,
             Placement::Result result) const;
  /// How many rows the sequence `b` owns, and how many of them it uses.
  Expr countOwned(Expr b) const;
  Expr countUsed(Expr b) const { return side.getLength(b) * heldHeads; }

  tile::TileEmitter &e;
  const tile::Shape shape;
  /// Only if the kernel splits. The rest are arguments of its grid.
  std::optional<tile::Ledger> ledger;
  Corner corner;
  Expr part, parts, slot;

private:
  friend Pairs;
  /// The head and the position that a held row stands for.
  std::pair<Expr, Expr> unfold(Expr head, Expr row) const;
  /// A column with `body` of each held row.
  Expr mapRows(function_ref<Expr(Expr)> body) const;
  SmallVector<Value> getRowIndices() const;
  Pair getPair(Expr batch, Expr head, Expr row, Expr column) const;

  const Problem &p;
  Held held;
  Lengths lengths;
  const Placement &side, &other;
  /// How many heads share the rows of a tile.
  Expr heldHeads;
  Expr batches, heads, rows, columns, repeats;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_LOOPS_H
