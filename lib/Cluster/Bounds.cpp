//===- Bounds.cpp - How many sums an owner can have -----------------------===//
//
// Without top-k, an owner passes on a sum for each entry that any rank keeps.
// It knows the count of the *fullest* rank, and bounds the further entries in
// two ways:
//
// - by the counts of the ranks whose hash is not the fullest's;
// - by a sample, with one random entry from each of `kSamples` equal strata.
//
// If x of those are further entries, Chernoff's bound puts their expected
// number below x + L + sqrt(L² + 2Lx), except with a probability of e^-L. Each
// call has new seeds, so that holds for any input.
//
//===----------------------------------------------------------------------===//

#include "Bounds.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::flashmsa::cluster {

using runtime::Digest;

/// L, for a probability below 2^-60.
constexpr double kCertainty = 42;

constexpr int64_t kWordBits = 64;
constexpr int64_t kDigestWords = sizeof(Digest) / kWordBytes,
                  kHash = offsetof(Digest, hash) / kWordBytes,
                  kSample = offsetof(Digest, sample) / kWordBytes;

/// The `n`th random i64 from `seed`.
static Expr draw(Expr seed, Expr n) {
  Type i64 = seed.getEmitter().getI64Type();
  return scramble(seed.to(i64) + n.to(i64) * 0x9e3779b97f4a7c15);
}

static Expr sumOverRanks(ClusterEmitter &e, const Group &group,
                         function_ref<Expr(Expr)> term) {
  return e.sumInLanes(e.getIndexType(), 0, group.ranks, term);
}

/// `getBound` runs in a warp.
static void tradeBounds(ClusterEmitter &e, const Group &group,
                        const Contacts &contacts,
                        function_ref<Expr()> getBound) {
  e.forEachWarp(group.ranks, [&](Expr peer) {
    Expr bound = getBound();
    contacts.set(peer, Contacts::kOurBound, bound);
    contacts.set(peer, Contacts::kTheirBound, bound);
  });
  contacts.tradeBounds();
}

namespace {

/// A `runtime::Digest` for each owner, and then one from each rank.
class Digests {
public:
  Digests(ClusterEmitter &e, const Group &group, const Contacts &contacts,
          Expr perChunk)
      : e(e), group(group), contacts(contacts), perChunk(perChunk),
        stratum(max(ceilDiv(perChunk, Digest::kSamples), 1)),
        words(e.allocate(2 * group.ranks, {kDigestWords}, e.getI64Type())) {}

  /// Also starts the hashes.
  void sample(const Compaction &compaction) const {
    constexpr int64_t kSampleWords = kDigestWords - kSample;
    e.forEachWarp(group.ranks * kSampleWords, [&](Expr warp) {
      Expr owner = udiv(warp, kSampleWords), word = urem(warp, kSampleWords);
      Expr seed = contacts.get(owner, Contacts::kTheirSeed);
      auto test = [&](Expr bit) -> Exprs {
        Expr n = word * kWordBits + bit;
        Expr entry =
            n * stratum + urem(draw(seed, n).to(e.getIndexType()), stratum);
        Expr isKept =
            compaction.isKept(owner, select(entry < perChunk, entry, 0));
        return {(isKept & (entry < perChunk)).to(e.getI64Type())
                << bit.to(e.getI64Type())};
      };
      e.store(e.parallelReduce(kWordBits, {{e.i64(0), operator|}}, test)[0],
              words, {owner, kSample + word});
      e.when(eq(word, 0),
             [&] { e.store(e.i64(0), words, {owner, e.index(kHash)}); });
    });
  }

  void hash(Value marks) const {
    constexpr int64_t kSegmentsAtOnce = 16;
    Expr segments = e.dim(marks, 1), parts = ceilDiv(segments, kSegmentsAtOnce);
    e.forEachWarp(group.ranks * parts, [&](Expr warp) {
      Expr owner = urem(warp, group.ranks), part = udiv(warp, group.ranks);
      Expr seed = contacts.get(owner, Contacts::kTheirSeed);
      auto hashWord = [&](Expr n) -> Exprs {
        n = part * (kSegmentsAtOnce * kLanes) + n;
        Expr segment = udiv(n, kLanes);
        Expr word =
            e.load(marks, {owner, min(segment, segments - 1), urem(n, kLanes)});
        Expr salt = draw(seed, Digest::kSamples + n);
        return {select(segment < segments,
                       scramble(salt ^ word.toUnsigned(e.getI64Type())), 0)};
      };
      e.addAtomically(e.parallelReduce(kSegmentsAtOnce * kLanes,
                                       {{e.i64(0), operator+}}, hashWord)[0],
                      words, {owner, e.index(kHash)});
    });
  }

  void trade() const {
    auto from = [&](Expr first) {
      return [&, first](Expr peer) -> SmallVector<Group::Span> {
        return {{e.getAddress(words) + (first + peer) * sizeof(Digest),
                 e.index(sizeof(Digest))}};
      };
    };
    group.exchange(e, from(e.index(0)), from(group.ranks));
  }

  /// In a warp.
  Expr getBound() const {
    auto compare = [&](Expr peer, ArrayRef<Expr> best) -> Exprs {
      return {select(getCount(peer) > getCount(best[0]), peer, best[0])};
    };
    Expr fullest = e.forLoop(0, group.ranks, 1, e.index(0), compare)[0];
    Expr others = sumOverRanks(e, group, [&](Expr peer) {
      Expr isSame = eq(get(peer, e.index(kHash)), get(fullest, e.index(kHash)));
      return select(isSame, 0, getCount(peer));
    });
    return getCount(fullest) + min(others, boundFromSample(fullest));
  }

private:
  /// Of the digest from `peer`.
  Expr get(Expr peer, Expr word) const {
    Expr row = select(eq(peer, group.rank), peer, group.ranks + peer);
    return e.load(words, {row, word});
  }

  Expr getCount(Expr peer) const {
    return contacts.get(peer, Contacts::kTheirCount);
  }

  Expr boundFromSample(Expr fullest) const {
    auto countFurther = [&](Expr word) {
      auto join = [&](Expr peer, ArrayRef<Expr> any) -> Exprs {
        return {any[0] | get(peer, word)};
      };
      Expr any = e.forLoop(0, group.ranks, 1, e.i64(0), join)[0];
      return countBits(any & ~get(fullest, word));
    };
    Expr x = e.sumInLanes(e.getI32Type(), kSample, e.index(kDigestWords),
                          countFurther);
    Expr margin = kCertainty + e.make<math::SqrtOp>(
                                   kCertainty * (kCertainty + 2 * toF32(x)));
    // Strata of one entry leave nothing to chance.
    Expr most = x + select(stratum > 1, margin.to(e.getI32Type()) + 1, 0);
    return most.to(e.getIndexType()) * stratum;
  }

  ClusterEmitter &e;
  const Group &group;
  const Contacts &contacts;
  Expr perChunk, stratum;
  Value words;
};

} // namespace

void boundAllSums(ClusterEmitter &e, const Group &group,
                  const Contacts &contacts, const Compaction &compaction,
                  Expr perChunk) {
  contacts.tradeSeeds();
  Digests digests(e, group, contacts, perChunk);
  digests.sample(compaction);
  digests.hash(compaction.getMarks());
  digests.trade();
  tradeBounds(e, group, contacts, [&] { return digests.getBound(); });
}

/// Sums that are not finite come first, and may exceed the quota.
void boundLargestSums(ClusterEmitter &e, const Group &group,
                      const Contacts &contacts) {
  auto add = [&](Contacts::Field field) {
    return sumOverRanks(e, group,
                        [&](Expr peer) { return contacts.get(peer, field); });
  };
  tradeBounds(e, group, contacts, [&] {
    return max(getQuota(group, add(Contacts::kTheirCount)),
               add(Contacts::kTheirLarge));
  });
}

} // namespace mlir::flashmsa::cluster
