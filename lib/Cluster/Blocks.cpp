//===- Blocks.cpp - The compaction of entries with several elements -------===//
//
// One pass measures the blocks, and writes the residual and dense messages as
// it goes. The sweep lists the kept blocks, and a last step moves those of
// sparse messages. Under top-k the first pass cannot choose, so the residual
// starts as a copy, and the last step clears what it moves.
//
//===----------------------------------------------------------------------===//

#include "Compaction.h"

#include <algorithm>
#include <numeric>

namespace mlir::flashmsa::cluster {

int64_t Compaction::getRunLength() const {
  return std::gcd(entries.block, magnitudes.getData().getRunLength());
}

/// A warp takes one long block, or a short one for each lane.
int64_t Compaction::getBlocksInWarp() const {
  return entries.block / getRunLength() >= kLanes / 2 ? 1 : kLanes;
}

/// In a warp, for the blocks from `first` up to `end`. They are copied as they
/// are read, and the wrong copies are cleared while they are still in the
/// cache.
void Compaction::measureSome(Expr first, Expr end, Expr isDense,
                             bool isWide) const {
  Type i32 = e.getI32Type();
  int64_t length = isWide ? getRunLength() : 1, runs = entries.block / length;
  int64_t blocks = getBlocksInWarp(), total = blocks * runs;
  int64_t atOnce = std::clamp<int64_t>(total / kLanes, 1, 4);
  int64_t points = llvm::divideCeilSigned(total, atOnce);

  // In place of a branch, a run past the end repeats the last.
  Expr start = first * entries.block;
  Expr last = isWide ? e.index(total - 1)
                     : min(end * entries.block, entries.length) - start - 1;
  auto getRun = [&](Expr n) {
    return Run::wide(start + min(n, last) * length, length);
  };
  auto measure = [&](Expr most, ArrayRef<Expr> all) {
    for (Expr value : all)
      most = max(most, magnitudes.measure(value));
    return most;
  };

  auto copy = [&](Expr point) -> Exprs {
    SmallVector<std::pair<Run, Exprs>, 4> loaded;
    for (int64_t n : llvm::seq(atOnce)) {
      Run run = getRun(point + n * points);
      loaded.emplace_back(run, run.load(magnitudes.getData()));
    }
    Expr most = e.i32(0);
    for (auto &[run, all] : loaded) {
      if (residual)
        run.store(all, residual);
      e.when(isDense, [&] { run.store(all, values); });
      most = measure(most, all);
    }
    return {most};
  };
  auto judge = [&](Expr entry, Expr magnitude) {
    magnitudes.getSource().store(magnitude, entry);
    return choosesLate() ? e.i32(0)
                         : choice.getTest()(entry, magnitude).to(i32);
  };
  auto judgeInLane = [&](Expr lane) -> Exprs {
    Expr block = min(lane, end - first - 1);
    auto step = [&](Expr n, ArrayRef<Expr> most) -> Exprs {
      return {measure(most[0],
                      getRun(block * runs + n).load(magnitudes.getData()))};
    };
    Expr most = e.forLoop(0, e.index(runs), 1, e.i32(0), step)[0];
    return {judge(first + block, most) << lane.to(i32)};
  };

  // It has a bit for each block.
  Expr keeps;
  if (blocks == 1) {
    keeps = judge(first, e.parallelReduce(points, {{e.i32(0), max}}, copy)[0]);
  } else {
    e.parallel(e.index(points), [&](ArrayRef<Expr> point) { copy(point[0]); });
    keeps = e.parallelReduce(kLanes, {{e.i32(0), operator|}}, judgeInLane)[0];
  }
  if (choosesLate())
    return;

  e.when(ne(keeps, 0) | isDense, [&] {
    e.parallel(e.index(points), [&](ArrayRef<Expr> point) {
      for (int64_t n : llvm::seq(atOnce)) {
        Expr number = min(point[0] + n * points, last);
        Expr isKept = ne(ushr(keeps, udiv(number.to(i32), runs)) & 1, 0);
        if (residual)
          e.when(isKept, [&] { getRun(number).clear(residual); });
        e.when(isDense & ~isKept, [&] { getRun(number).clear(values); });
      }
    });
  });
}

void Compaction::measureBlocks() const {
  int64_t blocks = getBlocksInWarp();
  Expr warpsInChunk = ceilDiv(entries.perChunk, blocks);
  e.forEachWarp(entries.chunks * warpsInChunk, [&](Expr warp) {
    Expr chunk = udiv(warp, warpsInChunk);
    Expr first = entries.getBegin(chunk) + urem(warp, warpsInChunk) * blocks;
    Expr end = min(first + blocks, entries.getEnd(chunk));
    Expr isDense = choosesLate() ? e.i1(false) : isPackedDense(chunk);
    Expr isWide = allowsWide & eq(end, first + blocks) &
                  (end * entries.block <= entries.length);
    e.when(isWide, [&] { measureSome(first, end, isDense, /*isWide=*/true); });
    e.when(~isWide & (first < end),
           [&] { measureSome(first, end, isDense, /*isWide=*/false); });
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
