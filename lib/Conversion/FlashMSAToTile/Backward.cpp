//===- Backward.cpp - The backward pass as tile programs ------------------===//
//
//   P  = exp(S − lse)                dV = Pᵀ dO
//   dS = P ∘ (dO Vᵀ − baseline)      dK = scale · dSᵀ Q
//                                    dQ = scale · dS K
//
// A weight region multiplies P where it meets dO, in dV and in dO Vᵀ.
//
// A kernel that holds keys has Pᵀ and dSᵀ in registers, and keeps dV and dK
// there. It can also add each tile's share of dQ to memory, in no fixed order.
// Where that order matters, or the target has no room for so much, dQ gets a
// kernel that holds queries, and then dV and dK may get one each.
//
// With listed keys, the kernel that holds queries takes that part, and adds
// shares of dK and dV. A kernel for the side that is not listed skips tiles,
// but with listed queries an `Inversion` can take most pairs from that for dQ.
//
// The baseline dO·O has the rounding of a 16-bit O, so a row of dS does not
// quite sum to 0. That shows where one key has nearly all of a row's weight,
// and a table's gradient can multiply it by a distance. A precise op therefore
// has a further kernel, which goes first and takes Σ P ∘ dO Vᵀ instead. In f32
// the rounding of the log-sum-exp shows too, so later kernels divide P by ΣP.
//
// In a row with one key, O is that key's V and needs no rounding, unless a
// weight region has scaled it. Such an op has that kernel too, but only for the
// partial tiles, in which a mask leaves rows few keys.
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "BackwardRows.h"
#include "Buffers.h"
#include "Inversion.h"
#include "Parts.h"
#include "Scores.h"
#include "TableGrads.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numbers>
#include <numeric>

using namespace mlir;
using namespace mlir::flashmsa;
using tile::Shape;
using tile::transposed;

namespace {

/// What a kernel makes.
enum Results : uint8_t { kDq = 1, kDk = 2, kDv = 4, kBaselines = 8 };

struct Kernel {
  unsigned results;
  HeadDims dims;
  Held held = makes(kDk | kDv) ? Held::Keys : Held::Queries;
  tile::ShapeChoice choice{};
  /// For dQ alone: the shape of an inversion that takes most of its pairs.
  std::optional<Shape> inverted{};

  bool makes(unsigned any) const { return results & any; }
  bool needsDp() const { return results != kDv; }
};

class Backward {
public:
  Backward(AttentionBackwardOp op, const Problem &problem)
      : op(op), p(problem), e(problem.e), scores(problem, problem.scale) {}

  SmallVector<Value> emit(ArrayRef<Kernel> kernels);

private:
  /// A tile's products, its P, and P times the weight region.
  struct Weights {
    Expr products, plain, reweighed;
  };
  /// `statistics` are tiles, or else `load` makes tiles of them.
  Weights weigh(Expr products, const Pairs &pairs, const Statistics &statistics,
                function_ref<Expr(Value)> load = {});
  Expr getScoreGrads(Weights weights, Expr dp, Expr baselines,
                     const Pairs &pairs, bool addsToTables);
  /// A gradient that a kernel keeps in registers.
  struct Sum {
    Value buffer;
    int64_t columns;
    Expr factor;
  };
  using Step = function_ref<Exprs(const Pairs &, ArrayRef<Expr>)>;
  void accumulate(Loops &loops, const Parts &parts, ArrayRef<Sum> sums,
                  Step step);
  void join(const Parts &parts, ArrayRef<Sum> sums);
  void holdKeys(const Kernel &kernel);
  void streamQueries(const Kernel &kernel, Loops &loops);
  void holdQueries(const Kernel &kernel,
                   std::function<Expr(const Pair &)> keeps = {});
  void streamKeys(const Kernel &kernel, Loops &loops);
  void invert(const Kernel &kernel, Shape shape);

  AttentionBackwardOp op;
  const Problem &p;
  tile::TileEmitter &e;
  Scores scores;
  Value outputGrad, dq, dk, dv;
  SmallVector<TableGrad> tables;
  std::optional<RowStatistics> rows;
  /// If the kernel that holds keys adds to dQ, and does not list its queries.
  std::optional<QuerySums> shares;
  /// The gradients of the listed side, if a kernel adds to them.
  std::optional<ListedSums> queryShares, keyShares, valueShares;
};

} // namespace

static Kernel plan(Kernel kernel, const Problem &p, ChooseShape chooseShape) {
  auto [key, value] = kernel.dims;
  bool holdsKeys = kernel.held == Held::Keys;
  tile::Footprint footprint{
      .held = {key},
      .streamed = {key, value},
      .accumulated = (kernel.makes(kDk) || !holdsKeys ? key : 0) +
                     (kernel.makes(kDv) && holdsKeys ? value : 0),
      .products = kernel.needsDp() ? 2 : 1,
      .transposes = holdsKeys ? kernel.makes(kDq) : 2 * kernel.makes(kDk),
      .runsScalarCode = p.runsScalarCode,
      .keptBytes = p.weight || !Scores::isLinear(p) ? 2 : 0,
      .streamsRows = holdsKeys};
  // Beside a share of dQ, P before and after a weight region are both live in
  // f32.
  if (p.weight && holdsKeys && kernel.makes(kDq))
    footprint.keptBytes = 4;
  if (kernel.needsDp())
    footprint.held.push_back(value);
  kernel.choice = chooseShape(footprint);
  return kernel;
}

/// One kernel that adds transposed shares to the listed side, if it runs well.
/// Those need dims of over half its rows.
static std::optional<Kernel> planListed(const Problem &p,
                                        ChooseShape chooseShape) {
  constexpr int64_t kWidth = 64;
  bool listsKeys = p.mask.arrangement == Arrangement::ListedKeys;
  Kernel kernel{kDq | kDk | kDv, p.dims.padded(),
                listsKeys ? Held::Queries : Held::Keys};
  int64_t height = plan(kernel, p, chooseShape).choice.shape.rows;
  auto fit = [&](int64_t &dim) {
    dim = dim <= height / 2 ? height : dim;
    return dim <= height;
  };
  if (!fit(kernel.dims.key) || (listsKeys && !fit(kernel.dims.value)))
    return std::nullopt;
  kernel = plan(kernel, p, chooseShape);
  Shape &shape = kernel.choice.shape;
  shape.columns = std::min(shape.columns, kWidth);
  return kernel.choice.isEfficient && shape.rows == height
             ? std::optional(kernel)
             : std::nullopt;
}

/// Takes as few kernels as run well. That for dQ goes first, for `TableGrad`.
static SmallVector<Kernel> split(const Problem &p, bool deterministic,
                                 ChooseShape chooseShape) {
  HeadDims dims = p.dims.padded();
  auto make = [&](unsigned results) {
    return plan({results, dims}, p, chooseShape);
  };

  if (!deterministic && !p.mask.choice.empty()) {
    if (std::optional<Kernel> all = planListed(p, chooseShape))
      return {*all};
  } else if (!deterministic) {
    // A tile of dQ must have as many rows as the others. So either the queries
    // are that many, or it is transposed and the dim is over half of that.
    Kernel all = make(kDq | kDk | kDv);
    auto [height, width] = all.choice.shape;
    if (width != height && dims.key <= height / 2)
      all = plan({all.results, {height, dims.value}}, p, chooseShape);
    Shape shape = all.choice.shape;
    if (all.choice.isEfficient &&
        (shape.columns == shape.rows || all.dims.key <= shape.rows))
      return {all};
  }
  Kernel queries = make(kDq);
  queries.inverted = Inversion::chooseShape(p, chooseShape,
                                            {.held = {dims.key, dims.value},
                                             .streamed = {dims.key, dims.value},
                                             .accumulated = dims.key,
                                             .products = 2,
                                             .runsScalarCode = true});
  if (Kernel keys = make(kDk | kDv); keys.choice.isEfficient)
    return {queries, keys};
  return {queries, make(kDk), make(kDv)};
}

/// A weight is at most 1, which the rounding of a huge log-sum-exp could hide.
/// Clamping to between 0 and 1 comes free with a multiply-add.
Backward::Weights Backward::weigh(Expr products, const Pairs &pairs,
                                  const Statistics &statistics,
                                  function_ref<Expr(Value)> load) {
  auto get = [&](Value x) { return load ? load(x) : e(x); };
  Expr s = scores.apply(products, pairs);
  constexpr double kDepth = RowStatistics::kDepth;
  Expr depth = fma(s, scores.getUnit() * (-1 / kDepth), get(statistics.levels));
  Expr plain = e.make<math::Exp2Op>(min(max(depth, 0), 1) *
                                    (-kDepth * std::numbers::log2e));
  if (statistics.corrections)
    plain = plain * get(statistics.corrections);
  return {products, plain, scores.reweigh(plain, pairs)};
}

/// dS, as an operand. A kernel that does not add to the tables' gradients
/// measures their terms.
Expr Backward::getScoreGrads(Weights w, Expr dp, Expr baselines,
                             const Pairs &pairs, bool addsToTables) {
  Expr ds = p.weight ? fma(w.reweighed, dp, -w.plain * baselines)
                     : w.plain * (dp - baselines);
  auto sink = [&](unsigned n, ArrayRef<Expr> indices, Expr term) {
    addsToTables ? tables[n].add(indices, term) : tables[n].measure(term);
  };
  return scores.differentiate(op, w.products, w.plain, ds, pairs, sink)
      .to(p.element);
}

/// Streams `step` with `sums` as its state, and stores them.
void Backward::accumulate(Loops &loops, const Parts &parts, ArrayRef<Sum> sums,
                          Step step) {
  Exprs tiles;
  for (const Sum &sum : sums)
    tiles.push_back(e.broadcast(e.f32(0), {loops.shape.rows, sum.columns}));
  tiles = loops.stream(tiles, step);
  parts.keepOr(tiles, [&] {
    for (auto [tile, sum] : llvm::reverse(llvm::zip(tiles, sums)))
      loops.store(sum.factor ? tile * sum.factor : tile, {sum.buffer});
  });
}

void Backward::join(const Parts &parts, ArrayRef<Sum> sums) {
  parts.join(
      Exprs(sums.size(), e.f32(0)),
      [](ArrayRef<Expr> before, ArrayRef<Expr> part) {
        Exprs totals;
        for (auto [total, term] : llvm::zip(before, part))
          totals.push_back(total + term);
        return totals;
      },
      [&](ArrayRef<Expr> totals, Parts::Store store) {
        for (auto [total, sum] : llvm::zip(totals, sums))
          store(sum.factor ? total * sum.factor : total, {sum.buffer});
      });
}

void Backward::holdKeys(const Kernel &kernel) {
  Shape shape = kernel.choice.shape;
  Matrix matrix(p, Held::Keys);
  if (kernel.makes(kDq) && matrix.listsColumns())
    queryShares.emplace(e, dq, shape.rows, p.scale);
  // Under a causal mask all blocks then start on the same queries, and share
  // them in the cache. Under a window they start on different ones, and the
  // cache has room for only one head's.
  const MaskStructure *mask = p.mask.structure.get();
  bool startTogether =
      !mask || (mask->isLinear(mask->getResult()) && !mask->hasBand());
  Loops::forEachRound(matrix, shape,
                      {.descends = true, .interleaves = startTogether},
                      [&](Loops &loops) { streamQueries(kernel, loops); });
  if (shares)
    shares->finish(dq);
  if (queryShares)
    queryShares->finish();
}

void Backward::streamQueries(const Kernel &kernel, Loops &loops) {
  Shape shape = loops.shape;
  HeadDims dims = kernel.dims;
  Statistics byTiles = rows->map([&](Value statistic) -> Value {
    if (loops.listsColumns())
      return statistic;
    SmallVector<int64_t> sizes(3, ShapedType::kDynamic);
    sizes.push_back(shape.columns);
    return memref::ExpandShapeOp::create(
        e, sizes, statistic, ArrayRef<ReassociationIndices>{{0}, {1}, {2, 3}});
  });

  SmallVector<Sum> sums;
  if (kernel.makes(kDk))
    sums.push_back({dk, dims.key, p.scale});
  if (kernel.makes(kDv))
    sums.push_back({dv, dims.value, {}});
  Parts parts(loops,
              llvm::map_to_vector(sums, [](Sum x) { return x.columns; }));

  int64_t bytes = (dims.key + dims.value) * p.elementBytes +
                  (kernel.makes(kDq) ? dims.key * 4 : 0);
  loops.forEachHeldTile(bytes, [&](Corner corner) {
    Address queries = p.queries.forLoad(corner.batch, corner.head, e.index(0));
    Expr k = loops.load(p.key, dims.key);
    Expr v = kernel.needsDp() ? loops.load(p.value, dims.value) : Expr();

    auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) {
      Address at = pairs.locate(queries, pairs.head);
      auto loadDo = [&] {
        return e.load(outputGrad, at, {shape.columns, dims.value});
      };
      auto loadRow = [&](Value statistic) {
        if (at.list)
          return e.load(statistic, at, {1, shape.columns});
        Exprs row = rows->locate(pairs.batch, pairs.head, pairs.firstColumn);
        row.back() = udiv(row.back(), shape.columns);
        return e.load(statistic, {row}, {1, shape.columns});
      };
      auto getWeights = [&](Expr products) {
        return weigh(products, pairs, byTiles, loadRow);
      };

      Expr q = e.load(p.query, at, {shape.columns, dims.key});
      Expr products = e.dot(k, transposed(q));
      if (!kernel.needsDp()) {
        Expr weights = getWeights(products).reweighed.to(p.element);
        return Exprs{e.dot(weights, loadDo(), state[0])};
      }

      Expr dO = loadDo(), dp = e.dot(v, transposed(dO));
      Weights w = getWeights(products);
      Expr ds = getScoreGrads(w, dp, loadRow(byTiles.baselines), pairs,
                              /*addsToTables=*/true);
      Exprs next(state);
      if (kernel.makes(kDv))
        next.back() = e.dot(w.reweighed.to(p.element), dO, state.back());
      Expr share;
      if (kernel.makes(kDq))
        share = queryShares || shares->isTransposed()
                    ? e.dot(transposed(k, shape.rows), ds)
                    : e.dot(transposed(ds), k);
      next.front() = e.dot(ds, q, state.front());
      if (shares)
        shares->add(share, pairs.batch, pairs.head, pairs.firstColumn);
      if (queryShares)
        queryShares->add(share, at);
      return next;
    };
    accumulate(loops, parts, sums, step);
  });
  join(parts, sums);
}

void Backward::holdQueries(const Kernel &kernel,
                           std::function<Expr(const Pair &)> keeps) {
  Shape shape = kernel.choice.shape;
  if (kernel.makes(kDk)) {
    keyShares.emplace(e, dk, shape.rows, p.scale);
    valueShares.emplace(e, dv, shape.rows, Expr());
  }
  Loops::forEachRound({p, Held::Queries}, shape,
                      {.splits = kernel.makes(kDq),
                       .skipsFull = kernel.makes(kBaselines) && !op.isPrecise(),
                       .keeps = std::move(keeps)},
                      [&](Loops &loops) { streamKeys(kernel, loops); });
  if (keyShares && valueShares) {
    keyShares->finish();
    valueShares->finish();
  }
}

void Backward::streamKeys(const Kernel &kernel, Loops &loops) {
  Shape shape = loops.shape, column{shape.rows, 1};
  HeadDims dims = kernel.dims;
  Value lseGrad = op.getLseGrad() ? toBuffer(e, op.getLseGrad()) : Value();
  Sum sum{dq, dims.key, p.scale};
  std::optional<Parts> parts;
  if (kernel.makes(kDq))
    parts.emplace(loops, sum.columns);

  int64_t bytes =
      (dims.key + dims.value) * (p.elementBytes + (keyShares ? 4 : 0));
  loops.forEachHeldTile(bytes, [&](Corner corner) {
    auto loadColumn = [&](Value buffer, const Address &first) {
      const Exprs &at = first.indices;
      return e.map(e.iota(e.index(0), column), column, [&](ArrayRef<Expr> n) {
        Expr row =
            min(at[kLength] + n[0] * first.step, e.dim(buffer, kLength) - 1);
        return loadElement(buffer, {at[kBatch], at[kHeads], row});
      });
    };
    Address statistics{rows->locate(corner.batch, corner.head, corner.row)};
    Statistics held =
        rows->map([&](Value x) { return loadColumn(x, statistics); });
    Expr levels = e(held.levels), baselines = e(held.baselines);
    Expr kvHead = loops.getKvHead();
    Address keys = p.keys.forLoad(corner.batch, kvHead, e.index(0));
    Expr q = loops.load(p.query, dims.key);
    Expr dO = loops.load(outputGrad, dims.value);

    auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) -> Exprs {
      Address at = pairs.locate(keys, kvHead);
      Expr k = e.load(p.key, at, {shape.columns, dims.key});
      Expr products = e.dot(q, transposed(k));
      Expr v = e.load(p.value, at, {shape.columns, dims.value});
      Expr dp = e.dot(dO, transposed(v));
      Weights w = weigh(products, pairs, held);
      if (kernel.makes(kBaselines))
        return {state[0] + e.reduce(tile::Reduction::Sum, w.plain),
                state[1] + e.reduce(tile::Reduction::Sum, w.reweighed * dp)};
      Expr narrow = valueShares ? w.reweighed.to(p.element) : Expr();
      Expr ds = getScoreGrads(w, dp, baselines, pairs,
                              /*addsToTables=*/keyShares.has_value());
      if (!keyShares || !valueShares)
        return {e.dot(ds, k, state[0])};
      Expr valueShare = e.dot(transposed(dO, shape.rows), narrow);
      Expr keyShare = e.dot(transposed(q, shape.rows), ds);
      Expr next = e.dot(ds, k, state[0]);
      valueShares->add(valueShare, at);
      keyShares->add(keyShare, at);
      return {next};
    };
    if (parts)
      return accumulate(loops, *parts, sum, step);

    Expr zeros = e.broadcast(e.f32(0), column);
    Exprs sums = loops.stream({zeros, zeros}, step);
    Expr whole = sums[0];
    if (Expr sink = p.read(kSinks, corner.batch, corner.head))
      whole =
          whole + e.make<math::ExpOp>(sink - levels * RowStatistics::kDepth);
    // Where the weights do not sum to 1, the row has keys that are not here.
    // The sum carries the rounding of the log-sum-exp, of which corrections can
    // take out any amount.
    Expr rounding = abs(levels) * (RowStatistics::kDepth * 0x1p-21);
    rounding = rows->corrections ? max(rounding, 0x1p-18)
                                 : clamp(rounding, 1e-4, 0.25);
    Expr exact = sums[1] / whole;
    if (lseGrad)
      exact = exact -
              loadColumn(lseGrad, p.queries.forStore(corner.batch, corner.head,
                                                     corner.row));
    Expr isWhole = abs(rows->corrections ? e.make<math::LogOp>(whole)
                                         : whole - 1) < rounding;
    e.store(select(isWhole, exact, baselines), rows->baselines, statistics);
    if (rows->corrections)
      e.store(select(isWhole, 1 / whole, 1), rows->corrections, statistics);
  });
  if (parts)
    join(*parts, sum);
}

void Backward::invert(const Kernel &kernel, Shape shape) {
  HeadDims dims = kernel.dims;
  Inversion inversion(p, shape, dims.key, p.element);
  holdQueries(kernel, [&](const Pair &pair) { return inversion.leaves(pair); });

  auto step = [&](Expr k, Expr v, const Pairs &pairs, Inversion::Leave leave) {
    auto loadColumn = [&](Value statistic) {
      return pairs.mapStreamed([&](Expr row) {
        return loadElement(statistic,
                           rows->locate(pairs.batch, pairs.head, row));
      });
    };
    Address at = pairs.locate({}, pairs.head);
    Expr q = e.load(p.query, at, {shape.columns, dims.key});
    Expr products = e.dot(q, transposed(k));
    Expr dO = e.load(outputGrad, at, {shape.columns, dims.value});
    Expr dp = e.dot(dO, transposed(v));
    Statistics streamed = rows->map(loadColumn);
    Weights w = weigh(products, pairs, streamed);
    Expr ds = getScoreGrads(w, dp, e(streamed.baselines), pairs,
                            /*addsToTables=*/false);
    leave(e.dot(ds, k) * p.scale);
  };
  inversion.forEachRound([&](Inversion::Heads heads) {
    inversion.emitKernel(heads, (dims.key + dims.value) * p.elementBytes, step);
    inversion.addTo(heads, dq, p.dims.key);
  });
}

SmallVector<Value> Backward::emit(ArrayRef<Kernel> kernels) {
  auto allocateLike = [&](Value operand, Value result) {
    return e.allocateResult(result.getType(),
                            getSizes(e, toBuffer(e, operand)));
  };
  dq = allocateLike(op.getQuery(), op.getQueryGrad());
  dk = allocateLike(op.getKey(), op.getKeyGrad());
  dv = allocateLike(op.getValue(), op.getValueGrad());
  // An entry can have millions of terms, whose sum needs more bits than each.
  Type inexact = p.element.isF32() ? e.getF64Type() : e.getF32Type();
  for (auto [table, gradient] : llvm::zip(op.getWrt(), op.getWrtGrads()))
    tables.emplace_back(e, allocateLike(table, gradient),
                        op.getDeterministic() ? e.getI64Type() : inexact);

  int64_t padding = 8;
  for (const Kernel &kernel : kernels)
    padding = std::lcm(padding, kernel.held == Held::Keys
                                    ? kernel.choice.shape.columns
                                    : kernel.choice.shape.rows);
  if (const Kernel &last = kernels.back();
      last.held == Held::Keys && last.makes(kDq) &&
      !Matrix(p, Held::Keys).listsColumns()) {
    Shape shape = last.choice.shape;
    bool isSquare = shape.columns == shape.rows;
    shares.emplace(p, isSquare ? Shape{shape.columns, last.dims.key} : shape,
                   /*isTransposed=*/!isSquare);
  }
  bool corrects = p.element.isF32() && kernels.front().makes(kBaselines);
  rows =
      emitRowStatistics(op, p, padding, corrects, shares ? &*shares : nullptr);
  outputGrad = convertElements(p, toBuffer(e, op.getOutputGrad()));

  for (const Kernel &kernel : kernels) {
    if (kernel.held == Held::Keys)
      holdKeys(kernel);
    else if (kernel.inverted)
      invert(kernel, *kernel.inverted);
    else
      holdQueries(kernel);
  }
  p.queries.clearUnowned({{dq}});
  p.keys.clearUnowned({{dk}, {dv}});

  SmallVector<Value> results = {dq, dk, dv};
  for (TableGrad &table : tables) {
    table.finish();
    results.push_back(table.getBuffer());
  }
  if (Value gradient = op.getSinksGrad()) {
    results.push_back(allocateLike(op.getClause(kSinks), gradient));
    emitSinkGradients(p, *rows, results.back());
  }
  return results;
}

SmallVector<Value> flashmsa::emitBackward(AttentionBackwardOp op,
                                          const Problem &problem,
                                          ChooseShape chooseShape) {
  SmallVector<Kernel> kernels;
  // An O of f32 has no more error than that kernel's test for whole rows.
  if (problem.element.isF32() ? op->hasAttr(kPreciseAttrName)
                              : op.isPrecise() || problem.weight)
    kernels.push_back(
        plan({kBaselines, problem.dims.padded()}, problem, chooseShape));
  kernels.append(split(problem, op.getDeterministic(), chooseShape));
  return Backward(op, problem).emit(kernels);
}
