//===- Mailboxes.h - Room for messages --------------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_MAILBOXES_H
#define FLASHMSA_LIB_CLUSTER_MAILBOXES_H

#include "Entries.h"

namespace mlir::flashmsa::cluster {

/// Rows that each hold a message about one chunk.
///
/// A sparse message is the i32 indices of the kept entries, in any order, and
/// then their elements. Where that would be no shorter, it is the whole chunk,
/// with zeros for the other entries. The count of entries says which.
struct Mailboxes {
  static constexpr int64_t kIndexBytes = sizeof(int32_t);
  /// The index of an entry that only fills a sparse message up to its count.
  static constexpr int64_t kPadding = -1;

  Mailboxes(ClusterEmitter &e, const Entries &entries, Expr rows)
      : block(entries.block), perChunk(entries.perChunk),
        element(cast<ShapedType>(entries.data.getType()).getElementType()),
        entryBytes(block * getByteWidth(element)),
        leastDense(ceilDiv(perChunk * entryBytes, kIndexBytes + entryBytes)),
        indices(e.allocate({rows, leastDense}, {}, e.getI32Type())),
        values(e.allocate(rows * perChunk * block, {}, element)) {}

  Expr isDense(Expr count) const { return count >= leastDense; }
  /// The entries in a message.
  Expr getLength(Expr count) const {
    return select(isDense(count), perChunk, count);
  }
  /// Where in `values` a message's `n`th entry starts.
  Expr locate(Expr row, Expr n) const { return (row * perChunk + n) * block; }

  int64_t block;
  Expr perChunk;
  Type element;
  int64_t entryBytes;
  Expr leastDense;
  Value indices, values;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_MAILBOXES_H
