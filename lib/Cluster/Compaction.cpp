//===- Compaction.cpp - Packing the kept entries --------------------------===//
//
// One *sweep* reads single elements, writes the residual and packs them. A warp
// reserves its places in a sparse message with an atomic, so it waits for no
// other. The sweep must know which messages are dense, though their counts are
// its result. So a sample guesses that, and a wrong guess costs a second sweep.
//
// Blocks are first copied to the residual as they are measured. The sweep lists
// the kept ones, and a last step moves them.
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
      magnitudes(e, entries.data, entries.block, residual),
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
  reset([&](Expr chunk) {
    return entries.block == 1 ? guessDense(chunk) : e.i1(false);
  });
  sweep();
}

void Compaction::finish(const Contacts &contacts) const {
  if (entries.block > 1)
    return packBlocks(contacts, Contacts::kOurCount);
  auto check = [&](Expr chunk, ArrayRef<Expr> isWrong) -> Exprs {
    Expr count = contacts.getOnHost(chunk, Contacts::kOurCount);
    Expr guess = contacts.getOnHost(chunk, Contacts::kIsPackedDense) > 0;
    return {isWrong[0] | ne(boxes.isDense(count), guess)};
  };
  e.when(e.forLoop(0, entries.chunks, 1, e.i1(false), check)[0], [&] {
    reset([&](Expr chunk) {
      return boxes.isDense(contacts.get(chunk, Contacts::kOurCount));
    });
    sweep();
  });
}

void Compaction::fill(const Contacts &contacts) const {
  Expr chunk = e.index(0);
  Expr bound = contacts.getOnHost(chunk, Contacts::kOurBound);
  Expr isDense = boxes.isDense(bound);
  e.parallel(select(isDense, 0, bound), [&](ArrayRef<Expr> n) {
    e.store(e.i32(Mailboxes::kPadding), boxes.indices, {chunk, n[0]});
  });
  reset([&](Expr) { return isDense; });
  sweep();
  if (entries.block > 1)
    packBlocks(contacts, Contacts::kOurBound);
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

void Compaction::reset(function_ref<Expr(Expr)> isDense) const {
  e.forEachWarp(entries.chunks, [&](Expr chunk) {
    e.store(isDense(chunk), forms, chunk);
    e.store(e.i32(0), kept, chunk);
    e.store(e.i32(0), large, chunk);
    if (entries.block > 1)
      return;
    // A dense message has zeros for the entries that are missing.
    e.forLoop(entries.getEnd(chunk) - entries.getBegin(chunk), entries.perChunk,
              1, {}, [&](Expr n, ArrayRef<Expr>) {
                e.store(e.constant(boxes.element, 0), boxes.values,
                        boxes.locate(chunk, n));
                return Exprs{};
              });
  });
}

/// Multiples of the golden ratio lie evenly, and in step with no tensor's rows.
Expr Compaction::guessDense(Expr chunk) const {
  constexpr int64_t kSamples = 512, kGolden = 0x9e3779b9;
  Expr begin = entries.getBegin(chunk), size = entries.getEnd(chunk) - begin;
  auto estimate = [&]() -> Exprs {
    Choice::Test keeps = choice.getTest();
    Exprs found =
        e.parallelReduce(kSamples, {{e.i32(0), operator+}}, [&](Expr n) {
      Expr entry = begin + ushr((n * kGolden & UINT32_MAX) * size, 32);
      Expr value = magnitudes.getSource().load(entry);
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
    Expr place = (state[0] + countBits(active & lowerLanes))
                     .toUnsigned(e.getIndexType());
    e.when(place < boxes.leastDense, [&] {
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

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

/// Fills the runs that lie `offsets` elements into a message. All loads are
/// under way together.
void Compaction::moveRuns(Expr chunk, ArrayRef<Expr> offsets,
                          Expr isDense) const {
  const Flat &data = magnitudes.getData();
  int64_t length = getRunLength(data, entries.block);
  // A run that is not taken is read from the start of the data, and dropped.
  Exprs sources, isTaken;
  Expr isWide = allowsWide;
  for (Expr offset : offsets) {
    Expr place = udiv(offset, entries.block);
    Exprs entry = e.ifElse(
        isDense, [&] { return Exprs{place, isKept(chunk, place)}; },
        [&] {
          Expr listed = e.loadIndex(boxes.indices, {chunk, place});
          return Exprs{listed, ne(listed, Mailboxes::kPadding)};
        });
    Expr first = boxes.locate(chunk, entry[0]) + urem(offset, entries.block);
    isTaken.push_back(entry[1]);
    sources.push_back(select(entry[1], first, 0));
    isWide = isWide & (sources.back() + length <= entries.length);
  }

  auto move = [&](bool wide) {
    SmallVector<std::pair<Run, Exprs>, 4> runs;
    for (Expr first : sources) {
      Run run = wide ? Run::wide(first, length)
                     : Run::narrow(first, length, e.index(0), entries.length);
      runs.emplace_back(run, run.load(data));
    }
    for (auto [offset, taken, loaded] : llvm::zip(offsets, isTaken, runs)) {
      auto &[run, all] = loaded;
      for (auto [n, value] : llvm::enumerate(all))
        value = select(taken & run.exists(n), value, 0);
      Run::wide(boxes.locate(chunk, e.index(0)) + offset, length)
          .store(all, values);
      if (residual)
        e.when(taken, [&] {
          run.store(Exprs(length, e.constant(all[0].getType(), 0)), residual);
        });
    }
    return Exprs{};
  };
  e.ifElse(isWide, [&] { return move(true); }, [&] { return move(false); });
}

/// A point takes several runs. Past the end it repeats the last.
void Compaction::packBlocks(const Contacts &contacts,
                            Contacts::Field field) const {
  constexpr int64_t kAtOnce = 2;
  int64_t length = getRunLength(magnitudes.getData(), entries.block);
  auto countRuns = [&](Expr count) {
    return boxes.getLength(count) * (entries.block / length);
  };
  Expr points = ceilDiv(countRuns(contacts.reduceOnHost(field, max)), kAtOnce);
  e.parallel({entries.chunks, points}, [&](ArrayRef<Expr> at) {
    Expr count = contacts.get(at[0], field), runs = countRuns(count);
    e.when(at[1] < runs, [&] {
      Exprs offsets;
      for (int64_t n : llvm::seq(kAtOnce))
        offsets.push_back(min(at[1] + n * points, runs - 1) * length);
      moveRuns(at[0], offsets, boxes.isDense(count));
    });
  });
}

} // namespace mlir::flashmsa::cluster
