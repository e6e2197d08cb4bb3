//===- Planner.cpp - Deciding which rows go where -------------------------===//
//
// Generated code surveys the mask for a rank's own queries. From there:
//
//   1. A piece that alone would fetch many keys, as global tokens do, is to
//      visit the owners of those keys instead.
//   2. All ranks share their counts of live tiles, and each works out the same
//      place for every other piece.
//   3. A rank that gives queries away tells their host which keys they need.
//   4. Each rank asks the owners for the keys that it needs.
//
// No rank ever holds the whole mask, only its own rows of it.
//
//===----------------------------------------------------------------------===//

#include "Planner.h"

#include "Balance.h"

#include <map>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

namespace {

/// The pieces of one rank that go to another.
struct Party {
  Party(int64_t pieces, int64_t blocks, int64_t hostsPieces)
      : visitors(pieces), forGuests(blocks), forVisitors(hostsPieces) {}

  Bits visitors;
  /// The blocks of keys that the guests need, and the host's own pieces of keys
  /// that the visitors do.
  Bits forGuests, forVisitors;
};

class Planner {
public:
  Planner(FlashmsaPlan &plan, std::vector<Surveyed> pieces, void *stream)
      : plan(plan), peers(plan.planning), rank(peers.rank),
        queries(plan.queries.shards), keys(plan.keys.shards),
        pieces(std::move(pieces)), stream(stream), foreign(keys.countBlocks()),
        forOwn(foreign), forGuests(foreign),
        forVisitors(keys.countPieces(rank)), firstPieces(peers.ranks + 1) {
    for (int32_t peer = 0; peer < peers.ranks; ++peer) {
      firstPieces[peer + 1] = firstPieces[peer] + queries.countPieces(peer);
      for (int32_t n = 0; peer != rank && n < keys.countPieces(peer); ++n)
        foreign.add(keys.getFirstBlock(peer) + n);
    }
  }

  void chooseVisitors(int64_t heads, int64_t keyHeads);
  int32_t announceVisitors(const Signature &signature);
  int32_t placeQueries();
  int32_t routeQueries();
  int32_t routeKeys();

private:
  std::span<int32_t> getPlaces(int32_t owner) {
    return std::span(places).subspan(firstPieces[owner],
                                     queries.countPieces(owner));
  }
  /// The pieces of `owner`'s keys that `piece` sees.
  int64_t countSeen(int32_t piece, int32_t owner) const {
    return pieces[piece].live.count(keys.getFirstBlock(owner),
                                    keys.countPieces(owner));
  }
  std::map<int32_t, Party> sendQueries();

  FlashmsaPlan &plan;
  FlashmsaCommunicator &peers;
  int32_t rank;
  const Shards &queries, &keys;
  std::vector<Surveyed> pieces;
  void *stream;

  /// The blocks of keys of which another rank has a piece.
  Bits foreign;
  /// What the queries that are computed here need, as in a `Party`.
  Bits forOwn, forGuests, forVisitors;

  /// Whether each own piece visits, and whether each rank sends visitors here.
  std::vector<bool> visits, sendsVisitors;
  /// The tiles of all visitors, its own too, with this rank's keys.
  int64_t visitorsTiles = 0;

  /// Where each rank's pieces of queries start among all, and the rank that
  /// computes each. For one that visits, that is its owner.
  std::vector<int64_t> firstPieces;
  std::vector<int32_t> places;
};

} // namespace

/// Takes as many of the pieces that see the most foreign keys as saves the most
/// traffic. Over both passes, a head of a query costs what one of a key does.
void Planner::chooseVisitors(int64_t heads, int64_t keyHeads) {
  // Results come back after the last tile, when there is no work to hide them.
  constexpr int64_t kPenalty = 2;
  std::vector<std::pair<int64_t, int32_t>> byNeed;
  byNeed.reserve(pieces.size());
  for (int32_t piece = 0; piece < std::ssize(pieces); ++piece)
    byNeed.emplace_back(pieces[piece].live.countShared(foreign), piece);
  std::ranges::sort(byNeed);

  // Costs are relative to that with all pieces visiting.
  Bits fetched(keys.countBlocks());
  int64_t trips = 0, least = 0;
  size_t staying = 0;
  for (size_t n = 0; n < byNeed.size(); ++n) {
    int32_t piece = byNeed[n].second;
    fetched.add(pieces[piece].live);
    for (int32_t peer = 0; peer < peers.ranks; ++peer)
      trips += peer != rank && countSeen(piece, peer) > 0;
    int64_t cost =
        fetched.countShared(foreign) * keyHeads - kPenalty * trips * heads;
    if (cost <= least) {
      least = cost;
      staying = n + 1;
    }
  }
  visits.resize(pieces.size());
  for (auto [need, piece] : std::span(byNeed).subspan(staying))
    visits[piece] = true;
}

/// A visitor's tiles count for its hosts in proportion to the keys that it
/// sees.
int32_t Planner::announceVisitors(const Signature &signature) {
  enum NoteField : uint8_t { kAny, kTiles };
  std::vector<FlashmsaCommunicator::Note> notes(peers.ranks);
  for (int32_t piece = 0; piece < std::ssize(pieces); ++piece) {
    if (!visits[piece])
      continue;
    int64_t tiles = pieces[piece].tiles, seen = 0;
    for (int32_t peer = 0; peer < peers.ranks; ++peer)
      seen += countSeen(piece, peer);
    for (int32_t peer = 0; seen > 0; ++peer) {
      int64_t here = countSeen(piece, peer);
      int64_t share = tiles / seen * here + tiles % seen * here / seen;
      notes[peer][kAny] |= here > 0;
      notes[peer][kTiles] += share;
      tiles -= share;
      seen -= here;
    }
  }
  FLASHMSA_TRY(peers.greet(signature, notes, stream));
  for (const FlashmsaCommunicator::Note &note : notes) {
    sendsVisitors.push_back(note[kAny]);
    visitorsTiles += note[kTiles];
  }
  return FLASHMSA_SUCCESS;
}

int32_t Planner::placeQueries() {
  // For each rank, the tiles of each piece that can move, and then the others.
  std::vector<int64_t> counts(firstPieces.back() + peers.ranks);
  auto getCounts = [&](int32_t owner) {
    return std::span(counts).subspan(firstPieces[owner] + owner,
                                     queries.countPieces(owner) + 1);
  };
  plan.ownTiles = 0;
  for (size_t piece = 0; piece < pieces.size(); ++piece) {
    plan.ownTiles += pieces[piece].tiles;
    getCounts(rank)[piece] = visits[piece] ? 0 : pieces[piece].tiles;
  }
  getCounts(rank).back() = visitorsTiles;
  for (int32_t peer = 0; plan.balances && peer < peers.ranks; ++peer) {
    peers.send(peer, getCounts(rank));
    peers.receive(peer, getCounts(peer));
  }
  FLASHMSA_TRY(peers.exchangeOnHost(stream));

  std::vector<int64_t> tiles, fixed;
  for (int32_t peer = 0; peer < peers.ranks; ++peer) {
    std::span<int64_t> theirs = getCounts(peer);
    tiles.insert(tiles.end(), theirs.begin(), theirs.end() - 1);
    fixed.push_back(theirs.back());
    places.resize(tiles.size(), peer);
  }
  if (plan.balances)
    balance(tiles, fixed, places);
  plan.assignedTiles = visitorsTiles;
  for (size_t piece = 0; piece < tiles.size(); ++piece)
    plan.assignedTiles += places[piece] == rank ? tiles[piece] : 0;
  return FLASHMSA_SUCCESS;
}

/// Routes this rank's own pieces, and returns a party for each of their hosts.
std::map<int32_t, Party> Planner::sendQueries() {
  Route &route = plan.queries.route;
  std::map<int32_t, std::vector<int32_t>> leaving;
  for (int32_t piece = 0; piece < std::ssize(pieces); ++piece) {
    if (visits[piece]) {
      for (int32_t peer = 0; peer < peers.ranks; ++peer)
        if (peer != rank && countSeen(piece, peer) > 0)
          leaving[peer].push_back(piece);
    } else if (int32_t place = getPlaces(rank)[piece]; place != rank) {
      leaving[place].push_back(piece);
    } else if (pieces[piece].live.countShared(foreign) > 0) {
      forOwn.add(pieces[piece].live);
      route.keep(piece);
    }
  }

  std::map<int32_t, Party> parties;
  for (const auto &[host, list] : leaving) {
    int32_t hosts = keys.countPieces(host);
    Party party(std::ssize(pieces), keys.countBlocks(), hosts);
    for (int32_t piece : list) {
      route.send(host, piece, visits[piece]);
      if (!visits[piece]) {
        party.forGuests.add(pieces[piece].live);
        continue;
      }
      party.visitors.add(piece);
      for (int32_t n = 0; n < hosts; ++n)
        if (pieces[piece].live.has(keys.getFirstBlock(host) + n))
          party.forVisitors.add(n);
    }
    parties.emplace(host, std::move(party));
  }
  return parties;
}

int32_t Planner::routeQueries() {
  std::map<int32_t, Party> told = sendQueries(), heard;
  for (int32_t peer = 0; peer < peers.ranks; ++peer)
    if (peer != rank &&
        (sendsVisitors[peer] || std::ranges::count(getPlaces(peer), rank) > 0))
      heard.try_emplace(peer, queries.countPieces(peer), keys.countBlocks(),
                        keys.countPieces(rank));
  for (Bits Party::*set :
       {&Party::visitors, &Party::forGuests, &Party::forVisitors}) {
    for (auto &[host, party] : told)
      peers.send(host, (party.*set).words);
    for (auto &[owner, party] : heard)
      peers.receive(owner, (party.*set).words);
  }
  FLASHMSA_TRY(peers.exchangeOnHost(stream));

  for (const auto &[owner, party] : heard) {
    forGuests.add(party.forGuests);
    forVisitors.add(party.forVisitors);
    for (int32_t piece = 0; piece < queries.countPieces(owner); ++piece)
      if (party.visitors.has(piece) || getPlaces(owner)[piece] == rank)
        plan.queries.route.receive(owner, piece, party.visitors.has(piece));
  }
  return FLASHMSA_SUCCESS;
}

int32_t Planner::routeKeys() {
  Route &route = plan.keys.route;
  int32_t own = keys.countPieces(rank);
  std::vector<Bits> asked, wanted(peers.ranks, Bits(own));
  asked.reserve(peers.ranks);
  for (int32_t peer = 0; peer < peers.ranks; ++peer) {
    Bits &needed = asked.emplace_back(keys.countPieces(peer));
    for (int32_t piece = 0; piece < keys.countPieces(peer); ++piece) {
      int64_t block = keys.getFirstBlock(peer) + piece;
      if (!forGuests.has(block) &&
          !(peer == rank ? forVisitors.has(piece) : forOwn.has(block)))
        continue;
      needed.add(piece);
      peer == rank ? route.keep(piece) : route.receive(peer, piece);
    }
    peers.send(peer, needed.words);
    peers.receive(peer, wanted[peer].words);
  }
  FLASHMSA_TRY(peers.exchangeOnHost(stream));
  for (int32_t peer = 0; peer < peers.ranks; ++peer)
    for (int32_t piece = 0; piece < own; ++piece)
      if (wanted[peer].has(piece))
        route.send(peer, piece);
  return FLASHMSA_SUCCESS;
}

int32_t runtime::makeRoutes(FlashmsaPlan &plan, const Signature &signature,
                            std::vector<Surveyed> pieces, void *stream) {
  Planner planner(plan, std::move(pieces), stream);
  planner.chooseVisitors(signature.fields[Signature::kHeads],
                         signature.fields[Signature::kKeyHeads]);
  FLASHMSA_TRY(planner.announceVisitors(signature));
  FLASHMSA_TRY(planner.placeQueries());
  FLASHMSA_TRY(planner.routeQueries());
  return planner.routeKeys();
}
