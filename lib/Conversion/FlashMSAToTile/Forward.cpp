//===- Forward.cpp - The forward pass as a tile program -------------------===//

#include "Forward.h"

#include "Buffers.h"
#include "OnlineSoftmax.h"
#include "Scores.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using State = OnlineSoftmax::State;

SmallVector<Value> flashmsa::emitForward(AttentionOp op, const Problem &p,
                                         ChooseShape chooseShape,
                                         unsigned slack) {
  tile::TileEmitter &e = p.e;
  HeadDims dims = p.dims.padded();
  tile::Shape shape = chooseShape({.held = {dims.key},
                                   .streamed = {dims.key, dims.value},
                                   .accumulated = dims.value,
                                   .runsScalarCode = p.runsScalarCode})
                          .shape;

  Value output =
      allocateResult(e, op.getOutput().getType(),
                     {p.batches, p.heads, p.queries, e.index(p.dims.value)});
  Value lse;
  if (!op.getLse().use_empty())
    lse = allocateResult(e, op.getLse().getType(),
                         {p.batches, p.heads, p.queries});

  Scores scores(p);
  OnlineSoftmax softmax(e, scores.getUnit(), slack);
  Loops loops(p, Held::Queries, shape);
  int64_t bytes = (p.dims.key + p.dims.value) * p.elementBytes;
  loops.forEachHeldTile(bytes, [&](ArrayRef<Expr> rows) {
    Expr kvHead = p.getKvHead(rows[kHeads]);
    Expr q = e.load(p.query, rows, {shape.rows, dims.key});

    auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) {
      Exprs at = {pairs.batch, kvHead, pairs.firstKey};
      Expr k = e.load(p.key, at, {shape.columns, dims.key});
      Expr s = scores.apply(e.dot(q, tile::transposed(k)), pairs);
      auto v = [&] { return e.load(p.value, at, {shape.columns, dims.value}); };
      return softmax.update(State::from(state), s, p.element, v).toList();
    };
    State first = softmax.start({shape.rows, dims.value});
    auto result =
        softmax.finish(State::from(loops.stream(first.toList(), step)));

    e.store(result.output.to(getElementTypeOrSelf(output)), output, rows);
    if (lse)
      e.store(result.lse, lse, rows);
  });
  return {output, lse};
}
