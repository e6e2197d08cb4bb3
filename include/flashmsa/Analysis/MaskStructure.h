//===- MaskStructure.h - How a predicate uses its coordinates ---*- C++ -*-===//

#ifndef FLASHMSA_ANALYSIS_MASKSTRUCTURE_H
#define FLASHMSA_ANALYSIS_MASKSTRUCTURE_H

#include "flashmsa/Analysis/MaskAnalysis.h"

namespace mlir::flashmsa {

/// Facts that hold for any contents of a predicate's tables.
class MaskStructure : public MaskAnalysis {
public:
  explicit MaskStructure(Block &predicate);

  /// The flags that `flag` is the conjunction, or the union, of.
  SmallVector<Value> getTerms(Value flag) const;
  SmallVector<Value> getTerms() const { return getTerms(getResult()); }
  SmallVector<Value> getAlternatives(Value flag) const;

  /// The ops of the predicate that `value` is computed by, inner ones included.
  SmallVector<Operation *> getSlice(Value value) const;

  /// Emits the conjunction of `terms` for one element.
  Expr emitAll(ArrayRef<Value> terms, ArrayRef<Expr> coordinates) const;

  /// How much `value` grows with each step of `coordinate`, if that is fixed.
  std::optional<int64_t> getSlope(Value value, Coordinate coordinate) const;

  /// Whether `flag` reads no table, and the column enters only through
  /// comparisons of sums, so that a row of it is a few runs.
  bool isLinear(Value flag) const;

  /// Whether `value` comes from a read that depends on each of `coordinates`.
  bool readsTable(Value value, ArrayRef<Coordinate> coordinates = {}) const;

  bool seesBothSides(Value value) const {
    return dependsOn(value, Coordinate::Row) &&
           dependsOn(value, Coordinate::Column);
  }

  /// Whether the predicate compares the two sides twice, as a window does, or
  /// for equality. A mask with a single ordering of them is dense.
  bool hasBand() const;

  /// A value that sees a coordinate only as ⌊`dividend` / `size`⌋. The dividend
  /// is the coordinate, plus something that is the same for all pairs.
  struct Blocks {
    /// Null if nothing is added, so that the blocks start at 0.
    Value dividend;
    /// 0 if the size is `divisor`, a positive value from outside.
    int64_t size = 0;
    Value divisor = {};
  };
  /// Nothing if `value` ignores `coordinate`, or sees more of it.
  std::optional<Blocks> getBlocks(Value value, Coordinate coordinate) const;
  /// The same for several values, of which some may ignore it.
  std::optional<Blocks> getCommonBlocks(ArrayRef<Value> values,
                                        Coordinate coordinate) const;
  /// The constant size of the blocks of `value`, or else 1.
  int64_t getBlockSize(Value value, Coordinate coordinate) const;

  /// A flag that holds exactly where `period` divides `ahead` − `behind`, which
  /// is the row less the column, plus something that only the batch changes.
  struct Congruence {
    int64_t period;
    Value ahead, behind;
  };
  std::optional<Congruence> getCongruence(Value flag);

  StaticRanges &getRanges() { return ranges; }

private:
  struct Along {
    DenseMap<Value, int64_t> slopes;
    DenseMap<Value, Blocks> blocks;
  };
  const Along &getAlong(Coordinate coordinate) const {
    return along[llvm::to_underlying(coordinate)];
  }
  std::optional<int64_t> findSlope(Operation *op, Coordinate coordinate);
  std::optional<Blocks> findQuotient(Operation *op, Coordinate coordinate);
  Value stripCasts(Value value);

  struct Remainder {
    Value dividend;
    int64_t period;
    bool mayBeNegative;
  };
  std::optional<Remainder> getRemainder(Value value);

  std::array<Along, 4> along;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_ANALYSIS_MASKSTRUCTURE_H
