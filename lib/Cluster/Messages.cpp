//===- Messages.cpp - Kept entries, on their way between ranks ------------===//

#include "Messages.h"

namespace mlir::flashmsa::cluster {

Messages::Messages(ClusterEmitter &e, const Group &group,
                   const Contacts &contacts, Kind kind, const Entries &entries,
                   const Selection &selection, Value residual)
    : e(e), group(group), contacts(contacts), kind(kind),
      chunks(entries.chunks), boxes(e, entries, chunks + group.ranks),
      compaction(e, entries, selection, boxes, residual) {}

Expr Messages::getChunk(Expr peer) const {
  return kind == Kind::Scatter ? peer : e.index(0);
}

Expr Messages::getInbox(Expr peer) const {
  return select(eq(peer, group.rank), getChunk(peer), chunks + peer);
}

void Messages::announce(Expr terms) {
  compaction.start(terms);
  contacts.greet([&](Expr peer) {
    Expr chunk = getChunk(peer);
    return Contacts::Offer{compaction.countKept(chunk),
                           compaction.countLarge(chunk),
                           compaction.isPackedDense(chunk)};
  });
}

void Messages::exchange() {
  compaction.finish(contacts);
  transfer(Contacts::kOurCount, Contacts::kTheirCount);
}

void Messages::exchangeWithinBounds() {
  compaction.fill(contacts);
  transfer(Contacts::kOurBound, Contacts::kTheirBound);
}

void Messages::transfer(Contacts::Field ours, Contacts::Field theirs) {
  counts = theirs;
  auto getSpans = [&](Expr row, Expr count) -> SmallVector<Group::Span> {
    constexpr int64_t kIndexBytes = Mailboxes::kIndexBytes;
    return {
        {e.getAddress(boxes.indices) + row * boxes.leastDense * kIndexBytes,
         select(boxes.isDense(count), 0, count * kIndexBytes)},
        {e.getAddress(boxes.values) + row * boxes.perChunk * boxes.entryBytes,
         boxes.getLength(count) * boxes.entryBytes}};
  };
  group.exchange(
      e,
      [&](Expr peer) {
        return getSpans(getChunk(peer), contacts.getOnHost(peer, ours));
      },
      [&](Expr peer) {
        return getSpans(getInbox(peer), contacts.getOnHost(peer, theirs));
      });
}

void Messages::visit(Expr peer, Expr n, Expr element, Visitor visitor) const {
  Expr count = contacts.get(peer, counts), row = getInbox(peer);
  e.when(n < boxes.getLength(count), [&] {
    Expr entry = e.ifElse(
        boxes.isDense(count), [&] { return Exprs{n}; },
        [&] { return Exprs{e.loadIndex(boxes.indices, {row, n})}; })[0];
    e.when(ne(entry, Mailboxes::kPadding), [&] {
      visitor(peer, entry * boxes.block + element,
              e.load(boxes.values, boxes.locate(row, n) + element));
    });
  });
}

void Messages::visitTogether(Visitor visitor) const {
  Expr longest = boxes.getLength(contacts.reduceOnHost(counts, max));
  e.parallel({group.ranks, longest, e.index(boxes.block)},
             [&](ArrayRef<Expr> at) { visit(at[0], at[1], at[2], visitor); });
}

void Messages::visitInOrder(Visitor visitor) const {
  e.repeat(group.ranks, [&](Expr peer) {
    Expr length = boxes.getLength(contacts.getOnHost(peer, counts));
    e.parallel({length, e.index(boxes.block)},
               [&](ArrayRef<Expr> at) { visit(peer, at[0], at[1], visitor); });
  });
}

} // namespace mlir::flashmsa::cluster
