//===- Parts.cpp - What the parts of a split tile leave behind ------------===//

#include "Parts.h"

#include "Buffers.h"

using namespace mlir;
using namespace mlir::flashmsa;

Parts::Parts(const Loops &loops, ArrayRef<int64_t> columns)
    : loops(loops), e(loops.e), columns(columns) {
  for (int64_t count : columns)
    buffers.push_back(e.allocate(loops.ledger->getSlots() * loops.shape.rows,
                                 count, e.getF32Type()));
}

void Parts::keepOr(ArrayRef<Expr> tiles, function_ref<void()> finish) const {
  auto keep = [&] {
    Expr first = loops.slot * loops.shape.rows;
    Expr end = first + loops.countOwned(loops.corner.batch) - loops.corner.row;
    for (auto [tile, buffer] : llvm::zip_equal(tiles, buffers))
      e.store(tile, buffer, {{first}, end});
    return Exprs{};
  };
  e.ifElse(loops.parts > 1, keep, [&] {
    finish();
    return Exprs{};
  });
}

Exprs Parts::load(Expr slot, Expr row, Expr column) const {
  Exprs elements;
  for (auto [count, buffer] : llvm::zip(columns, buffers))
    elements.push_back(loadElement(
        buffer, {slot * loops.shape.rows + row, min(column, count - 1)}));
  return elements;
}

void Parts::join(ArrayRef<Expr> initial, Fold fold,
                 function_ref<void(ArrayRef<Expr>, Store)> finish) const {
  // Each slot lends its tile this many threads, which take this many parts in
  // a step so that their loads overlap.
  constexpr int64_t kThreads = 512, kPartsAtOnce = 8;
  int64_t width = *llvm::max_element(columns);

  auto joinElement = [&](Corner corner, Expr firstSlot, Expr parts, Expr n) {
    Expr row = udiv(n, width), column = urem(n, width);
    auto step = [&](Expr first, ArrayRef<Expr> before) {
      SmallVector<Exprs> loaded;
      for (int64_t offset : llvm::seq(kPartsAtOnce))
        loaded.push_back(
            load(firstSlot + min(first + offset, parts - 1), row, column));
      Exprs state(before);
      for (auto [offset, elements] : llvm::enumerate(loaded))
        state = fold(state, elements, first + offset < parts);
      return state;
    };
    finish(e.forLoop(0, parts, kPartsAtOnce, initial, step),
           [&](Expr value, Placement::Result result) {
             Exprs sizes = getSizes(e, result.buffer);
             e.when(column < (sizes.size() > kDim ? sizes[kDim] : e.index(1)),
                    [&] { loops.store(corner, row, column, value, result); });
           });
  };

  Exprs extents = {loops.ledger->getSlots(), e.index(kThreads)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    tile::Ledger::Row own = loops.ledger->load(at[0]);
    e.when(own.parts > 0, [&] {
      Corner corner{own.batch, own.head, own.tile * loops.shape.rows};
      Expr rows =
          min(loops.countOwned(own.batch) - corner.row, loops.shape.rows);
      e.forLoop(own.part * kThreads + at[1], rows * width, own.parts * kThreads,
                {}, [&](Expr n, ArrayRef<Expr>) {
                  joinElement(corner, at[0] - own.part, own.parts, n);
                  return Exprs{};
                });
    });
  });
}
