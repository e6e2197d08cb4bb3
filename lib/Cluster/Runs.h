//===- Runs.h - Reading and writing 16 bytes at a time ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_RUNS_H
#define FLASHMSA_LIB_CLUSTER_RUNS_H

#include "ClusterEmitter.h"

namespace mlir::flashmsa::cluster {

/// A tensor or a buffer with one axis, whose elements are handled as integers.
class Flat {
public:
  Flat() = default;
  Flat(ClusterEmitter &e, Value shaped);

  explicit operator bool() const { return static_cast<bool>(buffer); }
  Expr getSize() const { return size; }
  /// The elements in 16 bytes.
  int64_t getRunLength() const { return 16 / getByteWidth(bits); }
  /// Whether it is contiguous and aligned, as a wide `Run` needs.
  Expr allowsWide() const { return isAligned; }

  Expr load(Expr at) const;
  void store(Expr value, Expr at) const;

private:
  friend class Run;
  ClusterEmitter *e = nullptr;
  Type bits;
  /// The second is the same memory, if `allowsWide`.
  Value buffer, contiguous;
  Expr size, isAligned;
};

/// Neighbouring elements, which one thread handles.
class Run {
public:
  /// One access takes them all. `first` is a multiple of `length`.
  static Run wide(Expr first, int64_t length);
  /// Each has its own access. In place of a branch, one outside `begin` up to
  /// `end` repeats the nearest within.
  static Run narrow(Expr first, int64_t length, Expr begin, Expr end);

  ArrayRef<Expr> getPositions() const { return positions; }
  /// Whether element `n` is not such a repetition.
  Expr exists(int64_t n) const;

  Exprs load(const Flat &source) const;
  void store(ArrayRef<Expr> values, const Flat &target) const;
  void clear(const Flat &target) const;

private:
  Expr first;
  Exprs positions;
  bool isWide = false;
};

/// The elements from `begin` up to `end` that lie in one *segment*: 4 KB, which
/// a warp takes. Its lanes take runs in turn, so that accesses coalesce, and
/// describe their elements in *words* with a bit for each.
class Segment {
public:
  static int64_t getLength(const Flat &source);
  static Type getWordType(Builder &b, const Flat &source);
  /// Enough segments for `length` elements, wherever they begin.
  static Expr count(const Flat &source, Expr length);
  /// The segment, lane and bit for element `at`.
  static Exprs find(const Flat &source, Expr begin, Expr at);

  Segment(const Flat &source, Expr begin, Expr end, Expr number);

  /// Gives a flag for each word and each element of a run, from their values.
  using Visitor =
      function_ref<SmallVector<Exprs>(const Run &, ArrayRef<Expr> values)>;
  /// Visits the runs of `lane`, and returns its words. They are wide where
  /// `allowsWide`, and then all loads are under way together.
  Exprs scan(Expr lane, Expr allowsWide, size_t words, Visitor visit) const;

  /// The element that a bit stands for.
  Expr locate(Expr lane, Expr bit) const;

private:
  const Flat &source;
  Expr begin, end, first;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_RUNS_H
