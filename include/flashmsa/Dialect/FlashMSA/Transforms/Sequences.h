//===- Sequences.h - Where the sequences of attention lie -------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_SEQUENCES_H
#define FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_SEQUENCES_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// The meaning of lengths, packing and paging. Every size is an index from 0 to
/// `kMaxExtent`, whatever the clauses hold.
class Sequences {
public:
  /// Emits the sizes that the host knows. `convert` is applied once to each
  /// clause's tensor, and may return a memref.
  Sequences(Emitter &e, AttentionOpInterface op,
            function_ref<Value(Value)> convert = {});

  /// The queries, or the keys. The methods take a sequence below `count`, and
  /// emit at its emitter.
  struct Side {
    /// The first row of `b`, which is 0 unless the side is packed.
    Expr getStart(Expr b) const;
    /// The rows that `b` owns.
    Expr getSpan(Expr b) const;
    /// The rows of `b` that are in use.
    Expr getLength(Expr b) const;

    /// The clauses, or null.
    Value lengths, starts, pages;
    /// No sequence is longer.
    Expr capacity;
  };

  Expr count;
  Side queries, keys;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_SEQUENCES_H
