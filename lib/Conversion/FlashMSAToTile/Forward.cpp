//===- Forward.cpp - The forward pass as a tile program -------------------===//

#include "Forward.h"

#include "Buffers.h"
#include "OnlineSoftmax.h"
#include "Scores.h"

#include "flashmsa/Analysis/MaskAnalysis.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::Shape;

/// Tiles are padded with zeros to a whole step of a matrix instruction.
static int64_t pad(int64_t dim) { return (dim + 15) / 16 * 16; }

tile::Footprint flashmsa::getForwardFootprint(AttentionOp op, HeadDims dims) {
  return {.held = {pad(dims.key)},
          .streamed = {pad(dims.key), pad(dims.value)},
          .accumulated = pad(dims.value),
          .runsScalarCode =
              !op.getScore().empty() ||
              (!op.getMask().empty() &&
               !MaskAnalysis(op.getMask().front()).isClosedForm())};
}

namespace {

class Forward {
public:
  Forward(AttentionOp op, HeadDims dims, Shape shape, unsigned slack)
      : op(op), e(op), dims(dims), shape(shape), scores(e, op, dims.key),
        softmax(e, scores.getUnit(), slack) {}

  void emit();

private:
  void emitRowOfTiles(Expr batch, Expr head, Expr firstQuery);
  Exprs stream(ArrayRef<Expr> inits,
               function_ref<Exprs(Expr firstKey, ArrayRef<Expr>)> step);

  AttentionOp op;
  tile::TileEmitter e;
  HeadDims dims;
  Shape shape;
  Scores scores;
  OnlineSoftmax softmax;
  Value query, key, value, output, lse;
  Expr queries, keys, groupSize;
};

} // namespace

void Forward::emitRowOfTiles(Expr batch, Expr head, Expr firstQuery) {
  Type element = getElementTypeOrSelf(value);
  Expr kvHead = udiv(head, groupSize);
  Expr q =
      e.load(query, {batch, head, firstQuery}, {shape.rows, pad(dims.key)});

  auto step = [&](Expr firstKey, ArrayRef<Expr> state) {
    Exprs at = {batch, kvHead, firstKey};
    Expr k = e.load(key, at, {shape.columns, pad(dims.key)});
    Expr s =
        scores.apply(e.dotTransposed(q, k), batch, head, firstQuery, firstKey);
    s = e.make<tile::MaskedOp>(s, e.f32(-INFINITY));
    auto v = [&] {
      return e.load(value, at, {shape.columns, pad(dims.value)});
    };
    return softmax.update(OnlineSoftmax::State::from(state), s, element, v)
        .toList();
  };
  Exprs state =
      stream(softmax.start({shape.rows, pad(dims.value)}).toList(), step);

  auto result = softmax.finish(OnlineSoftmax::State::from(state));
  e.store(result.output.to(getElementTypeOrSelf(output)), output,
          {batch, head, firstQuery});
  if (lse)
    e.store(result.lse, lse, {batch, head, firstQuery});
}

Exprs Forward::stream(ArrayRef<Expr> inits,
                      function_ref<Exprs(Expr, ArrayRef<Expr>)> step) {
  SmallVector<Value> values = toValues(inits);
  SmallVector<Type> types = {e.getIndexType(), e.getI1Type(), e.getI1Type()};
  llvm::append_range(types, ValueRange(values).getTypes());
  auto loop = tile::StreamOp::create(e, TypeRange(ValueRange(values)), queries,
                                     keys, values, shape.rows, shape.columns);
  if (!op.getMask().empty())
    e.define(loop.getMask(), 4, [&](ArrayRef<Expr> at) {
      return e.inlineBlock(op.getMask().front(), at);
    });
  e.define(loop.getBody(), types, [&](ArrayRef<Expr> x) {
    return step(x[tile::StreamOp::kTile] * shape.columns,
                x.drop_front(tile::StreamOp::kNumLeading));
  });
  return e.wrap(loop.getResults());
}

void Forward::emit() {
  query = toBuffer(e, op.getQuery());
  key = toBuffer(e, op.getKey());
  value = toBuffer(e, op.getValue());
  Expr batches = e.dim(query, kBatch), heads = e.dim(query, kHeads);
  queries = e.dim(query, kLength);
  keys = e.dim(key, kLength);
  groupSize = clamp(udiv(heads, max(e.dim(key, kHeads), 1)), 1, kMaxExtent);

  output = allocateResult(e, op.getOutput().getType(),
                          {batches, heads, queries, e.index(dims.value)});
  if (!op.getLse().use_empty())
    lse = allocateResult(e, op.getLse().getType(), {batches, heads, queries});

  Expr tiles = ceilDiv(queries, shape.rows);
  Expr bytes = keys * ((dims.key + dims.value) *
                       op.getKey().getType().getElementTypeBitWidth() / 8);
  auto kernel = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  e.createBlock(&kernel.getRegion());
  auto grid = tile::GridOp::create(e, batches, heads, tiles, groupSize, bytes);
  e.define(grid.getBody(), 3, [&](ArrayRef<Expr> at) {
    emitRowOfTiles(at[0], at[1], at[2] * shape.rows);
    return Exprs{};
  });

  e.setInsertionPoint(op);
  op.getOutput().replaceAllUsesWith(
      toTensor(e, op.getOutput().getType(), output));
  if (lse)
    op.getLse().replaceAllUsesWith(toTensor(e, op.getLse().getType(), lse));
  op.erase();
}

void flashmsa::emitForward(AttentionOp op, HeadDims dims, Shape shape,
                           unsigned slack) {
  Forward(op, dims, shape, slack).emit();
}
