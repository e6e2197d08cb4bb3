//===- Lists.cpp - The chosen columns, closed up --------------------------===//

#include "Lists.h"

#include "Buffers.h"

using namespace mlir;
using namespace mlir::flashmsa;

constexpr int64_t kMarkBits = 32, kMarkWords = Choice::kRun / kMarkBits;

Lists::Lists(const Choice &choice, int64_t width, Bands bands)
    : choice(choice), e(choice.matrix.e), width(width), bands(bands),
      room(ceilDiv(choice.matrix.columns, width) * width) {
  allocate(choice.count(bands));
  add(bands, [&](Band band, Expr column) { return choice.ask(band, column); });
}

Lists::Lists(const Choice &choice, int64_t width, Expr room)
    : choice(choice), e(choice.matrix.e), width(width),
      bands{e.index(0), choice.getExtents()[2]},
      room(ceilDiv(room, width) * width) {
  allocate(choice.count({bands.first, e.index(1)}));
  starts = e.allocate(choice.count(bands), {}, e.getI32Type());
}

void Lists::allocate(Expr rooms) {
  Type i32 = e.getI32Type();
  entries = e.allocate(rooms * room, {}, i32);
  doubts = e.allocate(rooms * udiv(room, width), {}, i32);
  // With no columns there are no lists, but a kernel still asks for their cost.
  lengths = e.allocate(max(choice.count(bands), 1), {}, i32);
}

void Lists::add(Bands some, Ask ask) {
  Type i32 = e.getI32Type();
  Expr runs = ceilDiv(choice.matrix.columns, Choice::kRun);
  Exprs extents = {choice.count(some), runs};
  Marks marks{some, e.allocate(extents, kMarkWords + 1, i32),
              e.allocate(extents, {}, i32)};
  choice.forEach(some, runs, [&](Band band, ArrayRef<Expr> run) {
    mark(marks, band, run[0], ask);
  });
  choice.forEach(some, {}, [&](Band band, ArrayRef<Expr>) {
    Expr length = countBefore(marks, band, runs);
    storeWord(length, lengths, choice.getNumber(bands, band));
    if (!starts)
      close(locateRoom(band), length);
  });
  if (starts)
    choice.forEach(some, {}, [&](Band band, ArrayRef<Expr>) { place(band); });
  choice.forEach(some, runs, [&](Band band, ArrayRef<Expr> run) {
    fill(marks, band, run[0]);
  });
}

void Lists::mark(const Marks &marks, Band band, Expr run, Ask ask) {
  Type i32 = e.getI32Type();
  Expr list = choice.getNumber(marks.bands, band), first = run * Choice::kRun;
  Expr end = choice.matrix.countColumns(band.batch);
  Verdict rest = choice.askRest(band, run);
  auto test = [&](Expr lane) {
    Exprs words;
    Expr inDoubt = ~rest.all;
    for (int64_t n : llvm::seq(kMarkWords)) {
      Expr column = first + n * kMarkBits + lane;
      auto [some, all] = ask(band, min(column, end - 1));
      words.push_back((some & (column < end)).to(i32) << lane.to(i32));
      inDoubt = inDoubt | (some & ~all);
    }
    words.push_back(inDoubt.to(i32));
    return words;
  };
  SmallVector<Emitter::Combiner> unions(kMarkWords + 1, {e.i32(0), operator| });
  Exprs words = e.ifElse(
      rest.some, [&] { return e.parallelReduce(kMarkBits, unions, test); },
      [&] { return Exprs(unions.size(), e.i32(0)); });

  Expr count = e.i32(0);
  for (Expr word : ArrayRef(words).drop_back())
    count = count + countBits(word);
  storeWord(count, marks.counts, {list, run});
  e.when(count > 0, [&] {
    for (int64_t n : llvm::seq(kMarkWords + 1))
      storeWord(words[n], marks.words, {list, run, e.index(n)});
  });
}

/// Adds up an i32 `term` for each number below `end`, and gives an index.
static Expr sumBelow(Expr end, function_ref<Expr(Expr)> term) {
  Emitter &e = end.getEmitter();
  auto add = [&](Expr n, ArrayRef<Expr> sum) {
    return Exprs{sum[0] + term(n)};
  };
  auto addShare = [&](Expr lane) {
    return e.forLoop(lane, end, kMarkBits, e.i32(0), add);
  };
  return e.parallelReduce(kMarkBits, {{e.i32(0), operator+ }}, addShare)[0].to(
      e.getIndexType());
}

Expr Lists::countBefore(const Marks &marks, Band band, Expr run) {
  Expr list = choice.getNumber(marks.bands, band);
  return sumBelow(run,
                  [&](Expr n) { return loadWord(marks.counts, {list, n}); });
}

void Lists::place(Band band) {
  auto countTiles = [&](Expr tile) {
    return ceilDiv(getLength({band.batch, band.head, tile}), width)
        .to(e.getI32Type());
  };
  Expr start = sumBelow(band.tile, countTiles) * width;
  storeWord(start, starts, choice.getNumber(bands, band));
  close(locateRoom(band) + start, getLength(band));
}

/// Pads a list, and clears its doubts.
void Lists::close(Expr start, Expr length) {
  Expr tiles = ceilDiv(length, width);
  e.parallel(tiles * width - length, [&](ArrayRef<Expr> n) {
    storeWord(e.i32(-1), entries, start + length + n[0]);
  });
  e.parallel(tiles, [&](ArrayRef<Expr> n) {
    storeWord(e.i32(0), doubts, udiv(start, width) + n[0]);
  });
}

void Lists::fill(const Marks &marks, Band band, Expr run) {
  Type index = e.getIndexType();
  Expr list = choice.getNumber(marks.bands, band);
  e.when(loadWord(marks.counts, {list, run}) > 0, [&] {
    Expr first = locate(band, countBefore(marks, band, run));
    Exprs words;
    for (int64_t n : llvm::seq(kMarkWords + 1))
      words.push_back(loadWord(marks.words, {list, run, e.index(n)}));
    e.parallel(e.index(kMarkBits), [&](ArrayRef<Expr> lane) {
      Expr own = 1 << lane[0].to(e.getI32Type()), next = first;
      for (int64_t n : llvm::seq(kMarkWords)) {
        Expr at = next + countBits(words[n] & (own - 1)).to(index);
        e.when(ne(words[n] & own, 0), [&] {
          storeWord(run * Choice::kRun + n * kMarkBits + lane[0], entries, at);
          e.when(ne(words.back(), 0),
                 [&] { storeWord(e.i32(1), doubts, udiv(at, width)); });
        });
        next = next + countBits(words[n]).to(index);
      }
    });
  });
}

Expr Lists::locateRoom(Band band) const {
  if (!starts)
    return choice.getNumber(bands, band) * room;
  return choice.getNumber({bands.first, e.index(1)},
                          {band.batch, band.head, bands.first}) *
         room;
}

Expr Lists::getStart(Band band) const {
  if (!starts)
    return e.index(0);
  return loadWord(starts, choice.getNumber(bands, band)).to(e.getIndexType());
}

Expr Lists::locate(Band band, Expr column) const {
  return locateRoom(band) + getStart(band) + column;
}

Expr Lists::read(Band band, Expr column) const {
  return loadWord(entries, locate(band, column)).to(e.getIndexType());
}

Expr Lists::getLength(Band band) const {
  Expr last = e.dim(lengths, 0) - 1;
  Expr length = loadWord(lengths, min(choice.getNumber(bands, band), last));
  return clamp(length.to(e.getIndexType()), 0, choice.matrix.columns);
}

Verdict Lists::ask(Band band, Interval range) const {
  Expr length = getLength(band);
  // A tile past the list's end is another's, and may be past all of them.
  Expr tile = udiv(locate(band, e.index(0)), width) + range.low;
  Expr isSure = eq(loadWord(doubts, min(tile, e.dim(doubts, 0) - 1)), 0);
  return {range.low * width < length, eq(range.low, range.high) & isSure &
                                          ((range.low + 1) * width <= length)};
}
