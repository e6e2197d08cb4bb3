//===- BackwardRows.cpp - Loops before and after the backward kernels -----===//

#include "BackwardRows.h"

#include "Buffers.h"
#include "Output.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::flashmsa;

/// Runs `body` for every `length`th query in the tiles of `axis`, and for
/// each point below `inner`.
static void
forEachRun(const Problem &p, const TiledAxis &axis, int64_t length,
           int64_t inner,
           function_ref<void(Expr b, Expr head, Expr first, Expr n)> body) {
  int64_t runs = axis.size / length;
  // Heads are often neighbours in memory, and a run is long enough if they are
  // not.
  Exprs extents = {axis.getLayers(), axis.getEntriesInLayer() * runs, p.heads,
                   p.e.index(inner)};
  p.e.parallel(extents, [&](ArrayRef<Expr> at) {
    TiledAxis::Place place = axis.locate({at[0], udiv(at[1], runs)});
    Expr first = place.tile * axis.size + urem(at[1], runs) * length;
    p.e.when(place.exists, [&] { body(place.batch, at[2], first, at[3]); });
  });
}

Statistics Statistics::map(function_ref<Value(Value)> convert) const {
  return {convert(levels), convert(baselines),
          corrections ? convert(corrections) : Value()};
}

Exprs RowStatistics::locate(Expr b, Expr head, Expr query) const {
  auto [layer, index] = axis.getEntry(b, b.getEmitter().index(0));
  return {layer, head, index * axis.size + query};
}

RowStatistics flashmsa::emitRowStatistics(AttentionBackwardOp op,
                                          const Problem &p, int64_t padding,
                                          bool hasCorrections,
                                          QuerySums *sums) {
  // A warp takes this many queries, so that its loads overlap.
  constexpr int64_t kRowsAtOnce = 8, kLanes = 32;
  Emitter &e = p.e;
  Output output = Output::of(e, op.getOutput());
  Value lse = toBuffer(e, op.getLse());
  Value outputGrad = toBuffer(e, op.getOutputGrad());
  Value lseGrad = op.getLseGrad() ? toBuffer(e, op.getLseGrad()) : Value();

  TiledAxis axis = p.queries.cut(padding);
  Exprs sizes = {axis.getLayers(), p.heads, axis.getEntriesInLayer() * padding};
  auto allocate = [&]() -> Value {
    return e.allocate(sizes, {}, e.getF32Type());
  };
  RowStatistics rows{
      {allocate(), allocate(), hasCorrections ? allocate() : Value()}, axis};

  // With few elements in each load, addresses take longer than memory. Where a
  // row then has too few runs for all lanes, teams of them share out the rows.
  int64_t run = std::gcd(p.dims.value,
                         16 / getByteWidth(output.buffers.front().getType()));
  int64_t runs = p.dims.value / run;
  int64_t teams = llvm::bit_floor<uint64_t>(
      std::clamp<int64_t>(kLanes / runs, 1, kRowsAtOnce));
  Expr hasRuns = e.i1(run > 1) & output.hasAlignedRuns(e, run) &
                 hasAlignedRuns(e, outputGrad, run);

  forEachRun(p, axis, kRowsAtOnce, 1, [&](Expr b, Expr head, Expr first, Expr) {
    Expr last = p.queries.getSpan(b) - 1;
    auto getRow = [&](Expr query) {
      return p.queries.getIndices(b, head, min(query, last));
    };
    // Sums have one order however elements are loaded, and so the same bits.
    auto multiply = [&](bool isWide) {
      Emitter::Combiner sum{e.f32(0), operator+ };
      auto step = [&](Expr nth) {
        Expr team = teams > 1 ? udiv(nth, runs) : e.index(0);
        Exprs dots;
        for (int64_t n = 0; n < kRowsAtOnce; n += teams) {
          Exprs at = getRow(first + n + team);
          at.push_back((nth - team * runs) * run);
          Exprs x = output.loadRun(at, run, isWide),
                y = loadRun(outputGrad, at, run, isWide);
          Expr dot = x[0] * y[0];
          for (int64_t k : llvm::seq<int64_t>(1, run))
            dot = fma(x[k], y[k], dot);
          for (int64_t k : llvm::seq(teams))
            dots.push_back(select(eq(team, k), dot, 0));
        }
        return dots;
      };
      return e.parallelReduce(
          teams * runs, SmallVector<Emitter::Combiner>(kRowsAtOnce, sum), step);
    };
    Exprs dots = e.ifElse(
        hasRuns, [&] { return multiply(true); },
        [&] { return multiply(false); });
    if (sums)
      sums->clear(b, head, first, kRowsAtOnce);

    e.parallel(e.index(kRowsAtOnce), [&](ArrayRef<Expr> nth) {
      Expr baseline = dots[0], query = first + nth[0];
      for (int64_t n : llvm::seq<int64_t>(1, kRowsAtOnce))
        baseline = select(eq(nth[0], n), dots[n], baseline);
      if (lseGrad)
        baseline = baseline - loadElement(lseGrad, getRow(query));
      Expr total = loadElement(lse, getRow(query));
      Expr counts = (query < p.queries.getLength(b)) & ne(total, -INFINITY);
      Exprs at = rows.locate(b, head, query);
      storeElement(
          select(counts, total * (1 / RowStatistics::kDepth), INFINITY),
          rows.levels, at);
      storeElement(select(counts, baseline, 0), rows.baselines, at);
      if (hasCorrections)
        storeElement(e.f32(1), rows.corrections, at);
    });
  });
  return rows;
}

/// A sink is a key whose value is 0, so its gradient is −weight · baseline. The
/// sum goes by tiles and then over them, always in the same order.
void flashmsa::emitSinkGradients(const Problem &p, const RowStatistics &rows,
                                 Value gradient) {
  constexpr int64_t kChains = 32;
  Emitter &e = p.e;
  Emitter::Combiner sum{e.f32(0), operator+ };
  Expr entries = rows.axis.getEntriesInLayer();
  Exprs extents = {p.heads, rows.axis.getLayers() * entries};
  Value sums = e.allocate(extents, {}, e.getF32Type());

  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr layer = udiv(at[1], entries), index = urem(at[1], entries);
    TiledAxis::Place place = rows.axis.locate({layer, index});
    Expr sink = p.read(kSinks, place.batch, at[0]);
    auto term = [&](Expr n) -> Exprs {
      Exprs row = {layer, at[0], index * rows.axis.size + n};
      Expr weight = e.make<math::ExpOp>(sink - loadElement(rows.levels, row) *
                                                   RowStatistics::kDepth);
      if (rows.corrections)
        weight = weight * loadElement(rows.corrections, row);
      return {-weight * loadElement(rows.baselines, row)};
    };
    Expr total = e.parallelReduce(rows.axis.size, sum, term)[0];
    storeElement(select(place.exists, total, 0), sums, at);
  });
  e.parallel(p.heads, [&](ArrayRef<Expr> head) {
    auto chain = [&](Expr first) {
      return e.forLoop(first, extents[1], kChains, sum.identity,
                       [&](Expr n, ArrayRef<Expr> x) -> Exprs {
                         return {x[0] + loadElement(sums, {head[0], n})};
                       });
    };
    storeElement(e.parallelReduce(kChains, sum, chain)[0], gradient, head);
  });
}

QuerySums::QuerySums(const Problem &problem, tile::Shape shape,
                     bool isTransposed)
    : p(problem), shape(shape), transposed(isTransposed),
      axis(p.queries.cut(isTransposed ? shape.columns : shape.rows)),
      sums(p.e.allocate({axis.getLayers(), p.heads, axis.getEntriesInLayer()},
                        shape.rows * shape.columns, p.e.getF32Type())) {}

void QuerySums::clear(Expr batch, Expr head, Expr firstQuery, int64_t count) {
  constexpr int64_t kAtOnce = 4;
  Emitter &e = p.e;
  Expr tile = udiv(firstQuery, axis.size);
  int64_t perQuery = shape.rows * shape.columns / axis.size;
  e.when(tile < axis.getTiles(batch), [&] {
    auto [layer, index] = axis.getEntry(batch, tile);
    Expr first = urem(firstQuery, axis.size) * perQuery;
    Expr zeros = e.make<vector::BroadcastOp>(
        VectorType::get({kAtOnce}, e.getF32Type()), e.f32(0));
    e.parallel(e.index(count * perQuery / kAtOnce), [&](ArrayRef<Expr> n) {
      vector::StoreOp::create(
          e, zeros, sums,
          toValues({layer, head, index, first + n[0] * kAtOnce}))
          .setAlignment(kAtOnce * sizeof(float));
    });
  });
}

void QuerySums::add(Expr tile, Expr batch, Expr head, Expr firstQuery) {
  auto [layer, index] = axis.getEntry(batch, udiv(firstQuery, axis.size));
  tile::AccumulateOp::create(p.e, tile, sums, toValues({layer, head, index}));
}

/// A point takes a run of features of two queries whose sums lie together. With
/// fewer elements, addresses take longer than memory.
void QuerySums::finish(Value gradient) {
  constexpr int64_t kFeatures = 8;
  Emitter &e = p.e;
  int64_t pairs = transposed ? 4 : 8, apart = transposed ? 1 : 8,
          together = transposed ? 2 : 4;
  auto locate = [&](Expr row, Expr column) {
    if (transposed)
      std::swap(row, column);
    return tile::getAccumulatedOffset(row, column, shape.columns);
  };
  Expr hasRuns = hasAlignedRuns(e, gradient, kFeatures);

  auto convert = [&](Expr b, Expr head, Expr start, Expr n) {
    Expr first = start + urem(n, pairs) * (transposed ? 2 : 1),
         feature = udiv(n, pairs) * kFeatures;
    auto [layer, index] = axis.getEntry(b, udiv(start, axis.size));
    Expr corner = locate(urem(first, axis.size), feature);
    std::array<Exprs, 2> rows;
    for (int64_t row : {0, 1})
      for (int64_t k : llvm::seq(kFeatures)) {
        Expr offset = locate(e.index(row * apart), e.index(k));
        auto load = memref::LoadOp::create(
            e, sums, toValues({layer, head, index, corner + offset}));
        // This lets LLVM join the loads.
        load.setAlignment(
            std::gcd(getConstantIntValue(offset).value_or(1), together) *
            sizeof(float));
        Expr value = e(load) * p.scale;
        if (p.queries.hasUnusedRows())
          value =
              select(first + row * apart < p.queries.getLength(b), value, 0);
        rows[row].push_back(value);
      }
    for (int64_t row : {0, 1})
      e.when(first + row * apart < p.queries.getSpan(b), [&] {
        Exprs at = p.queries.getIndices(b, head, first + row * apart);
        at.push_back(feature);
        storeRun(rows[row], gradient, at, hasRuns, e.index(p.dims.key));
      });
  };
  forEachRun(p, axis, 2 * pairs,
             pairs * llvm::divideCeilSigned(p.dims.key, kFeatures), convert);
}

ListedSums::ListedSums(Emitter &e, Value gradient, int64_t height, Expr factor)
    : e(e), gradient(gradient), factor(factor),
      sums(e.allocate(ArrayRef(getSizes(e, gradient)).drop_back(), height,
                      e.getF32Type())) {
  gpu::MemsetOp::create(e, Type(), ValueRange(), sums, e.f32(0));
}

void ListedSums::add(Expr tile, const Address &at) {
  tile::AccumulateListedOp::create(e, tile, sums, toValues(at.indices),
                                   at.list);
}

void ListedSums::finish() {
  forEachElement(e, gradient, [&](ArrayRef<Expr> at) {
    Expr sum = loadElement(
        sums, {at[0], at[1], at[2], tile::getListedOffset(at[kDim])});
    storeElement(factor ? sum * factor : sum, gradient, at);
  });
}

Value flashmsa::convertElements(const Problem &p, Value buffer) {
  if (getElementTypeOrSelf(buffer) == p.element)
    return buffer;
  Exprs sizes = getSizes(p.e, buffer);
  Value copy = p.e.allocate(sizes, {}, p.element);
  p.e.parallel(sizes, [&](ArrayRef<Expr> at) {
    storeElement(loadElement(buffer, at), copy, at);
  });
  return copy;
}
