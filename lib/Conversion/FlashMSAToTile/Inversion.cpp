//===- Inversion.cpp - Each block of keys gathers its queries -------------===//

#include "Inversion.h"

#include "Buffers.h"

#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;

constexpr int64_t kTilesInWord = 32;

std::optional<tile::Shape>
Inversion::chooseShape(const Problem &p, ChooseShape choose,
                       const tile::Footprint &footprint) {
  if (p.mask.arrangement != Arrangement::ListedQueries)
    return std::nullopt;
  tile::Shape shape = choose(footprint).shape;
  // The warps that share the held rows share the streamed ones here.
  return shape.rows == shape.columns ? std::optional(shape) : std::nullopt;
}

static Matrix onlyWith(Expr isNeeded, Matrix matrix) {
  matrix.batches = select(isNeeded, matrix.batches, 0);
  return matrix;
}

//===----------------------------------------------------------------------===//
// The plan
//===----------------------------------------------------------------------===//

Inversion::Inversion(const Problem &problem, tile::Shape shape, int64_t width,
                     Type element, int64_t least)
    : p(problem), e(problem.e), shape(shape), dims(p.dims.padded()),
      matrix(onlyWith(p.queries.capacity >= least, {p, Held::Keys})),
      choice(matrix, shape.rows) {
  Type i32 = e.getI32Type();
  Exprs choosers = choice.getExtents();
  Exprs queries = {choosers[0], choosers[1], matrix.columns};
  counts = e.allocate(queries, {}, i32);
  cutoffs = e.allocate(queries, {}, i32);
  partRows = e.allocate(queries, kMaxParts, i32);

  // The parts of a head lie as the entries of its lists do.
  Expr tiles = choosers[2];
  Expr rows = min(tiles, kMaxParts) * matrix.columns + tiles * shape.columns;
  require(rows <= kMaxExtent,
          "the queries are too many to choose blocks of keys");
  lists.emplace(choice, shape.columns, rows);
  choice.forEachRound([&](Bands bands) { plan(bands); }, kTilesInWord);
  allocateParts(rows, width, element);
}

void Inversion::plan(Bands bands) {
  constexpr int64_t kThreadsForList = 1024;
  Type i32 = e.getI32Type();
  Exprs choosers = choice.getExtents();
  Exprs words = {choosers[0], choosers[1], ceilDiv(bands.count, kTilesInWord),
                 matrix.columns};
  Taken taken{bands, e.allocate(words, {}, i32), e.allocate(words, {}, i32)};
  choice.forEach(
      {bands.first, e.index(1)}, matrix.columns,
      [&](Band first, ArrayRef<Expr> query) { take(taken, first, query[0]); });

  auto getBit = [&](Band band) {
    return 1 << urem(band.tile - bands.first, kTilesInWord).to(i32);
  };
  lists->add(bands, [&](Band band, Expr query) {
    Expr word = loadWord(taken.bits, locateWord(bands, band, query));
    Expr isWhole = (band.tile + 1) * shape.rows <= matrix.countRows(band.batch);
    return Verdict{ne(word & getBit(band), 0),
                   isWhole & e.i1(choice.isExact())};
  });

  auto noteRows = [&](Band band, ArrayRef<Expr> thread) {
    Expr first = lists->getStart(band), below = getBit(band) - 1;
    auto note = [&](Expr n) {
      Expr query = lists->read(band, n);
      Exprs word = locateWord(bands, band, query), part = locate(band, query);
      Expr nth = loadWord(taken.before, word) +
                 countBits(loadWord(taken.bits, word) & below);
      part.push_back(nth.to(e.getIndexType()));
      storeWord(first + n, partRows, part);
    };
    e.forRange(thread[0], lists->getLength(band), kThreadsForList, note);
  };
  choice.forEach(bands, e.index(kThreadsForList), noteRows);
}

Exprs Inversion::locate(Band band, Expr query) const {
  Exprs at = choice.getChooser(band);
  at.back() = query;
  return at;
}

Exprs Inversion::locateWord(Bands bands, Band band, Expr query) const {
  Exprs at = locate(band, udiv(band.tile - bands.first, kTilesInWord));
  at.push_back(query);
  return at;
}

/// Takes the tiles that a query chooses from the band `first` on, while it has
/// parts left.
void Inversion::take(const Taken &taken, Band first, Expr query) {
  Type i32 = e.getI32Type();
  Expr tiles = min(first.tile + taken.bands.count, kMaxExtent);
  Expr exists = query < matrix.countColumns(first.batch);
  auto step = [&](Expr base, ArrayRef<Expr> state) -> Exprs {
    auto test = [&](Expr n) -> Exprs {
      Band band{first.batch, first.head, min(base + n, tiles - 1)};
      Expr mayChoose = exists & (base + n < tiles) &
                       choice.askRest(band, udiv(query, Choice::kRun)).some;
      Expr chooses = e.ifElse(
          mayChoose, [&] { return Exprs{choice.ask(band, query).some}; },
          [&] { return Exprs{mayChoose}; })[0];
      return {chooses.to(i32) << n.to(i32)};
    };
    Expr chosen = e.parallelReduce(kTilesInWord, {{e.i32(0), operator| }}, test)[0];
    Expr count = state[0];
    Expr kept = e.whileLoop(
        chosen,
        [&](ArrayRef<Expr> x) { return count + countBits(x[0]) > kMaxParts; },
        [&](ArrayRef<Expr> x) -> Exprs {
          return {x[0] ^ ushr(e.i32(INT32_MIN),
                              e.make<math::CountLeadingZerosOp>(x[0]))};
        })[0];
    Exprs at = locateWord(taken.bands, {first.batch, first.head, base}, query);
    storeWord(kept, taken.bits, at);
    storeWord(count, taken.before, at);
    Expr left =
        base.to(i32) + e.make<math::CountTrailingZerosOp>(chosen ^ kept);
    return {count + countBits(kept), select(eq(chosen, kept), state[1],
                                            min(state[1], left * shape.rows))};
  };
  Exprs own = locate(first, query);
  Exprs start = e.ifElse(
      first.tile > 0,
      [&] { return Exprs{loadWord(counts, own), loadWord(cutoffs, own)}; },
      [&] { return Exprs{e.i32(0), e.i32(INT32_MAX)}; });
  Exprs end = e.forLoop(first.tile, tiles, kTilesInWord, start, step);
  storeWord(end[0], counts, own);
  storeWord(end[1], cutoffs, own);
}

Expr Inversion::leaves(const Pair &pair) const {
  Exprs at = locate({pair.batch, pair.head, e.index(0)},
                    min(pair.query, e.dim(cutoffs, 2) - 1));
  return pair.key >= loadWord(cutoffs, at).to(e.getIndexType());
}

//===----------------------------------------------------------------------===//
// Parts
//===----------------------------------------------------------------------===//

/// The rounds have equally many heads, so the last may overlap those before.
void Inversion::allocateParts(Expr rows, int64_t width, Type element) {
  constexpr int64_t kRoom = int64_t{1} << 30;
  Expr bytes = matrix.batches * rows * (width * getByteWidth(element));
  Expr rounds = max(ceilDiv(p.heads, max(udiv(kRoom, max(bytes, 1)), 1)), 1);
  partExtents = {matrix.batches, ceilDiv(p.heads, rounds), rows};
  parts = e.allocate(partExtents, width, element);
}

Value Inversion::allocateForParts() const {
  return e.allocate(partExtents, {}, e.getF32Type());
}

void Inversion::forEachRound(function_ref<void(Heads)> body) {
  Expr count = partExtents[1];
  e.forLoop(
      0, select(matrix.batches > 0, p.heads, 0), max(count, 1), {},
      [&](Expr fresh, ArrayRef<Expr>) {
        body({clamp(min(fresh, p.heads - count), 0, kMaxExtent), count, fresh});
        return Exprs{};
      });
}

void Inversion::emitKernel(Heads heads, int64_t bytes, Step step) {
  Loops loops(matrix, shape,
              {.lists = lists ? &*lists : nullptr,
               .firstHead = heads.first,
               .headCount = heads.count});
  loops.forEachHeldTile(bytes, [&](Corner corner) {
    Expr k = loops.load(p.key, dims.key), v = loops.load(p.value, dims.value);
    loops.stream({}, [&](Pairs pairs, ArrayRef<Expr>) {
      pairs.isTransposed = true;
      Band band{corner.batch, pairs.head, udiv(corner.row, shape.rows)};
      Expr first = lists->getStart(band);
      step(k, v, pairs, [&](Expr tile) {
        Address at{{corner.batch, pairs.head - heads.first,
                    first + pairs.firstColumn}};
        e.store(tile.to(getElementTypeOrSelf(parts)), parts, at);
        return at;
      });
      return Exprs{};
    });
  });
}

void Inversion::forEachRun(Heads heads, int64_t dim,
                           function_ref<void(const Run &)> body) {
  Exprs extents = {matrix.batches, heads.first + heads.count - heads.fresh,
                   matrix.columns, e.index(llvm::divideCeil(dim, kFeatures))};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr head = heads.fresh + at[1], feature = at[3] * kFeatures;
    Exprs query = locate({at[0], head, e.index(0)}, at[2]);
    Expr count = e.ifElse(
        p.keys.capacity > 0,
        [&] { return Exprs{loadWord(counts, query).to(e.getIndexType())}; },
        [&] { return Exprs{e.index(0)}; })[0];
    body({heads, at[0], head, at[2], feature, count});
  });
}

Exprs Inversion::fold(
    const Run &run, ArrayRef<Expr> state,
    function_ref<Exprs(ArrayRef<Part>, ArrayRef<Expr>)> step) {
  constexpr int64_t kAtOnce = 4;
  auto loadPart = [&](Expr nth) {
    Exprs place = locate({run.batch, run.head, e.index(0)}, run.query);
    place.push_back(min(nth, run.count - 1));
    Part part{nth < run.count,
              {run.batch, run.head - run.heads.first,
               loadWord(partRows, place).to(e.getIndexType())},
              {}};
    Exprs at = part.row;
    at.push_back(run.feature);
    Expr load = loadVector(parts, at, kFeatures);
    for (int64_t n : llvm::seq(kFeatures))
      part.features.push_back(
          e.make<vector::ExtractOp>(load, n).to(e.getF32Type()));
    return part;
  };
  return e.forLoop(0, run.count, kAtOnce, state,
                   [&](Expr first, ArrayRef<Expr> before) {
                     SmallVector<Part, kAtOnce> loaded;
                     for (int64_t nth : llvm::seq(kAtOnce))
                       loaded.push_back(loadPart(first + nth));
                     return step(loaded, before);
                   });
}

void Inversion::addTo(Heads heads, Value sums, int64_t dim) {
  auto add = [](ArrayRef<Part> some, ArrayRef<Expr> before) {
    Exprs totals(before);
    for (const Part &part : some)
      for (auto [total, term] : llvm::zip(totals, part.features))
        total = total + select(part.exists, term, 0);
    return totals;
  };
  forEachRun(heads, dim, [&](const Run &run) {
    Exprs totals;
    for (int64_t n : llvm::seq(kFeatures))
      totals.push_back(loadElement(sums, run.locate(n, dim)));
    totals = fold(run, totals, add);
    for (int64_t n : llvm::seq(kFeatures))
      e.when(run.feature + n < dim,
             [&] { storeElement(totals[n], sums, run.locate(n, dim)); });
  });
}
