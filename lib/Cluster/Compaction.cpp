//===- Compaction.cpp - Packing the kept entries --------------------------===//
//
// One *sweep* reads single elements, writes the residual and packs them. A warp
// reserves its places in a sparse message with an atomic, so it waits for no
// other. The sweep must know which messages are dense, though their counts are
// its result. So a sample guesses that, and a wrong guess costs a second sweep.
//
// For blocks the sweep reads their magnitudes, and only lists the kept ones.
//
//===----------------------------------------------------------------------===//

#include "Compaction.h"

#include "flashmsa/Analysis/TilePlan.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::cluster {

Compaction::Compaction(ClusterEmitter &e, const Entries &entries,
                       const Selection &selection, const Mailboxes &boxes,
                       Value rest)
    : e(e), entries(entries), boxes(boxes),
      residual(rest ? Flat(e, rest) : Flat()), values(e, boxes.values),
      magnitudes(e, entries.data, entries.block),
      choice(e, magnitudes, selection),
      allowsWide(magnitudes.getData().allowsWide()),
      segments(Segment::count(magnitudes.getSource(), entries.perChunk)) {
  if (residual)
    allowsWide = allowsWide & residual.allowsWide();
  marks = e.allocate({entries.chunks, segments}, {kLanes},
                     Segment::getWordType(e, magnitudes.getSource()));
  for (Value *buffer : {&kept, &large, &forms})
    *buffer = e.allocate(entries.chunks, {}, e.getI32Type());
}

void Compaction::start(Expr terms) {
  if (terms)
    safeLimit = magnitudes.getSafeLimit(terms);
  pack([&](Expr chunk) {
    return choosesLate() ? e.i1(false) : guessDense(chunk);
  });
}

void Compaction::finish(const Contacts &contacts) const {
  if (choosesLate())
    return moveBlocks(contacts, Contacts::kOurCount,
                      /*skipsDense=*/e.i1(false));
  auto check = [&](Expr chunk, ArrayRef<Expr> isWrong) -> Exprs {
    Expr count = contacts.getOnHost(chunk, Contacts::kOurCount);
    Expr guess = contacts.getOnHost(chunk, Contacts::kIsPackedDense) > 0;
    return {isWrong[0] | ne(boxes.isDense(count), guess)};
  };
  Expr isWrong = e.forLoop(0, entries.chunks, 1, e.i1(false), check)[0];
  e.when(isWrong, [&] {
    reset([&](Expr chunk) {
      return boxes.isDense(contacts.get(chunk, Contacts::kOurCount));
    });
    sweep();
  });
  if (entries.block > 1)
    moveBlocks(contacts, Contacts::kOurCount, /*skipsDense=*/~isWrong);
}

void Compaction::fill(const Contacts &contacts) {
  Expr chunk = e.index(0);
  Expr bound = contacts.getOnHost(chunk, Contacts::kOurBound);
  Expr isDense = boxes.isDense(bound);
  e.parallel(select(isDense, 0, bound), [&](ArrayRef<Expr> n) {
    e.store(e.i32(Mailboxes::kPadding), boxes.indices, {chunk, n[0]});
  });
  pack([&](Expr) { return isDense; });
  if (entries.block > 1)
    moveBlocks(contacts, Contacts::kOurBound,
               /*skipsDense=*/e.i1(!choosesLate()));
}

void Compaction::pack(Form isDense) {
  if (choosesLate())
    measureBlocks();
  if (choice.isRelative())
    choice.compare();
  reset(isDense);
  if (entries.block > 1 && !choosesLate())
    measureBlocks();
  sweep();
}

Expr Compaction::countKept(Expr chunk) const {
  return e.loadIndex(kept, chunk);
}

Expr Compaction::countLarge(Expr chunk) const {
  return e.loadIndex(large, chunk);
}

Expr Compaction::isPackedDense(Expr chunk) const {
  return e.load(forms, chunk) > 0;
}

Expr Compaction::isKept(Expr chunk, Expr entry) const {
  Expr begin = entries.getBegin(chunk);
  Exprs at = Segment::find(magnitudes.getSource(), begin, begin + entry);
  Expr word = e.load(marks, {chunk, at[0], at[1]});
  return ne(ushr(word, at[2].to(word.getType())) & 1, 0);
}

//===----------------------------------------------------------------------===//
// The sweep
//===----------------------------------------------------------------------===//

void Compaction::reset(Form isDense) const {
  e.forEachWarp(entries.chunks, [&](Expr chunk) {
    e.store(isDense(chunk), forms, chunk);
    e.store(e.i32(0), kept, chunk);
    e.store(e.i32(0), large, chunk);
    // A dense message has zeros for the elements that are missing.
    Expr first = max(boxes.locate(chunk, e.index(0)), entries.length);
    Expr end = boxes.locate(chunk, entries.perChunk);
    e.parallel(max(end - first, 0), [&](ArrayRef<Expr> n) {
      e.store(e.constant(boxes.element, 0), boxes.values, first + n[0]);
    });
  });
}

/// Multiples of the golden ratio lie evenly, and in step with no tensor's rows.
/// A block is judged by its first element.
Expr Compaction::guessDense(Expr chunk) const {
  constexpr int64_t kSamples = 512, kGolden = 0x9e3779b9;
  Expr begin = entries.getBegin(chunk), size = entries.getEnd(chunk) - begin;
  auto estimate = [&]() -> Exprs {
    Choice::Test keeps = choice.getTest();
    Exprs found =
        e.parallelReduce(kSamples, {{e.i32(0), operator+}}, [&](Expr n) {
      Expr entry = begin + ushr((n * kGolden & UINT32_MAX) * size, 32);
      Expr value = magnitudes.getData().load(entry * entries.block);
      return Exprs{keeps(entry, value).to(e.getI32Type())};
        });
    return {udiv(found[0].to(e.getIndexType()) * size, kSamples)};
  };
  return boxes.isDense(
      e.ifElse(size > 0, estimate, [&] { return Exprs{size}; })[0]);
}

/// Returns the word of the kept entries, and that of the large ones if wanted.
Exprs Compaction::markLane(const Segment &segment, Expr lane,
                           Expr isDense) const {
  Choice::Test keeps = choice.getTest();
  size_t words = safeLimit ? 2 : 1;
  auto visit = [&](const Run &run, ArrayRef<Expr> all) {
    SmallVector<Exprs> flags(words);
    for (auto [entry, value] : llvm::zip(run.getPositions(), all)) {
      flags[0].push_back(keeps(entry, value));
      if (safeLimit)
        flags[1].push_back(magnitudes.measure(value) > safeLimit);
    }
    if (entries.block > 1)
      return flags;

    Exprs left, taken;
    for (auto [isKept, value] : llvm::zip(flags[0], all))
      left.push_back(select(isKept, 0, value));
    if (residual)
      run.store(left, residual);
    e.when(isDense, [&] {
      for (auto [value, rest] : llvm::zip(all, left))
        taken.push_back(value ^ rest);
      run.store(taken, values);
    });
    return flags;
  };
  return segment.scan(lane, entries.block > 1 ? e.i1(true) : allowsWide, words,
                      visit);
}

/// Bit l of `planes[n]` is bit n of the count of lane l's entries. In each
/// round, the lanes that have one left take the next places, so their stores
/// coalesce, and all those counts go down by one.
void Compaction::listLane(const Segment &segment, Expr chunk, Expr lane,
                          Expr word, Expr start, ArrayRef<Expr> planes) const {
  Expr lowerLanes = (1 << lane.to(e.getI32Type())) - 1;
  Exprs state = {start};
  llvm::append_range(state, planes);
  forEachBit(word, state, [&](Expr bit, ArrayRef<Expr> state) {
    Expr active = e.i32(0);
    for (Expr plane : state.drop_front())
      active = active | plane;

    Expr entry = segment.locate(lane, bit);
    Expr count = state[0] + countBits(active & lowerLanes);
    e.when(count < boxes.leastDense.to(count.getType()), [&] {
      Expr place = count.toUnsigned(e.getIndexType());
      if (entries.block == 1)
        values.store(magnitudes.getData().load(entry),
                     boxes.locate(chunk, place));
      e.store(entry - entries.getBegin(chunk), boxes.indices, {chunk, place});
    });

    Exprs next = {state[0] + countBits(active)};
    Expr borrow = active;
    for (Expr plane : state.drop_front()) {
      next.push_back(plane ^ borrow);
      borrow = borrow & ~plane;
    }
    return next;
  });
}

void Compaction::sweep() const {
  Type i32 = e.getI32Type();
  unsigned countWidth =
      llvm::bit_width(getElementTypeOrSelf(marks).getIntOrFloatBitWidth());
  Emitter::Combiner sum = {e.i32(0), operator+ };
  SmallVector<Emitter::Combiner> combiners(countWidth, {e.i32(0), operator|});
  if (safeLimit)
    combiners.push_back(sum);

  e.forEachWarp(entries.chunks * segments, [&](Expr warp) {
    // Neighbours take different chunks, whose atomics do not meet.
    Expr chunk = urem(warp, entries.chunks),
         number = udiv(warp, entries.chunks);
    Segment segment(magnitudes.getSource(), entries.getBegin(chunk),
                    entries.getEnd(chunk), number);
    Expr isDense = isPackedDense(chunk);
    Exprs planes = e.parallelReduce(kLanes, combiners, [&](Expr lane) {
      Exprs words = markLane(segment, lane, isDense), found;
      e.store(words[0], marks, {chunk, number, lane});
      for (unsigned n : llvm::seq(countWidth))
        found.push_back((countBits(words[0]) >> n & 1) << lane.to(i32));
      if (safeLimit)
        found.push_back(countBits(words[0] & words[1]));
      return found;
    });
    if (safeLimit) {
      Expr found = planes.pop_back_val();
      e.when(found > 0, [&] { e.addAtomically(found, large, chunk); });
    }

    Expr total = e.i32(0);
    for (auto [n, plane] : llvm::enumerate(planes))
      total = total + (countBits(plane) << n);
    e.when(isDense, [&] { e.addAtomically(total, kept, chunk); });
    e.when(~isDense & (total > 0), [&] {
      Expr start = e.parallelReduce(kLanes, sum, [&](Expr lane) {
        return e.ifElse(
            eq(lane, 0),
            [&] { return Exprs{e.addAtomically(total, kept, chunk)}; },
            [&] { return Exprs{e.i32(0)}; });
      })[0];
      e.parallel(e.index(kLanes), [&](ArrayRef<Expr> lane) {
        listLane(segment, chunk, lane[0],
                 e.load(marks, {chunk, number, lane[0]}), start, planes);
      });
    });
  });
}

} // namespace mlir::flashmsa::cluster
