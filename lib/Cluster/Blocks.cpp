//===- Blocks.cpp - The compaction of entries with several elements -------===//
//
// One pass measures the blocks, and writes the residual and dense messages as
// it goes. The sweep lists the kept blocks, and a last step moves those of
// sparse messages. Under top-k the first pass cannot choose, so the residual
// starts as a copy, and the last step clears what it moves.
//
//===----------------------------------------------------------------------===//

#include "Compaction.h"

#include <numeric>

namespace mlir::flashmsa::cluster {

int64_t Compaction::getRunLength() const {
  return std::gcd(entries.block, magnitudes.getData().getRunLength());
}

/// Whether a block has a warp, or only a thread.
bool Compaction::sharesBlocks() const {
  return entries.block / getRunLength() >= kLanes / 2;
}

/// Returns the greatest i32 that `visit` gives for a run.
Expr Compaction::visitBlock(Expr entry,
                            function_ref<Expr(const Run &)> visit) const {
  int64_t length = getRunLength(), runs = entries.block / length;
  auto visitRun = [&](Expr n) {
    Expr first = entry * entries.block + n * length;
    return e.ifElse(
        allowsWide & (first + length <= entries.length),
        [&] { return Exprs{visit(Run::wide(first, length))}; },
        [&] {
          return Exprs{
              visit(Run::narrow(first, length, e.index(0), entries.length))};
        });
  };
  if (sharesBlocks())
    return e.parallelReduce(runs, {{e.i32(0), max}}, visitRun)[0];
  auto step = [&](Expr n, ArrayRef<Expr> most) -> Exprs {
    return {max(most[0], visitRun(n)[0])};
  };
  return e.forLoop(0, e.index(runs), 1, e.i32(0), step)[0];
}

/// A block is copied as it is read, and the wrong copy is cleared while it is
/// still in the cache.
void Compaction::measureBlocks() const {
  e.forEachWarp(entries.count, [&](Expr entry) {
    Expr isDense = choosesLate() ? e.i1(false)
                                 : isPackedDense(udiv(entry, entries.perChunk));
    Expr magnitude = visitBlock(entry, [&](const Run &run) {
      Exprs all = run.load(magnitudes.getData());
      if (residual)
        run.store(all, residual);
      e.when(isDense, [&] { run.store(all, values); });
      Expr most = e.i32(0);
      for (Expr value : all)
        most = max(most, magnitudes.measure(value));
      return most;
    });
    magnitudes.getSource().store(magnitude, entry);
    if (choosesLate())
      return;

    auto clear = [&](const Flat &copy) {
      visitBlock(entry, [&](const Run &run) {
        run.clear(copy);
        return e.i32(0);
      });
    };
    Expr isKept = choice.getTest()(entry, magnitude);
    if (residual)
      e.when(isKept, [&] { clear(residual); });
    e.when(isDense & ~isKept, [&] { clear(values); });
  });
}

/// Fills the runs that lie `offsets` elements into a message. All loads are
/// under way together.
void Compaction::moveRuns(Expr chunk, ArrayRef<Expr> offsets,
                          Expr isDense) const {
  const Flat &data = magnitudes.getData();
  int64_t length = getRunLength();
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
      if (residual && choosesLate())
        e.when(taken, [&] { run.clear(residual); });
    }
    return Exprs{};
  };
  e.ifElse(isWide, [&] { return move(true); }, [&] { return move(false); });
}

/// A point takes several runs. Past the end it repeats the last.
void Compaction::moveBlocks(const Contacts &contacts, Contacts::Field field,
                            Expr skipsDense) const {
  constexpr int64_t kAtOnce = 2;
  int64_t length = getRunLength();
  auto countRuns = [&](Expr count) {
    return select(skipsDense & boxes.isDense(count), 0,
                  boxes.getLength(count) * (entries.block / length));
  };
  auto step = [&](Expr chunk, ArrayRef<Expr> most) -> Exprs {
    return {max(most[0], countRuns(contacts.getOnHost(chunk, field)))};
  };
  Expr points =
      ceilDiv(e.forLoop(0, entries.chunks, 1, e.index(0), step)[0], kAtOnce);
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
