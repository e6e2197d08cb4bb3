//===- Scoring.cpp - The queries and keys of a selection op ---------------===//

#include "Scoring.h"

#include "../FlashMSAToTile/Buffers.h"

#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flashmsa::selection {

LogicalResult asAttention(ScoringOpInterface op,
                          function_ref<LogicalResult(AttentionOp)> body) {
  SmallVector<Value> operands = {op.getQuery(), op.getKey(), op.getKey()};
  uint32_t kinds = 0;
  for (Clause clause : kClauses) {
    if (Value given = op.getClause(clause)) {
      operands.push_back(given);
      kinds |= 1U << clause;
    }
  }

  OpBuilder builder(op);
  RankedTensorType type = op.getQuery().getType();
  OperationState state(
      op.getLoc(), AttentionOp::getOperationName(), operands,
      {type, type.clone(type.getShape().drop_back(), builder.getF32Type())});
  state.addRegion()->takeBody(op.getMask());
  state.addRegion();
  Operation *before = op->getPrevNode();
  auto attention = cast<AttentionOp>(builder.create(state));
  attention.setOffsetKinds(kinds);
  LogicalResult result = body(attention);

  for (Operation *made = attention; made != before; made = made->getPrevNode())
    if (auto failure = dyn_cast<cf::AssertOp>(made))
      if (StringRef text = failure.getMsg();
          text.consume_front(AttentionOp::getOperationName()))
        failure.setMsg((op->getName().getStringRef() + text).str());
  op.getMask().takeBody(attention.getMask());
  attention.erase();
  return result;
}

void check(Operation *op, Expr condition, const Twine &message) {
  require(condition, op->getName().getStringRef() + ": " + message);
}

Value replaceWithBuffer(Emitter &e, Value result, ArrayRef<Expr> sizes) {
  auto type = cast<RankedTensorType>(result.getType());
  for (auto [axis, known, size] : llvm::enumerate(type.getShape(), sizes))
    if (ShapedType::isStatic(known))
      check(result.getDefiningOp(), eq(size, known),
            "a result's type has the wrong size along axis " + Twine(axis));
  Value buffer = e.allocateResult(type, sizes);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointAfterValue(result);
  result.replaceAllUsesWith(e.toTensor(buffer, type));
  return buffer;
}

static Expr getScale(Emitter &e, ScoringOpInterface op, Value query) {
  if (op.getScale())
    return e(op.getScale()).to(e.getF64Type());
  return 1.0 / e.make<math::SqrtOp>(e.dim(query, kDim).to(e.getF64Type()));
}

Scoring::Scoring(tile::TileEmitter &e, ScoringOpInterface op,
                 Sequences sequences)
    : e(e), mask(op.getMask()), sequences(sequences),
      query(toBuffer(e, op.getQuery())), key(toBuffer(e, op.getKey())),
      dim(std::max(op.getQuery().getType().getDimSize(kDim),
                   op.getKey().getType().getDimSize(kDim))),
      heads(e.dim(query, kHeads)), kvHeads(e.dim(key, kHeads)),
      groupSize(clamp(udiv(heads, max(kvHeads, 1)), 1, kMaxExtent)),
      scale(getScale(e, op, query)) {}

Scoring::Place Scoring::locate(Expr batch, Expr row) const {
  if (!queries.starts)
    return {batch, row, row < queries.getLength(batch)};
  // The first sequence that ends after the row.
  Expr sequence = e.partitionPoint(
      sequences.count, [&](Expr b) { return queries.getStart(b + 1) <= row; });
  Expr within = row - queries.getStart(sequence);
  Expr isUsed =
      e.ifElse((sequence < sequences.count) & (within >= 0),
               [&] { return Exprs{within < queries.getLength(sequence)}; },
               [&] { return Exprs{e.i1(false)}; })[0];
  return {sequence, within, isUsed};
}

Expr Scoring::getBatch(Expr sequence) const {
  return queries.starts ? e.index(0) : sequence;
}

Expr Scoring::holds(ArrayRef<Expr> pair) const {
  return mask.empty() ? e.i1(true) : e.inlineBlock(mask.front(), pair)[0];
}

Expr Scoring::score(ArrayRef<Expr> pair) const {
  Expr b = pair[0], h = pair[1], j = pair[3];
  Exprs q = {getBatch(b), h, queries.getStart(b) + pair[2]};
  Exprs k = {keys.starts ? e.index(0) : b, udiv(h, groupSize),
             keys.getStart(b) + j};
  if (keys.pages) {
    Expr size = e.dim(key, kLength);
    Expr page =
        e.make<memref::LoadOp>(keys.pages, toValues({b, udiv(j, size)}));
    k[kBatch] = clamp(page.to(e.getIndexType()), 0, e.dim(key, kBatch) - 1);
    k[kLength] = urem(j, size);
  }
  Type f64 = e.getF64Type();
  auto addProduct = [&](Expr d, ArrayRef<Expr> sum) -> Exprs {
    auto read = [&](Value data, ArrayRef<Expr> row) {
      return loadElement(data, {row[0], row[1], row[2], d}).to(f64);
    };
    return {e.make<arith::AddFOp>(sum[0], read(query, q) * read(key, k),
                                  arith::FastMathFlags::reassoc)};
  };
  Expr product =
      e.forLoop(0, e.dim(query, kDim), 1, e.constant(f64, 0), addProduct)[0];
  return (scale * product).to(e.getF32Type());
}

int64_t Scoring::getPaddedDim() const { return (dim + 15) / 16 * 16; }

Expr Scoring::loadKeys(Expr sequence, Expr kvHead, Expr first,
                       int64_t rows) const {
  Expr start = keys.getStart(sequence);
  tile::TileEmitter::Address address{
      {keys.starts ? e.index(0) : sequence, kvHead, start + first}};
  if (keys.starts || keys.lengths || keys.pages)
    address.end = start + keys.getLength(sequence);
  address.pages = keys.pages;
  return e.load(key, address, {rows, getPaddedDim()});
}

void Scoring::defineKeySpan(tile::StreamOp stream) const {
  if (!keys.starts && !keys.lengths)
    return;
  e.define(stream.getColumnSpan(), 1, [&](ArrayRef<Expr> b) {
    Exprs span = {keys.getLength(b[0])};
    if (keys.starts)
      span.push_back(keys.getStart(b[0]));
    return span;
  });
}

} // namespace mlir::flashmsa::selection
