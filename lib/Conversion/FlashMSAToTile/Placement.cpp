//===- Placement.cpp - Where the rows of each sequence lie ----------------===//

#include "Placement.h"

#include "Buffers.h"

using namespace mlir;
using namespace mlir::flashmsa;

void Placement::fold(int64_t period, Expr newClasses, FirstRow newGetFirst) {
  step = period;
  classes = newClasses;
  getFirst = std::move(newGetFirst);
  count = count * classes;
  capacity = ceilDiv(capacity, step);
}

Expr Placement::getSequence(Expr b) const {
  return step == 1 ? b : udiv(b, classes);
}

Expr Placement::getPosition(Expr b, Expr row) const {
  if (step == 1)
    return row;
  return getFirst(getSequence(b), urem(b, classes)) + row * step;
}

Expr Placement::getShare(Expr b, Expr rows) const {
  if (step == 1)
    return rows;
  Expr first = getPosition(b, b.getEmitter().index(0));
  return udiv(rows + (step - 1) - first, step);
}

Expr Placement::getSpan(Expr b) const {
  return getShare(b, side.getSpan(getSequence(b)));
}

Expr Placement::getLength(Expr b) const {
  return getShare(b, side.getLength(getSequence(b)));
}

TiledAxis Placement::cut(int64_t size) const {
  if (step > 1)
    return {count, capacity, size,
            [this](Expr b) { return Exprs{getSpan(b)}; }};
  if (!isPacked())
    return {count, capacity, size};
  auto spans = [this](Expr b) { return Exprs{getSpan(b), getStart(b)}; };
  return {count, capacity, size, spans, /*packed=*/true};
}

Exprs Placement::getIndices(Expr b, Expr head, Expr row) const {
  return {isPacked() ? b.getEmitter().index(0) : getSequence(b), head,
          getStart(b) + getPosition(b, row)};
}

Address Placement::forLoad(Expr b, Expr head, Expr row) const {
  if (isUniform() && !side.pages)
    return {getIndices(b, head, row)};
  return {.indices = getIndices(b, head, row),
          .end = getStart(b) + side.getLength(getSequence(b)),
          .pages = side.pages,
          .step = step};
}

Address Placement::forStore(Expr b, Expr head, Expr row) const {
  if (!isPacked() && step == 1)
    return {getIndices(b, head, row)};
  return {.indices = getIndices(b, head, row),
          .end = getStart(b) + side.getSpan(getSequence(b)),
          .step = step};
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
    auto clear = [&](Expr row) {
      for (const Result &result : results) {
        Exprs indices = {zero, at[0], row};
        Expr columns = getColumns(result.buffer);
        if (columns)
          indices.push_back(at[2]);
        e.when(columns ? at[2] < columns : eq(at[2], 0), [&] {
          storeElement(e.f32(result.blank), result.buffer, indices);
        });
      }
    };
    Exprs owned = e.ifElse(
        count > 0,
        [&] {
          return Exprs{getStart(zero),
                       getStart(count - 1) + getSpan(count - 1)};
        },
        [&] { return Exprs{zero, zero}; });
    e.forRange(at[1], owned[0], kRowsAtOnce, clear);
    e.forRange(owned[1] + at[1], capacity, kRowsAtOnce, clear);
  });
}
