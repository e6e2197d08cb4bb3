//===- Parts.cpp - What the parts of a split tile leave behind ------------===//

#include "Parts.h"

#include "Buffers.h"

using namespace mlir;
using namespace mlir::flashmsa;

/// A join loads so many parts in a step, so that the loads overlap. It may read
/// past the last slot.
constexpr int64_t kPartsAtOnce = 8;

Parts::Parts(const Loops &loops, ArrayRef<int64_t> columns)
    : loops(loops), e(loops.e), columns(columns) {
  if (!loops.ledger)
    return;
  Expr slots = loops.ledger->getSlots();
  Expr rows = select(slots > 0, slots + kPartsAtOnce, 0) * loops.shape.rows;
  for (int64_t count : columns)
    buffers.push_back(e.allocate(rows, count, e.getF32Type()));
}

void Parts::keepOr(ArrayRef<Expr> tiles, function_ref<void()> finish) const {
  if (!loops.ledger)
    return finish();
  auto keep = [&] {
    Expr first = loops.slot * loops.shape.rows;
    Expr end = first + loops.countOwned(loops.corner.batch) - loops.corner.row;
    for (auto [tile, buffer] : llvm::zip_equal(tiles, buffers))
      e.store(tile, buffer, {{first}, end}).setSeldom(true);
    return Exprs{};
  };
  e.ifElse(loops.parts > 1, keep, [&] {
    finish();
    return Exprs{};
  });
}

void Parts::join(ArrayRef<Expr> nothing, Fold fold,
                 function_ref<void(ArrayRef<Expr>, Store)> finish) const {
  if (!loops.ledger)
    return;
  // Each slot lends its tile this many threads.
  int64_t threads = loops.held == Held::Groups ? 256 : 512;
  int64_t width = *llvm::max_element(columns);

  auto joinElement = [&](Corner corner, Expr firstSlot, Expr parts, Expr n) {
    Expr row = udiv(n, width), column = urem(n, width);
    auto step = [&](Expr first, ArrayRef<Expr> before) {
      Expr top = (firstSlot + first) * loops.shape.rows + row;
      Expr left = (parts - first).to(e.getI32Type());
      SmallVector<Exprs> loaded(kPartsAtOnce);
      for (int64_t part : llvm::seq(kPartsAtOnce))
        for (auto [count, buffer, none] : llvm::zip(columns, buffers, nothing))
          loaded[part].push_back(
              select(part < left,
                     loadElement(buffer, {top + part * loops.shape.rows,
                                          min(column, count - 1)}),
                     none));
      Exprs state(before);
      for (const Exprs &part : loaded)
        state = fold(state, part);
      return state;
    };
    finish(e.forLoop(0, parts, kPartsAtOnce, nothing, step),
           [&](Expr value, Placement::Result result) {
             Exprs sizes = getSizes(e, result.buffer);
             e.when(column < (sizes.size() > kDim ? sizes[kDim] : e.index(1)),
                    [&] { loops.store(corner, row, column, value, result); });
           });
  };

  Exprs extents = {loops.ledger->getSlots(), e.index(threads)};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    tile::Ledger::Row own = loops.ledger->load(at[0]);
    e.when(own.parts > 0, [&] {
      Corner corner{own.batch, own.head,
                    loops.getRow(own.tile * loops.shape.rows)};
      Expr rows =
          min(loops.countOwned(own.batch) - corner.row, loops.shape.rows);
      e.forRange(
          own.part * threads + at[1], rows * width, own.parts * threads,
          [&](Expr n) { joinElement(corner, at[0] - own.part, own.parts, n); });
    });
  });
}
