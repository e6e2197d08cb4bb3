//===- BackwardRows.cpp - Loops before and after the backward kernels -----===//

#include "BackwardRows.h"

#include "Buffers.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

/// Each point of these loops takes this many queries, so that its loads
/// overlap.
constexpr int64_t kRowsAtOnce = 8;

static Expr load(Value buffer, ArrayRef<Expr> at) {
  Emitter &e = at.front().getEmitter();
  return e.make<memref::LoadOp>(buffer, toValues(at)).to(e.getF32Type());
}

static void store(Expr value, Value buffer, ArrayRef<Expr> at) {
  memref::StoreOp::create(value.getEmitter(),
                          value.to(getElementTypeOrSelf(buffer)), buffer,
                          toValues(at));
}

RowStatistics flashmsa::emitRowStatistics(AttentionBackwardOp op,
                                          const Problem &p, int64_t padding) {
  Emitter &e = p.e;
  Value output = toBuffer(e, op.getOutput()), lse = toBuffer(e, op.getLse());
  Value outputGrad = toBuffer(e, op.getOutputGrad());
  Value lseGrad = op.getLseGrad() ? toBuffer(e, op.getLseGrad()) : Value();

  Expr length = ceilDiv(p.queries, padding) * padding;
  Exprs sizes = {p.batches, p.heads, length};
  RowStatistics rows{e.allocate(sizes, {}, e.getF32Type()),
                     e.allocate(sizes, {}, e.getF32Type())};

  e.parallel({p.batches, p.heads, udiv(length, kRowsAtOnce)},
             [&](ArrayRef<Expr> at) {
               Expr first = at[2] * kRowsAtOnce;
               auto multiply = [&](Expr column) {
                 Exprs products;
                 for (int64_t n : llvm::seq(kRowsAtOnce)) {
                   Exprs element = {at[0], at[1], min(first + n, p.queries - 1),
                                    column};
                   products.push_back(load(output, element) *
                                      load(outputGrad, element));
                 }
                 return products;
               };
    Exprs dots = e.parallelReduce(
        p.dims.value, SmallVector<Emitter::Combiner>(kRowsAtOnce, {e.f32(0), operator+}),
        multiply);

    e.parallel(e.index(kRowsAtOnce), [&](ArrayRef<Expr> nth) {
      Expr baseline = dots[0], query = first + nth[0];
      for (int64_t n : llvm::seq<int64_t>(1, kRowsAtOnce))
        baseline = select(eq(nth[0], n), dots[n], baseline);
      Exprs from = {at[0], at[1], min(query, p.queries - 1)};
      if (lseGrad)
        baseline = baseline - load(lseGrad, from);
      Expr total = load(lse, from);
      Expr counts = (query < p.queries) & ne(total, -INFINITY);
      store(select(counts, -total, -INFINITY), rows.offsets,
            {at[0], at[1], query});
      store(select(counts, baseline, 0), rows.baselines, {at[0], at[1], query});
    });
             });
  return rows;
}

QuerySums::QuerySums(const Problem &problem, tile::Shape shape,
                     bool isTransposed)
    : p(problem), shape(shape), transposed(isTransposed),
      queriesInTile(isTransposed ? shape.columns : shape.rows),
      sums(p.e.allocate({p.batches, p.heads, ceilDiv(p.queries, queriesInTile)},
                        shape.rows * shape.columns, p.e.getF32Type())) {
  gpu::MemsetOp::create(p.e, Type(), ValueRange(), sums, p.e.f32(0));
}

void QuerySums::add(Expr tile, Expr batch, Expr head, Expr firstQuery) {
  tile::AccumulateOp::create(
      p.e, tile, sums,
      toValues({batch, head, udiv(firstQuery, queriesInTile)}));
}

void QuerySums::finish(Value gradient) {
  Emitter &e = p.e;
  Exprs extents = {p.batches, p.heads, ceilDiv(p.queries, kRowsAtOnce),
                   e.index(p.dims.key)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr first = at[2] * kRowsAtOnce, nth = udiv(first, queriesInTile);
    Exprs values;
    for (int64_t n : llvm::seq(kRowsAtOnce)) {
      Expr row = urem(first, queriesInTile) + n, column = at[3];
      if (transposed)
        std::swap(row, column);
      Expr offset = tile::getAccumulatedOffset(row, column, shape.columns);
      values.push_back(load(sums, {at[0], at[1], nth, offset}) * p.scale);
    }
    for (auto [n, value] : llvm::enumerate(values))
      e.when(first + n < p.queries,
             [&] { store(value, gradient, {at[0], at[1], first + n, at[3]}); });
  });
}

Value flashmsa::convertElements(const Problem &p, Value buffer) {
  if (getElementTypeOrSelf(buffer) == p.element)
    return buffer;
  Exprs sizes = getSizes(p.e, buffer);
  Value copy = p.e.allocate(sizes, {}, p.element);
  p.e.parallel(sizes,
               [&](ArrayRef<Expr> at) { store(load(buffer, at), copy, at); });
  return copy;
}
