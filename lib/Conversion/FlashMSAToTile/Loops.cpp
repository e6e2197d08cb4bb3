//===- Loops.cpp - Hold a tile, stream the other side ---------------------===//

#include "Loops.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::Shape;
using tile::StreamOp;

static Shape getAxis(Shape shape, bool isRows) {
  return isRows ? Shape{shape.rows, 1} : Shape{1, shape.columns};
}

Expr Pairs::getQueries(tile::TileEmitter &e) const {
  return e.iota(firstQuery, getAxis(shape, held == Held::Queries));
}

Expr Pairs::getKeys(tile::TileEmitter &e) const {
  return e.iota(firstKey, getAxis(shape, held == Held::Keys));
}

void Loops::forEachHeldTile(int64_t bytes,
                            function_ref<void(ArrayRef<Expr>)> body) {
  const Problem &p = problem;
  Expr heads = p.heads, sharers = p.groupSize;
  rows = p.queries;
  columns = p.keys;
  repeats = e.index(1);
  if (held == Held::Keys) {
    heads = p.kvHeads;
    rows = p.keys;
    columns = select(p.heads > 0, p.queries, 0);
    std::swap(sharers, repeats);
  }
  Expr tiles = ceilDiv(rows, shape.rows), streamed = columns * repeats * bytes;

  auto kernel = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  OpBuilder::InsertionGuard guard(e);
  e.createBlock(&kernel.getRegion());
  auto grid =
      tile::GridOp::create(e, p.batches, heads, tiles, sharers, streamed);
  e.define(grid.getBody(), 3, [&](ArrayRef<Expr> at) {
    corner = {at[0], at[1], at[2] * shape.rows};
    body(corner);
    return Exprs{};
  });
}

Exprs Loops::stream(ArrayRef<Expr> inits,
                    function_ref<Exprs(const Pairs &, ArrayRef<Expr>)> step) {
  SmallVector<Value> values = toValues(inits);
  TypeRange state = ValueRange(values).getTypes();
  auto loop = StreamOp::create(e, state, rows, columns, repeats, values,
                               shape.rows, shape.columns);
  // From (batch, head, row, column) to (batch, head, query, key).
  auto orient = [&](Exprs at) {
    if (held == Held::Keys)
      std::swap(at[2], at[3]);
    return at;
  };

  if (!problem.mask.empty())
    e.define(loop.getMask(), 4, [&](ArrayRef<Expr> at) {
      return e.inlineBlock(problem.mask.front(), orient(Exprs(at)));
    });

  SmallVector<Type> types(2, e.getIndexType());
  types.append(2, e.getI1Type());
  llvm::append_range(types, state);
  e.define(loop.getBody(), types, [&](ArrayRef<Expr> x) {
    Exprs at =
        orient({corner[0], held == Held::Keys ? x[StreamOp::kHead] : corner[1],
                corner[2], x[StreamOp::kTile] * shape.columns});
    return step({held, shape, at[0], at[1], at[2], at[3]},
                x.drop_front(StreamOp::kNumLeading));
  });
  return e.wrap(loop.getResults());
}
