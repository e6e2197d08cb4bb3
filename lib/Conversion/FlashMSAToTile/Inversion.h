//===- Inversion.h - Each block of keys gathers its queries -----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_INVERSION_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_INVERSION_H

#include "Loops.h"

namespace mlir::flashmsa {

/// Sums over keys, for queries that each choose blocks of them. A kernel holds
/// a tile of keys, and streams the queries that chose it. Each step leaves a
/// part for each of those, and a loop joins each query's parts in order.
///
/// That takes a query's first `kMaxParts` tiles, so shapes bound the workspace.
class Inversion {
public:
  static constexpr int64_t kMaxParts = 32;

  /// Nothing if the problem is not arranged so, or the target has no room.
  static std::optional<tile::Shape>
  chooseShape(const Problem &p, ChooseShape choose,
              const tile::Footprint &footprint);

  /// Emits the plan, and room for parts of `width` features of `element`. It
  /// does nothing for fewer queries than `least`.
  Inversion(const Problem &problem, tile::Shape shape, int64_t width,
            Type element, int64_t least = 0);

  /// Whether a pair is left to another kernel.
  Expr leaves(const Pair &pair) const;

  struct Heads {
    /// `first` to `first + count` have parts, but those before `fresh` are
    /// done.
    Expr first, count, fresh;
  };
  /// A few heads at a time bound the room for parts.
  void forEachRound(function_ref<void(Heads)> body);

  /// Stores a tile of parts, and gives where they lie.
  using Leave = function_ref<Address(Expr)>;
  using Step = function_ref<void(Expr k, Expr v, const Pairs &, Leave)>;
  /// Runs `step` on held keys and values. Each streamed query reads `bytes`.
  void emitKernel(Heads heads, int64_t bytes, Step step);

  /// A thread joins so many features, which are 16 bytes of a 16-bit part.
  static constexpr int64_t kFeatures = 8;
  /// A query's features from `feature` on. It has `count` parts.
  struct Run {
    Heads heads;
    Expr batch, head, query, feature, count;

    /// The indices of the `n`th, or of the last of `dim`.
    Exprs locate(int64_t n, int64_t dim) const {
      return {batch, head, query, min(feature + n, dim - 1)};
    }
  };
  struct Part {
    /// If not, it repeats the last.
    Expr exists;
    /// Its indices in a buffer from `allocateForParts`.
    Exprs row;
    Exprs features;
  };
  void forEachRun(Heads heads, int64_t dim,
                  function_ref<void(const Run &)> body);
  /// Carries `state` through the run's parts in order, a few in each step.
  Exprs fold(const Run &run, ArrayRef<Expr> state,
             function_ref<Exprs(ArrayRef<Part>, ArrayRef<Expr>)> step);
  /// A buffer with an f32 for each part.
  Value allocateForParts() const;

  /// Adds each query's parts to its row of `sums`, which has `dim` features.
  void addTo(Heads heads, Value sums, int64_t dim);

private:
  /// For each query and 32 tiles among `bands`: those that are taken, and how
  /// many before them.
  struct Taken {
    Bands bands;
    Value bits, before;
  };
  /// The indices of a query in the tables that have an entry for each.
  Exprs locate(Band band, Expr query) const;
  Exprs locateWord(Bands bands, Band band, Expr query) const;
  void plan(Bands bands);
  void take(const Taken &taken, Band first, Expr query);
  void allocateParts(Expr rows, int64_t width, Type element);

  const Problem &p;
  tile::TileEmitter &e;
  tile::Shape shape;
  HeadDims dims;
  Matrix matrix;
  Choice choice;
  std::optional<Lists> lists;
  /// For each query: its number of parts, their rows, and the first key left.
  Value counts, partRows, cutoffs;
  /// The batches, the heads of a round, and the rows of each.
  Exprs partExtents;
  Value parts;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_INVERSION_H
