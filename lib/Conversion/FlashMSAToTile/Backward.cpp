//===- Backward.cpp - The backward pass as tile programs ------------------===//
//
//   P  = exp(S − lse)                dV = Pᵀ dO
//   dS = P ∘ (dO Vᵀ − baseline)      dK = scale · dSᵀ Q
//                                    dQ = scale · dS K
//
// A kernel that holds keys has Pᵀ and dSᵀ in registers, and keeps dV and dK
// there. It can also add each tile's share of dQ to memory, in no fixed order.
// Where that order matters, or the target has no room for so much, dQ gets a
// kernel that holds queries, and then dV and dK may get one each.
//
// The baseline dO·O has the rounding of a 16-bit O, so a row of dS does not
// quite sum to 0. A table's gradient can multiply that by a distance. With
// tables, a further kernel therefore goes first and takes Σ P ∘ dO Vᵀ instead.
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "BackwardRows.h"
#include "Buffers.h"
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

/// One kernel.
struct Part {
  unsigned results;
  HeadDims dims;
  tile::ShapeChoice choice{};

  bool makes(unsigned any) const { return results & any; }
  Held getHeld() const { return makes(kDk | kDv) ? Held::Keys : Held::Queries; }
  bool needsDp() const { return results != kDv; }
};

class Backward {
public:
  Backward(AttentionBackwardOp op, const Problem &problem)
      : op(op), p(problem), e(problem.e), scores(problem) {}

  SmallVector<Value> emit(ArrayRef<Part> parts);

private:
  Expr weigh(Expr products, const Pairs &pairs, function_ref<Expr()> offsets);
  void holdKeys(const Part &part);
  void holdQueries(const Part &part);

  AttentionBackwardOp op;
  const Problem &p;
  tile::TileEmitter &e;
  Scores scores;
  Value outputGrad, dq, dk, dv;
  SmallVector<TableGrad> tables;
  RowStatistics rows;
};

} // namespace

static Part plan(Part part, const Problem &p, ChooseShape chooseShape) {
  auto [key, value] = part.dims;
  bool holdsKeys = part.getHeld() == Held::Keys;
  tile::Footprint footprint{.held = {key},
                            .streamed = {key, value},
                            .accumulated =
                                (part.makes(kDk) || !holdsKeys ? key : 0) +
                                (part.makes(kDv) ? value : 0),
                            .products = part.needsDp() ? 2 : 1,
                            .transposes = holdsKeys && part.makes(kDq),
                            .runsScalarCode = p.runsScalarCode};
  if (part.needsDp())
    footprint.held.push_back(value);
  part.choice = chooseShape(footprint);
  return part;
}

/// Takes as few kernels as run well. That for dQ goes first, for `TableGrad`.
static SmallVector<Part> split(const Problem &p, bool deterministic,
                               ChooseShape chooseShape) {
  HeadDims dims = p.dims.padded();
  auto make = [&](unsigned results) {
    return plan({results, dims}, p, chooseShape);
  };

  if (!deterministic) {
    // A tile of dQ must have as many rows as the others. So either the queries
    // are that many, or it is transposed and the dim is padded to that.
    Part all = make(kDq | kDk | kDv);
    auto [height, width] = all.choice.shape;
    if (width != height && dims.key <= height)
      all = plan({all.results, {height, dims.value}}, p, chooseShape);
    Shape shape = all.choice.shape;
    if (all.choice.isEfficient &&
        (shape.columns == shape.rows || all.dims.key == shape.rows))
      return {all};
  }
  if (Part keys = make(kDk | kDv); keys.choice.isEfficient)
    return {make(kDq), keys};
  return {make(kDq), make(kDk), make(kDv)};
}

/// A weight is at most 1, which the rounding of a huge log-sum-exp could hide.
Expr Backward::weigh(Expr products, const Pairs &pairs,
                     function_ref<Expr()> offsets) {
  Expr s = scores.apply(products, pairs);
  Expr exponent = min(fma(s, scores.getUnit(), offsets()), 0);
  return e.make<math::Exp2Op>(exponent * std::numbers::log2e);
}

void Backward::holdKeys(const Part &part) {
  Shape shape = part.choice.shape;
  HeadDims dims = part.dims;
  auto byTiles = [&](Value statistic) -> Value {
    SmallVector<int64_t> sizes(3, ShapedType::kDynamic);
    sizes.push_back(shape.columns);
    return memref::ExpandShapeOp::create(
        e, sizes, statistic, ArrayRef<ReassociationIndices>{{0}, {1}, {2, 3}});
  };
  Value offsets = byTiles(rows.offsets), baselines = byTiles(rows.baselines);
  std::optional<QuerySums> sums;
  if (part.makes(kDq) && shape.columns == shape.rows)
    sums.emplace(p, Shape{shape.columns, dims.key}, /*isTransposed=*/false);
  else if (part.makes(kDq))
    sums.emplace(p, Shape{dims.key, shape.columns}, /*isTransposed=*/true);

  Loops loops(p, Held::Keys, shape);
  int64_t bytes =
      (dims.key + dims.value) * p.elementBytes + (sums ? dims.key * 4 : 0);
  loops.forEachHeldTile(bytes, [&](ArrayRef<Expr> keys) {
    Expr k = e.load(p.key, keys, {shape.rows, dims.key});
    Expr v = part.needsDp() ? e.load(p.value, keys, {shape.rows, dims.value})
                            : Expr();

    auto add = [&](unsigned n, ArrayRef<Expr> indices, Expr term) {
      tables[n].add(indices, term);
    };

    // The state is dK, then dV, as far as they are made.
    auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) {
      Exprs at = {pairs.batch, pairs.head, pairs.firstQuery}, next(state);
      auto loadDo = [&] {
        return e.load(outputGrad, at, {shape.columns, dims.value});
      };
      auto loadRow = [&](Value statistic) {
        return e.load(statistic, {at[0], at[1], udiv(at[2], shape.columns)},
                      {1, shape.columns});
      };

      Expr q = e.load(p.query, at, {shape.columns, dims.key});
      Expr products = e.dot(k, transposed(q));
      if (!part.needsDp()) {
        Expr weights = weigh(products, pairs, [&] {
                         return loadRow(offsets);
                       }).to(p.element);
        return Exprs{e.dot(weights, loadDo(), state[0])};
      }

      Expr dO = loadDo(), dp = e.dot(v, transposed(dO));
      Expr weights = weigh(products, pairs, [&] { return loadRow(offsets); });
      Expr baseline = loadRow(baselines);
      Expr ds = weights * (dp - baseline);
      ds = scores.differentiate(op, products, weights, ds, pairs, add);
      ds = ds.to(p.element);
      if (part.makes(kDv))
        next.back() = e.dot(weights.to(p.element), dO, state.back());
      Expr share;
      if (sums)
        share = sums->isTransposed() ? e.dot(transposed(k), ds)
                                     : e.dot(transposed(ds), k);
      next.front() = e.dot(ds, q, state.front());
      if (sums)
        sums->add(share, pairs.batch, pairs.head, pairs.firstQuery);
      return next;
    };

    Exprs zeros;
    if (part.makes(kDk))
      zeros.push_back(e.broadcast(e.f32(0), {shape.rows, dims.key}));
    if (part.makes(kDv))
      zeros.push_back(e.broadcast(e.f32(0), {shape.rows, dims.value}));
    Exprs results = loops.stream(zeros, step);
    if (part.makes(kDv))
      e.store(results.back().to(p.element), dv, keys);
    if (part.makes(kDk))
      e.store((results.front() * p.scale).to(p.element), dk, keys);
  });
  if (sums)
    sums->finish(dq);
}

void Backward::holdQueries(const Part &part) {
  Shape shape = part.choice.shape, column{shape.rows, 1};
  HeadDims dims = part.dims;
  Value lseGrad = op.getLseGrad() ? toBuffer(e, op.getLseGrad()) : Value();
  Loops loops(p, Held::Queries, shape);
  int64_t bytes = (dims.key + dims.value) * p.elementBytes;
  loops.forEachHeldTile(bytes, [&](ArrayRef<Expr> queries) {
    auto loadColumn = [&](Value buffer) {
      return e.map(e.iota(queries[kLength], column), column,
                   [&](ArrayRef<Expr> i) {
                     Exprs at = {queries[kBatch], queries[kHeads],
                                 min(i[0], e.dim(buffer, kLength) - 1)};
                     return e.make<memref::LoadOp>(buffer, toValues(at));
                   });
    };
    Expr offsets = loadColumn(rows.offsets),
         baselines = loadColumn(rows.baselines);
    Expr kvHead = p.getKvHead(queries[kHeads]);
    Expr q = e.load(p.query, queries, {shape.rows, dims.key});
    Expr dO = e.load(outputGrad, queries, {shape.rows, dims.value});

    auto measure = [&](unsigned n, ArrayRef<Expr>, Expr term) {
      tables[n].measure(term);
    };
    auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) -> Exprs {
      Exprs at = {pairs.batch, kvHead, pairs.firstKey};
      Expr k = e.load(p.key, at, {shape.columns, dims.key});
      Expr products = e.dot(q, transposed(k));
      Expr v = e.load(p.value, at, {shape.columns, dims.value});
      Expr dp = e.dot(dO, transposed(v));
      Expr weights = weigh(products, pairs, [&] { return offsets; });
      if (part.makes(kBaselines))
        return {state[0] + e.reduce(tile::Reduction::Sum, weights),
                state[1] + e.reduce(tile::Reduction::Sum, weights * dp)};
      Expr ds = weights * (dp - baselines);
      ds = scores.differentiate(op, products, weights, ds, pairs, measure);
      return {e.dot(ds.to(p.element), k, state[0])};
    };

    if (part.makes(kDq)) {
      Expr zeros = e.broadcast(e.f32(0), {shape.rows, dims.key});
      e.store((loops.stream(zeros, step)[0] * p.scale).to(p.element), dq,
              queries);
      return;
    }
    Expr zeros = e.broadcast(e.f32(0), column);
    Exprs sums = loops.stream({zeros, zeros}, step);
    // Where the weights do not sum to 1, the row has keys that are not here.
    constexpr double kRounding = 1e-4;
    Expr exact = sums[1] * (2 - sums[0]); // near 1, 2 - x is 1 / x
    if (lseGrad)
      exact = exact - loadColumn(lseGrad);
    e.store(select(abs(sums[0] - 1) < kRounding, exact, baselines),
            rows.baselines, queries);
  });
}

SmallVector<Value> Backward::emit(ArrayRef<Part> parts) {
  auto allocateLike = [&](Value operand, Value result) {
    return allocateResult(e, cast<RankedTensorType>(result.getType()),
                          getSizes(e, toBuffer(e, operand)));
  };
  dq = allocateLike(op.getQuery(), op.getQueryGrad());
  dk = allocateLike(op.getKey(), op.getKeyGrad());
  dv = allocateLike(op.getValue(), op.getValueGrad());
  for (auto [table, gradient] : llvm::zip(op.getWrt(), op.getWrtGrads()))
    tables.emplace_back(e, allocateLike(table, gradient),
                        op.getDeterministic());

  int64_t padding = 8;
  for (const Part &part : parts)
    padding = std::lcm(padding, part.getHeld() == Held::Keys
                                    ? part.choice.shape.columns
                                    : part.choice.shape.rows);
  rows = emitRowStatistics(op, p, padding);
  outputGrad = convertElements(p, toBuffer(e, op.getOutputGrad()));

  for (const Part &part : parts)
    part.getHeld() == Held::Keys ? holdKeys(part) : holdQueries(part);
  SmallVector<Value> results = {dq, dk, dv};
  for (TableGrad &table : tables) {
    table.finish();
    results.push_back(table.getBuffer());
  }
  return results;
}

SmallVector<Value> flashmsa::emitBackward(AttentionBackwardOp op,
                                          const Problem &problem,
                                          ChooseShape chooseShape) {
  SmallVector<Part> parts;
  if (!op.getWrt().empty())
    parts.push_back(
        plan({kBaselines, problem.dims.padded()}, problem, chooseShape));
  parts.append(split(problem, op.getDeterministic(), chooseShape));
  return Backward(op, problem).emit(parts);
}
