//===- TopK.cpp - Finding the k largest entries ---------------------------===//
//
// An entry's key is its magnitude and then its distance from the last entry, so
// no two are equal. A pass has a range of keys. It counts those above that, and
// sorts those within into bins, each of which has a bucket for its first keys.
// If the kth key's bin fits its bucket, a search there ends the selection, and
// the passes that remain read nothing. Otherwise that bin is the next range.
//
// The first range is guessed from a sample, so one pass usually does, with an
// atomic for few of the entries. After a wrong guess the next range is all that
// lies above it or below it.
//
//===----------------------------------------------------------------------===//

#include "TopK.h"

#include "flashmsa/Analysis/TilePlan.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::flashmsa::cluster {

constexpr int64_t kBinBits = 11, kBins = 1 << kBinBits;
/// After those of the bins come a few that share the keys above the range.
constexpr int64_t kCounters = kBins + kLanes;
/// Counters lie 32 bytes apart, so that their atomics do not meet.
constexpr int64_t kCounterStride = 8;
/// A bucket has room for one in 2^14 of the entries, within limits.
constexpr int64_t kBucketShareBits = 14, kLeastBucketBits = 3,
                  kMostBucketBits = 11;
/// Steps are odd, so that the sample seldom falls in step with a tensor's rows.
constexpr int64_t kMostSamples = 1 << 15, kLeastSampleStep = 257;
/// The guess allows for so many standard deviations, and as many samples more.
constexpr double kMargin = 4;
/// Few enough that a pass which reads nothing is soon over.
constexpr int64_t kMostWarps = 8192;

/// The cut, and the bin to search for it: its size, and the cut's rank in it.
enum TopK::Field : uint8_t { kCut, kBin, kSize, kRank, kFields };

static Expr countDigits(Expr x) {
  return 64 - x.getEmitter().make<math::CountLeadingZerosOp>(x);
}

/// The keys from `low` up to `high`, in bins of 2^`shift`.
struct TopK::Range {
  Expr low, high, shift;

  Expr isOpen() const { return low < high; }
  Expr getBin(Expr key) const {
    return ((key - low) >> shift).to(key.getEmitter().getIndexType());
  }
  Expr getStart(Expr bin) const {
    return min(low + (bin.to(low.getType()) << shift), high);
  }
};

TopK::TopK(ClusterEmitter &e, const Magnitudes &magnitudes, Expr k)
    : e(e), magnitudes(magnitudes), k(k),
      count(magnitudes.getSource().getSize()),
      indexBits(countDigits(max(count - 1, 0).to(e.getI64Type()))),
      leastKey(1 << indexBits), endKey(leastKey << magnitudes.getWidth()) {
  Type index = e.getIndexType(), i64 = e.getI64Type();
  Expr bucketBits =
      clamp(indexBits - kBucketShareBits, kLeastBucketBits, kMostBucketBits);
  // Enough for a bin to fit its bucket, after the sample and a wrong guess.
  Expr passes =
      2 + ceilDiv(indexBits + magnitudes.getWidth() - bucketBits, kBinBits)
              .to(index);
  result = e.allocate({}, {kFields}, i64);
  ranges = e.allocate(passes + 1, {2}, i64);
  counters = e.allocate(passes, {kCounters, kCounterStride}, e.getI32Type());
  buckets = e.allocate({e.index(kBins), (1 << bucketBits).to(index)}, {}, i64);

  start();
  e.when((k > 0) & (k < count), [&] {
    guessRange();
    e.repeat(passes - 1, [&](Expr n) {
      countKeys(n + 1);
      narrowRange(n + 1);
    });
    searchBucket();
  });
}

Expr TopK::get(Field field) const { return e.load(result, e.index(field)); }

void TopK::set(Field field, Expr value) const {
  e.store(value, result, e.index(field));
}

TopK::Range TopK::getRange(Expr pass) const {
  Expr low = e.load(ranges, {pass, e.index(0)}),
       high = e.load(ranges, {pass, e.index(1)});
  return {low, high, max(countDigits(high - low - 1) - kBinBits, 0)};
}

void TopK::setRange(Expr pass, Expr low, Expr high) const {
  e.store(low, ranges, {pass, e.index(0)});
  e.store(high, ranges, {pass, e.index(1)});
}

Expr TopK::getKey(Expr entry, Expr magnitude) const {
  Type i64 = e.getI64Type();
  return magnitude.to(i64) << indexBits | (count - 1 - entry).to(i64);
}

Expr TopK::getMagnitude(Expr key) const {
  return (key >> indexBits).to(e.getI32Type());
}

TopK::Cut TopK::getCut() const {
  Expr key = get(kCut), last = (count - 1).to(e.getI64Type());
  return {getMagnitude(key),
          (last - (key & (leastKey - 1))).to(e.getI32Type())};
}

Expr TopK::addToCounter(Expr pass, Expr counter, Expr amount) const {
  return e.addAtomically(amount, counters, {pass, counter, e.index(0)});
}

Expr TopK::getCounter(Expr pass, Expr counter) const {
  return e.load(counters, {pass, counter, e.index(0)});
}

/// The bin of the `wanted`th largest key, and its rank there. With too few keys
/// it is bin 0, and the rank exceeds its size.
std::pair<Expr, Expr> TopK::findBin(Expr pass, Expr wanted) const {
  Expr bin = e.index(0);
  for (int64_t half = kBins / 2; half > 0; half /= 2) {
    int64_t lanes = std::min(half, kLanes);
    Expr upper =
        e.parallelReduce(lanes, {{e.i32(0), operator+}}, [&](Expr lane) {
      Expr sum = e.i32(0), first = bin + half + lane;
      for (int64_t n = 0; n < half; n += lanes)
        sum = sum + getCounter(pass, first + n);
      return Exprs{sum};
        })[0];
    bin = select(wanted <= upper, bin + half, bin);
    wanted = select(wanted <= upper, wanted, wanted - upper);
  }
  return {bin, wanted};
}

/// Pass 0 is the sample's. The others have empty ranges until they are needed.
void TopK::start() const {
  e.parallel({e.dim(counters, 0), e.index(kCounters)}, [&](ArrayRef<Expr> at) {
    e.store(e.i32(0), counters, {at[0], at[1], e.index(0)});
    e.when(eq(at[1], 0), [&] {
      setRange(at[0], leastKey, select(eq(at[0], 0), endKey, leastKey));
    });
    e.when(eq(at[0] + at[1], 0), [&] {
      set(kCut, select(k > 0, leastKey, endKey - 1));
      set(kSize, e.i64(0));
    });
  });
}

void TopK::guessRange() const {
  Expr pass = e.index(0);
  Expr step = max(udiv(count, kMostSamples) | 1, kLeastSampleStep);
  e.parallel(ceilDiv(count, step), [&](ArrayRef<Expr> n) {
    Expr entry = n[0] * step, key = getKey(entry, magnitudes.get(entry));
    Expr bin = getRange(pass).getBin(key);
    e.when(key >= leastKey, [&] { addToCounter(pass, bin, e.i32(1)); });
  });

  Expr expected = toF32(k) / toF32(step);
  Expr margin = (e.make<math::SqrtOp>(expected) + 1) * kMargin;
  e.forEachWarp(e.index(2), [&](Expr side) {
    Expr wanted = select(eq(side, 0), expected + margin, expected - margin);
    Expr bin = findBin(pass, wanted.to(e.getI32Type())).first;
    e.store(getRange(pass).getStart(bin + side), ranges, {pass + 1, side});
  });
}

/// A lane remembers the last bin whose bucket it found full, and how many keys
/// it has yet to add to that. So equal entries do not queue for one counter.
Exprs TopK::addKey(Expr pass, Expr bin, Expr key,
                   ArrayRef<Expr> backlog) const {
  Expr full = backlog[0], owed = backlog[1];
  auto add = [&] {
    Expr slot = addToCounter(pass, bin, e.i32(1)).to(e.getIndexType());
    return e.ifElse(
        slot < e.dim(buckets, 1),
        [&] {
          e.store(key, buckets, {bin, slot});
          return Exprs(backlog);
        },
        [&] {
          e.when(owed > 0, [&] { addToCounter(pass, full, owed); });
          return Exprs{bin, e.i32(0)};
        });
  };
  return e.ifElse(eq(bin, full), [&] { return Exprs{full, owed + 1}; }, add);
}

void TopK::countKeys(Expr pass) const {
  const Flat &source = magnitudes.getSource();
  Expr segments = Segment::count(source, count);
  Expr warps = min(segments, kMostWarps);
  e.forEachWarp(warps, [&](Expr warp) {
    Range range = getRange(pass);
    Expr least = getMagnitude(range.low), most = getMagnitude(range.high - 1);
    auto compare = [&](const Run &, ArrayRef<Expr> values) {
      SmallVector<Exprs> flags(2);
      for (Expr value : values) {
        flags[0].push_back(magnitudes.measure(value) >= least);
        flags[1].push_back(magnitudes.measure(value) > most);
      }
      return flags;
    };
    // The state is the number of keys above the range, and the backlog.
    auto visit = [&](Expr entry, ArrayRef<Expr> state) {
      Expr key = getKey(entry, magnitudes.get(entry));
      Exprs next = {state[0] + (key >= range.high).to(e.getI32Type())};
      ArrayRef<Expr> backlog = state.drop_front();
      next.append(e.ifElse(
          (key >= range.low) & (key < range.high),
          [&] { return addKey(pass, range.getBin(key), key, backlog); },
          [&] { return Exprs(backlog); }));
      return next;
    };
    auto countInLane = [&](Expr lane) -> Exprs {
      auto step = [&](Expr number, ArrayRef<Expr> state) {
        // Going backwards leaves in the cache what the sweep will read first.
        Segment segment(source, e.index(0), count, segments - 1 - number);
        Exprs words = segment.scan(lane, source.allowsWide(), 2, compare);
        return forEachBit(words[0] & ~words[1],
                          {state[0] + countBits(words[1]), state[1], state[2]},
                          [&](Expr bit, ArrayRef<Expr> state) {
                            return visit(segment.locate(lane, bit), state);
                          });
      };
      Exprs state = e.forLoop(warp, segments, warps,
                              {e.i32(0), e.index(kBins), e.i32(0)}, step);
      e.when(state[2] > 0, [&] { addToCounter(pass, state[1], state[2]); });
      return {state[0]};
    };
    e.when(range.isOpen(), [&] {
      addToCounter(
          pass, kBins + urem(warp, kLanes),
          e.parallelReduce(kLanes, {{e.i32(0), operator+}}, countInLane)[0]);
    });
  });
}

void TopK::narrowRange(Expr pass) const {
  Type i32 = e.getI32Type();
  e.forEachWarp(e.index(1), [&](Expr) {
    Range range = getRange(pass);
    e.when(range.isOpen(), [&] {
      Expr above = e.sumInLanes(i32, kBins, e.index(kCounters),
                                [&](Expr n) { return getCounter(pass, n); });
      auto [bin, rank] = findBin(pass, k.to(i32) - above);
      Expr size = getCounter(pass, bin);
      Expr isAbove = rank <= 0, isBelow = rank > size;
      Expr isWithin = ~isAbove & ~isBelow;
      Expr fits = size.to(e.getIndexType()) <= e.dim(buckets, 1);
      e.when(isAbove, [&] { setRange(pass + 1, range.high, endKey); });
      e.when(isBelow, [&] { setRange(pass + 1, leastKey, range.low); });
      e.when(isWithin & ~fits, [&] {
        setRange(pass + 1, range.getStart(bin), range.getStart(bin + 1));
      });
      e.when(isWithin & fits, [&] {
        set(kBin, bin);
        set(kSize, size);
        set(kRank, rank);
      });
    });
  });
}

void TopK::searchBucket() const {
  Type index = e.getIndexType(), i32 = e.getI32Type();
  e.forEachWarp(e.dim(buckets, 1), [&](Expr slot) {
    Expr size = get(kSize).to(index);
    e.when(slot < size, [&] {
      Expr bin = get(kBin).to(index), key = e.load(buckets, {bin, slot});
      Expr rank = e.sumInLanes(i32, 0, size, [&](Expr n) {
        return (e.load(buckets, {bin, n}) >= key).to(i32);
      });
      e.when(eq(rank, get(kRank).to(i32)), [&] { set(kCut, key); });
    });
  });
}

} // namespace mlir::flashmsa::cluster
