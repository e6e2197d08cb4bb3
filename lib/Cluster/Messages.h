//===- Messages.h - Kept entries, on their way between ranks ----*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_MESSAGES_H
#define FLASHMSA_LIB_CLUSTER_MESSAGES_H

#include "Compaction.h"

namespace mlir::flashmsa::cluster {

/// One message from every rank, this one included.
class Messages {
public:
  enum class Kind : uint8_t {
    /// Each rank gets the chunk of its number.
    Scatter,
    /// Each rank gets the only chunk.
    Broadcast
  };

  Messages(ClusterEmitter &e, const Group &group, const Contacts &contacts,
           Kind kind, const Entries &entries, const Selection &selection,
           Value residual);

  /// Selects and counts the entries, and greets the other ranks with that.
  /// `terms` is as for `Compaction::start`.
  void announce(Expr terms = {});
  const Compaction &getCompaction() const { return compaction; }
  /// Sends what was announced, once the host has read the contacts.
  void exchange();
  /// In place of those two: sends as many entries as the contacts' bounds say.
  void exchangeWithinBounds();

  /// Takes the sender, an element's place in its chunk, and its value.
  using Visitor = function_ref<void(Expr, Expr, Expr)>;
  /// Visits the elements of all messages in one parallel loop.
  void visitTogether(Visitor visit) const;
  /// Visits them in a parallel loop for each sender, in the order of the ranks.
  void visitInOrder(Visitor visit) const;

private:
  Expr getChunk(Expr peer) const;
  /// The row of `boxes` for what comes from `peer`.
  Expr getInbox(Expr peer) const;
  void transfer(Contacts::Field ours, Contacts::Field theirs);
  void visit(Expr peer, Expr n, Expr element, Visitor visitor) const;

  ClusterEmitter &e;
  const Group &group;
  const Contacts &contacts;
  Kind kind;
  Expr chunks;
  /// A row for each chunk to send, and then one for each rank.
  Mailboxes boxes;
  Compaction compaction;
  /// Where the contacts have the counts of the messages that came.
  Contacts::Field counts = Contacts::kTheirCount;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_MESSAGES_H
