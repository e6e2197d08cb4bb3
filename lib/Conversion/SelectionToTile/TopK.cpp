//===- TopK.cpp - The greatest entries of each row ------------------------===//
//
// Nothing is sorted. A warp takes each row, and searches for the k-th score by
// counting the entries at or above a pivot. So the cost does not grow with k.
//
//===----------------------------------------------------------------------===//

#include "TopK.h"

#include "../FlashMSAToTile/Buffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flashmsa::selection {

/// A row is swept in this many strands, and listed as many entries at a time.
constexpr int64_t kStrands = 32;

/// An i32 that is ordered as the float is. Both zeros give 0.
static Expr toOrdinal(Expr x) {
  Emitter &e = x.getEmitter();
  Expr bits = e.make<arith::BitcastOp>(e.getI32Type(), x);
  return select(bits < 0, INT32_MIN - bits, bits);
}

static Expr fromOrdinal(Expr n) {
  Emitter &e = n.getEmitter();
  return e.make<arith::BitcastOp>(e.getF32Type(),
                                  select(n < 0, INT32_MIN - n, n));
}

/// The float halfway from `a` to a greater `b`, or failing that `a`.
static Expr halfway(Expr a, Expr b) {
  Expr middle = a * 0.5 + b * 0.5;
  return select((middle > a) & (middle < b), middle, a);
}

namespace {

/// The k-th score is from `low` to `high`, which are scores of the row, and
/// `below` and `above` are their neighbours outside that range.
struct Bracket {
  Expr below, low, high, above;
  /// How many scores are at least `low`, and how many exceed `high`.
  Expr fromLow, overHigh;
  Expr sweeps;

  static Bracket from(ArrayRef<Expr> x) {
    return {x[0], x[1], x[2], x[3], x[4], x[5], x[6]};
  }
  Exprs toList() const {
    return {below, low, high, above, fromLow, overHigh, sweeps};
  }
};

/// The results of `flashmsa.cutoff`.
struct Cutoff {
  Expr upper, lower, last;
};

class Row {
public:
  Row(Emitter &e, Value scores, ArrayRef<Expr> at, Expr width)
      : e(e), scores(scores), at(at), begin(e.index(0)), end(width) {}

  /// Of the scores that are at least `floor`, finds the greatest `k`.
  Cutoff cut(Expr k, Expr floor);
  /// Calls `put` on each place below `places`, and its index or −1.
  void list(Cutoff cutoff, Expr places, function_ref<void(Expr, Expr)> put);

private:
  /// What a sweep finds: a sum or an extreme of `term`, over the entries.
  struct Tally {
    Emitter::Combiner combiner;
    std::function<Expr(Expr score, Expr index)> term;
  };
  Exprs sweep(ArrayRef<Tally> tallies);
  /// How many scores are at least `pivot`, the least of them, and the greatest
  /// of the others.
  SmallVector<Tally> split(Expr pivot);
  Bracket open(Expr floor);
  Bracket narrow(Bracket b, Expr k);
  Expr findNthEqual(Expr value, Expr nth);
  Expr read(Expr n) { return loadElement(scores, {at[0], at[1], at[2], n}); }

  Emitter &e;
  Value scores;
  Exprs at;
  /// No candidate lies outside these.
  Expr begin, end;
};

} // namespace

/// Floats cross between strands as their ordinals.
Exprs Row::sweep(ArrayRef<Tally> tallies) {
  auto isFloat = [](Expr x) { return x.getType().isF32(); };
  auto toInteger = [&](Expr x) { return isFloat(x) ? toOrdinal(x) : x; };
  Exprs identities;
  SmallVector<Emitter::Combiner> combiners;
  for (const Tally &tally : tallies) {
    identities.push_back(tally.combiner.identity);
    combiners.push_back({toInteger(identities.back()), tally.combiner.combine});
  }
  auto step = [&](Expr n, ArrayRef<Expr> sofar) {
    Expr score = read(n), index = n.to(e.getI32Type());
    Exprs next;
    for (auto [tally, value] : llvm::zip(tallies, sofar))
      next.push_back(tally.combiner.combine(value, tally.term(score, index)));
    return next;
  };
  Exprs results = e.parallelReduce(kStrands, combiners, [&](Expr strand) {
    return llvm::map_to_vector<4>(
        e.forLoop(begin + strand, end, kStrands, identities, step), toInteger);
  });
  for (auto [result, identity] : llvm::zip(results, identities))
    if (isFloat(identity))
      result = fromOrdinal(result);
  return results;
}

SmallVector<Row::Tally> Row::split(Expr pivot) {
  Type i32 = e.getI32Type();
  return {{{e.i32(0), operator+ },
            [=](Expr x, Expr) { return (x >= pivot).to(i32); }},
           {{e.f32(kInfinity), min},
            [=](Expr x, Expr) { return select(x >= pivot, x, kInfinity); }},
           {{e.f32(-kInfinity), max},
            [=](Expr x, Expr) { return select(x >= pivot, -kInfinity, x); }}};
}

/// Brackets all the candidates, and leaves what lies around them out of later
/// sweeps. That is half of a causal row.
Bracket Row::open(Expr floor) {
  SmallVector<Tally> tallies = split(floor);
  tallies.push_back({{e.f32(-kInfinity), max}, [](Expr x, Expr) { return x; }});
  tallies.push_back({{e.i32(INT32_MAX), min}, [=](Expr x, Expr n) {
                       return select(x >= floor, n, INT32_MAX);
                     }});
  tallies.push_back({{e.i32(-1), max}, [=](Expr x, Expr n) {
                       return select(x >= floor, n, -1);
                     }});
  Exprs x = sweep(tallies);
  end = x[5].to(e.getIndexType()) + 1;
  begin = min(x[4].to(e.getIndexType()), end) & -kStrands;
  return {.below = x[2],
          .low = x[1],
          .high = x[3],
          .above = e.f32(kInfinity),
          .fromLow = x[0],
          .overHigh = e.i32(0),
          .sweeps = e.i32(0)};
}

/// In the tail of a row, the logarithm of a score's rank is nearly linear in
/// the score. Where that guess is slow, every other pivot halves the ordinals.
Bracket Row::narrow(Bracket b, Expr k) {
  constexpr int64_t kTrustedGuesses = 8;
  auto logOf = [&](Expr rank, double offset) {
    return e.make<math::Log2Op>(rank.to(e.getF32Type()) + offset);
  };
  Expr most = logOf(b.fromLow, 0);
  Expr share = (most - logOf(k, 0.5)) / (most - logOf(b.overHigh, 1));
  Expr low = toOrdinal(b.low), high = toOrdinal(b.high);
  Expr halves = (b.sweeps >= kTrustedGuesses) & eq(b.sweeps & 1, 0);
  Expr guess = select(halves, low + ushr(high - low, 1),
                      toOrdinal(b.low + share * (b.high - b.low)));

  Exprs x = sweep(split(fromOrdinal(clamp(guess, low + 1, high))));
  Expr count = x[0], least = x[1], greatest = x[2], rises = count >= k;
  return {.below = select(rises, greatest, b.below),
          .low = select(rises, least, b.low),
          .high = select(rises, b.high, greatest),
          .above = select(rises, b.above, least),
          .fromLow = select(rises, count, b.fromLow),
          .overHigh = select(rises, b.overHigh, count),
          .sweeps = b.sweeps + 1};
}

/// The index of the `nth` score that equals `value`, counted from 1.
Expr Row::findNthEqual(Expr value, Expr nth) {
  Type i32 = e.getI32Type();
  auto halve = [&](ArrayRef<Expr> x) -> Exprs {
    Expr middle = x[0] + ushr(x[1] - x[0], 1);
    Tally equal{{e.i32(0), operator+ }, [&](Expr score, Expr n) {
                   return (eq(score, value) & (n <= middle)).to(i32);
                 }};
    Expr suffices = sweep(equal)[0] >= nth;
    return {select(suffices, x[0], middle + 1), select(suffices, middle, x[1])};
  };
  return e.whileLoop(
      {begin.to(i32), end.to(i32) - 1},
      [](ArrayRef<Expr> x) { return x[0] < x[1]; }, halve)[0];
}

Cutoff Row::cut(Expr k, Expr floor) {
  auto hasTooMany = [&](Bracket b) { return (b.fromLow > k) & (k > 0); };
  Bracket b = Bracket::from(e.whileLoop(
      open(floor).toList(),
      [&](ArrayRef<Expr> x) {
        Bracket b = Bracket::from(x);
        return hasTooMany(b) & (b.low < b.high);
      },
      [&](ArrayRef<Expr> x) { return narrow(Bracket::from(x), k).toList(); }));

  Expr lower =
      select((b.fromLow > 0) & (k > 0), halfway(b.below, b.low), kInfinity);
  auto breakTie = [&]() -> Exprs {
    return {select(b.overHigh > 0, halfway(b.high, b.above), kInfinity),
            findNthEqual(b.low, k - b.overHigh)};
  };
  Exprs x = e.ifElse(hasTooMany(b), breakTie,
                     [&] { return Exprs{lower, e.i32(-1)}; });
  return {x[0], lower, x[1]};
}

void Row::list(Cutoff cutoff, Expr places, function_ref<void(Expr, Expr)> put) {
  Type i32 = e.getI32Type();
  auto count = [&](Expr bits) {
    return countBits(bits).toUnsigned(e.getIndexType());
  };
  auto listGroup = [&](Expr first, ArrayRef<Expr> listed) -> Exprs {
    auto getBit = [&](Expr strand) -> Exprs {
      Expr n = first + strand, score = read(min(n, end - 1));
      Expr isKept = (score > cutoff.upper) |
                    ((score > cutoff.lower) & (n.to(i32) <= cutoff.last));
      return {(isKept & (n < end)).to(i32) << strand.to(i32)};
    };
    Expr kept = e.parallelReduce(kStrands, {{e.i32(0), operator| }}, getBit)[0];
    e.parallel(e.index(kStrands), [&](ArrayRef<Expr> strand) {
      Expr bit = 1 << strand[0].to(i32);
      e.when(ne(kept & bit, 0), [&] {
        put(listed[0] + count(kept & (bit - 1)), first + strand[0]);
      });
    });
    return {listed[0] + count(kept)};
  };
  Expr listed = e.forLoop(begin, end, kStrands, e.index(0), listGroup)[0];
  e.parallel(places - listed,
             [&](ArrayRef<Expr> n) { put(listed + n[0], e.index(-1)); });
}

Ranking::Ranking(Emitter &e, Operation *op, ArrayRef<Expr> sizes)
    : e(e), floor(e.f32(std::numeric_limits<float>::lowest())),
      width(sizes.back()) {
  auto takeOperands = [&](auto ranking) {
    count = e(ranking.getCount());
    if (Value threshold = ranking.getThreshold())
      floor = max(floor, e(threshold));
    if (ranking.getLimits())
      limits = toBuffer(e, ranking.getLimits());
  };
  TypeSwitch<Operation *>(op).Case<TopKOp, CutoffOp>(takeOperands);

  check(op, (count >= 0) & (count <= kMaxExtent),
        "count is not from 0 to " + Twine(kMaxExtent));
  check(op, width <= kMaxExtent,
        "a row has over " + Twine(kMaxExtent) + " scores");
  Exprs shape(sizes.drop_back());
  for (int64_t axis : llvm::seq(limits ? std::ssize(shape) : 0))
    check(op, eq(e.dim(limits, axis), shape[axis]),
          "limits needs an entry for each row of scores");
  if (isa<TopKOp>(op))
    shape.push_back(count);
  for (Value result : op->getResults())
    results.push_back(replaceWithBuffer(e, result, shape));
}

void Ranking::emit(Value scores, Chunk chunk) const {
  Exprs extents = {e.dim(scores, kBatch), e.dim(scores, kHeads), chunk.rows};
  auto rank = [&](ArrayRef<Expr> at) {
    Exprs place = {at[kBatch], at[kHeads], chunk.first + at[kLength]};
    Expr k = count;
    if (limits)
      k = clamp(
          e.make<memref::LoadOp>(limits, toValues(place)).to(e.getIndexType()),
          0, count);
    Row row(e, scores, at, width);
    Cutoff cutoff = row.cut(k.to(e.getI32Type()), floor);
    if (results.size() == 1)
      return row.list(cutoff, count, [&](Expr nth, Expr index) {
        storeElement(index, results[0], {place[0], place[1], place[2], nth});
      });
    for (auto [value, buffer] :
         llvm::zip(Exprs{cutoff.upper, cutoff.lower, cutoff.last}, results))
      storeElement(value, buffer, place);
  };
  e.lastingParallel(extents, rank);
}

} // namespace mlir::flashmsa::selection
