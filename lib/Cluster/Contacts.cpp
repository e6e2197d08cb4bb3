//===- Contacts.cpp - What ranks trade before entries ---------------------===//

#include "Contacts.h"

namespace mlir::flashmsa::cluster {

using runtime::Contact;

void Group::exchange(ClusterEmitter &e, Spans sent, Spans received) const {
  e.repeat(ranks, [&](Expr peer) {
    for (auto [address, bytes] : sent(peer))
      e.call("Send", {communicator, peer, address, bytes});
    for (auto [address, bytes] : received(peer))
      e.call("Receive", {communicator, peer, address, bytes});
  });
  e.callWithMemory("StartExchange", communicator);
  e.call("FinishExchange", communicator);
}

constexpr int64_t kContactWords = sizeof(Contact) / kWordBytes;
constexpr Contacts::Field kOurs = offsetof(Contact, ours) / kWordBytes,
                          kTheirs = offsetof(Contact, theirs) / kWordBytes,
                          kNote =
                              offsetof(runtime::Greeting, note) / kWordBytes;
constexpr Contacts::Field Contacts::kOurCount = kOurs + kNote;
constexpr Contacts::Field Contacts::kTheirCount = kTheirs + kNote;
constexpr Contacts::Field Contacts::kTheirLarge = kTheirs + kNote + 1;
constexpr Contacts::Field Contacts::kOurSeed =
    offsetof(Contact, ourSeed) / kWordBytes;
constexpr Contacts::Field Contacts::kTheirSeed =
    offsetof(Contact, theirSeed) / kWordBytes;
constexpr Contacts::Field Contacts::kOurBound =
    offsetof(Contact, ourBound) / kWordBytes;
constexpr Contacts::Field Contacts::kTheirBound =
    offsetof(Contact, theirBound) / kWordBytes;
constexpr Contacts::Field Contacts::kIsPackedDense =
    offsetof(Contact, isPackedDense) / kWordBytes;

Contacts::Contacts(ClusterEmitter &e, const Group &group)
    : e(e), group(group),
      words(e.allocate(group.ranks * kContactWords, {}, e.getI64Type())),
      onHost(e.allocateOnHost(group.ranks * kContactWords, e.getI64Type())) {}

Expr Contacts::get(Expr peer, Field field) const {
  return e.loadIndex(words, peer * kContactWords + field);
}

void Contacts::set(Expr peer, Field field, Expr value) const {
  e.store(value, words, peer * kContactWords + field);
}

void Contacts::greet(function_ref<Offer(Expr)> describe) const {
  Expr seed = e.query("Seed", {});
  e.parallel(group.ranks, [&](ArrayRef<Expr> peer) {
    auto [count, large, isPackedDense] = describe(peer[0]);
    Exprs greeting = group.signature;
    greeting.append({count, large});
    for (Field first : {kOurs, kTheirs})
      for (auto [n, word] : llvm::enumerate(greeting))
        set(peer[0], first + static_cast<Field>(n), word);
    set(peer[0], kOurSeed, seed);
    set(peer[0], kTheirSeed, seed);
    set(peer[0], kIsPackedDense, isPackedDense);
  });
  trade(kOurs, kTheirs, sizeof(runtime::Greeting));
}

void Contacts::tradeSeeds() const { trade(kOurSeed, kTheirSeed, kWordBytes); }

void Contacts::tradeBounds() const {
  trade(kOurBound, kTheirBound, kWordBytes);
}

void Contacts::trade(Field ours, Field theirs, int64_t bytes) const {
  auto at = [&](Field field) {
    return [&, field](Expr peer) -> SmallVector<Group::Span> {
      return {
          {e.getAddress(words) + (peer * kContactWords + field) * kWordBytes,
           e.index(bytes)}};
    };
  };
  group.exchange(e, at(ours), at(theirs));
}

void Contacts::read() const {
  e.callWithMemory("ReadContacts", {group.communicator, e.getAddress(words),
                                    e.getAddress(onHost)});
}

Expr Contacts::getOnHost(Expr peer, Field field) const {
  return e.loadIndex(onHost, peer * kContactWords + field);
}

Expr Contacts::reduceOnHost(Field field, Expr (*combine)(Term, Term)) const {
  auto step = [&](Expr peer, ArrayRef<Expr> state) -> Exprs {
    return {combine(state[0], getOnHost(peer, field))};
  };
  return e.forLoop(0, group.ranks, 1, e.index(0), step)[0];
}

} // namespace mlir::flashmsa::cluster
