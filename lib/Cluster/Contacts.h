//===- Contacts.h - What ranks trade before entries -------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_CONTACTS_H
#define FLASHMSA_LIB_CLUSTER_CONTACTS_H

#include "ClusterEmitter.h"

namespace mlir::flashmsa::cluster {

/// Ranks describe their messages to each other in words of i64.
constexpr int64_t kWordBytes = sizeof(int64_t);

/// The ranks of one collective.
struct Group {
  Expr communicator, rank, ranks;
  /// The words of the collective's signature.
  Exprs signature;

  /// Where a message lies, and its bytes.
  using Span = std::pair<Expr, Expr>;
  using Spans = function_ref<SmallVector<Span>(Expr peer)>;
  /// Sends and receives some messages for each peer, in the stream's order.
  void exchange(ClusterEmitter &e, Spans sent, Spans received) const;
};

/// A `runtime::Contact` for each rank. A rank's own has what it would send
/// itself.
class Contacts {
public:
  /// The number of an i64 in it.
  using Field = int64_t;
  static const Field kOurCount, kTheirCount, kTheirLarge, kOurSeed, kTheirSeed,
      kOurBound, kTheirBound, kIsPackedDense;

  Contacts(ClusterEmitter &e, const Group &group);

  /// In a parallel loop. The first gives an index.
  Expr get(Expr peer, Field field) const;
  void set(Expr peer, Field field, Expr value) const;

  /// What a rank has for a peer.
  struct Offer {
    Expr count, large, isPackedDense;
  };
  /// These queue an exchange. `describe` runs in a parallel loop.
  void greet(function_ref<Offer(Expr peer)> describe) const;
  void tradeSeeds() const;
  void tradeBounds() const;

  /// Waits for the stream, and fails unless all ranks have one signature.
  void read() const;
  /// On the host, after `read`.
  Expr getOnHost(Expr peer, Field field) const;
  Expr reduceOnHost(Field field, Expr (*combine)(Term, Term)) const;

private:
  void trade(Field ours, Field theirs, int64_t bytes) const;

  ClusterEmitter &e;
  const Group &group;
  Value words, onHost;
};

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_CONTACTS_H
