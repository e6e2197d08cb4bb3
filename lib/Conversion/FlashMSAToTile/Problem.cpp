//===- Problem.cpp - The operands and sizes of an attention op ------------===//

#include "Problem.h"

#include "Buffers.h"

#include "flashmsa/Analysis/MaskAnalysis.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

TiledAxis Placement::cut(int64_t size) const {
  if (!isPacked())
    return {count, capacity, size};
  auto spans = [this](Expr b) { return Exprs{getSpan(b), getStart(b)}; };
  return {count, capacity, size, spans, /*packed=*/true};
}

Exprs Placement::getIndices(Expr b, Expr head, Expr row) const {
  return {isPacked() ? b.getEmitter().index(0) : b, head, getStart(b) + row};
}

Address Placement::forLoad(Expr b, Expr head, Expr row) const {
  if (isUniform() && !pages)
    return {getIndices(b, head, row)};
  return {getIndices(b, head, row), getStart(b) + getLength(b), pages};
}

void Placement::clearUnowned(ArrayRef<Result> results) const {
  if (!isPacked())
    return;
  constexpr int64_t kRowsAtOnce = 32;
  Emitter &e = count.getEmitter();
  Expr zero = e.index(0), widest = e.index(1);
  auto getColumns = [&](Value buffer) {
    bool isMatrix = cast<MemRefType>(buffer.getType()).getRank() > kDim;
    return isMatrix ? e.dim(buffer, kDim) : Expr();
  };
  for (const Result &result : results)
    if (Expr columns = getColumns(result.buffer))
      widest = max(widest, columns);

  Exprs extents = {e.dim(results.front().buffer, kHeads), e.index(kRowsAtOnce),
                   widest};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    auto clear = [&](Expr row, ArrayRef<Expr>) {
      for (const Result &result : results) {
        Exprs indices = {zero, at[0], row};
        Expr columns = getColumns(result.buffer);
        if (columns)
          indices.push_back(at[2]);
        e.when(columns ? at[2] < columns : eq(at[2], 0), [&] {
          storeElement(e.f32(result.blank), result.buffer, indices);
        });
      }
      return Exprs{};
    };
    Exprs owned = e.ifElse(
        count > 0,
        [&] {
          return Exprs{getStart(zero),
                       getStart(count - 1) + getSpan(count - 1)};
        },
        [&] { return Exprs{zero, zero}; });
    e.forLoop(at[1], owned[0], kRowsAtOnce, {}, clear);
    e.forLoop(owned[1] + at[1], capacity, kRowsAtOnce, {}, clear);
  });
}

Problem::Problem(tile::TileEmitter &e, AttentionOpInterface op, HeadDims dims)
    : e(e), op(op), mask(op.getMask()), score(op.getScore()),
      weight(op.getWeight()), dims(dims), query(toBuffer(e, op.getQuery())),
      key(toBuffer(e, op.getKey())), value(toBuffer(e, op.getValue())),
      element(getElementTypeOrSelf(key)),
      elementBytes(element.getIntOrFloatBitWidth() / 8),
      heads(e.dim(query, kHeads)), kvHeads(e.dim(key, kHeads)),
      groupSize(clamp(udiv(heads, max(kvHeads, 1)), 1, kMaxExtent)),
      scale(op.getScale() ? e(op.getScale()) : e.f32(1 / std::sqrt(dims.key))),
      runsScalarCode(
          !score.empty() || weight ||
          (!mask.empty() && !MaskAnalysis(mask.front()).isLinear())) {
  Sequences sequences(e, op, [&](Value tensor) { return toBuffer(e, tensor); });
  queries = {sequences.queries, sequences.count};
  keys = {sequences.keys, sequences.count};
  for (Clause clause : {kSinks, kQueryScale, kKeyScale, kValueScale})
    if (Value table = op.getClause(clause))
      perHead[clause] = toBuffer(e, table);
}

Expr Problem::read(Clause clause, Expr b, Expr head) const {
  Value table = perHead.lookup(clause);
  if (!table)
    return {};
  // An axis of size 1 is broadcast.
  Exprs at = {b, head};
  if (cast<MemRefType>(table.getType()).getRank() == 1)
    at = {head};
  for (auto [axis, index] : llvm::enumerate(at))
    index = min(index, e.dim(table, static_cast<int64_t>(axis)) - 1);
  return loadElement(table, at);
}
