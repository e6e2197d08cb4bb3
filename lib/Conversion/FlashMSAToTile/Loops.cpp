//===- Loops.cpp - Hold a tile, stream the other side ---------------------===//

#include "Loops.h"

#include "Buffers.h"

#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::GridOp;
using tile::Shape;
using tile::StreamOp;

static Expr isWithin(Expr length, Loops::Lengths lengths) {
  return (length >= lengths.least) & (length <= lengths.most);
}

Loops::Loops(const Problem &problem, Held held, Shape shape, bool splits,
             Lengths lengths)
    : e(problem.e), shape(shape), p(problem), held(held), lengths(lengths),
      side(held == Held::Keys ? p.keys : p.queries),
      other(held == Held::Keys ? p.queries : p.keys),
      heldHeads(held == Held::Groups ? p.groupSize : e.index(1)),
      batches(side.count), heads(held == Held::Queries ? p.heads : p.kvHeads),
      rows(side.capacity), columns(other.capacity),
      repeats(held == Held::Keys ? p.groupSize : e.index(1)) {
  if (held == Held::Keys)
    columns = select(p.heads > 0, columns, 0);
  if (lengths.least > 0 || lengths.most < kMaxExtent) {
    Expr isNeeded =
        side.isPacked() ? rows >= lengths.least : isWithin(rows, lengths);
    batches = select(isNeeded, batches, 0);
  }
  if (held == Held::Groups) {
    rows = min(rows, lengths.most) * min(p.heads, heldHeads);
    require(rows <= kMaxExtent,
            "the queries of one key head are too many for the short kernel");
  }
  if (!splits)
    return;
  // Only queries that are held head by head keep their packing.
  Expr tiles = batches * ceilDiv(rows, shape.rows);
  if (side.isPacked() && held != Held::Groups)
    tiles = min(batches, 1) * side.cut(shape.rows).getEntriesInLayer();
  ledger.emplace(tile::Ledger::create(
      tiles * heads, ceilDiv(columns, shape.columns) * repeats));
}

Expr Loops::countOwned(Expr b) const {
  Expr span = side.getSpan(b);
  if (lengths.least > 0 || lengths.most < kMaxExtent)
    span = select(isWithin(span, lengths), span, 0);
  return span * heldHeads;
}

std::pair<Expr, Expr> Loops::unfold(Expr head, Expr row) const {
  if (held != Held::Groups)
    return {head, row};
  return {min(head * heldHeads + urem(row, heldHeads), kMaxExtent),
          udiv(row, heldHeads)};
}

Pair Loops::getPair(Expr batch, Expr head, Expr row, Expr column) const {
  if (held == Held::Keys)
    return {batch, head, column, row};
  auto [ownHead, query] = unfold(head, row);
  return {batch, ownHead, query, column};
}

Expr Pairs::map(ArrayRef<Expr> inputs,
                function_ref<Expr(const Pair &, ArrayRef<Expr>)> body) const {
  tile::TileEmitter &e = loops.e;
  Exprs all = {e.iota(firstRow, {loops.shape.rows, 1}),
               e.iota(firstColumn, {1, loops.shape.columns})};
  llvm::append_range(all, inputs);
  return e.map(all, loops.shape, [&](ArrayRef<Expr> x) {
    return body(loops.getPair(batch, head, x[0], x[1]), x.drop_front(2));
  });
}

/// Gives `region` a span of `side`, unless it is uniform.
static void defineSpan(tile::TileEmitter &e, Region &region,
                       const Placement &side, bool keepsPacking,
                       function_ref<Expr(Expr)> getLength) {
  if (side.isUniform())
    return;
  e.define(region, 1, [&](ArrayRef<Expr> b) {
    Exprs span = {getLength(b[0])};
    if (side.isPacked() && keepsPacking)
      span.push_back(side.getStart(b[0]));
    return span;
  });
}

void Loops::forEachHeldTile(int64_t bytes, function_ref<void(Corner)> body) {
  Expr sharers = held == Held::Queries ? p.groupSize : e.index(1);
  Expr streamed = columns * repeats * bytes;

  auto kernel = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  OpBuilder::InsertionGuard guard(e);
  e.createBlock(&kernel.getRegion());
  auto grid = GridOp::create(e, batches, heads, rows, sharers, streamed,
                             ledger ? ledger->getBuffer() : Value(),
                             /*parts=*/Value(), shape.rows);
  if (side.isPacked())
    defineSpan(e, grid.getSpan(), side, held != Held::Groups,
               [&](Expr b) { return countOwned(b); });
  e.define(grid.getBody(), grid.getNumArguments(), [&](ArrayRef<Expr> at) {
    corner = {at[GridOp::kBatch], at[GridOp::kHead],
              at[GridOp::kTile] * shape.rows};
    if (ledger) {
      part = at[GridOp::kPart];
      parts = at[GridOp::kParts];
      slot = at[GridOp::kSlot];
    }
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
  defineSpan(e, loop.getRowSpan(), side, held != Held::Groups,
             [&](Expr b) { return min(countUsed(b), countOwned(b)); });
  defineSpan(e, loop.getColumnSpan(), other, /*keepsPacking=*/true,
             [&](Expr b) { return min(other.getLength(b), columns); });
  if (!p.mask.empty())
    e.define(loop.getMask(), 4, [&](ArrayRef<Expr> at) {
      return e.inlineBlock(p.mask.front(),
                           getPair(at[0], at[1], at[2], at[3]).toList());
    });

  SmallVector<Type> types(2, e.getIndexType());
  types.append(2, e.getI1Type());
  llvm::append_range(types, state);
  e.define(loop.getBody(), types, [&](ArrayRef<Expr> x) {
    Expr head = held == Held::Keys ? x[StreamOp::kHead] : corner.head;
    return step({*this, corner.batch, head, corner.row,
                 x[StreamOp::kTile] * shape.columns},
                x.drop_front(StreamOp::kNumLeading));
  });
  return e.wrap(loop.getResults());
}

Expr Loops::mapRows(function_ref<Expr(Expr)> body) const {
  Shape column{shape.rows, 1};
  return e.map(e.iota(corner.row, column), column,
               [&](ArrayRef<Expr> row) { return body(row[0]); });
}

Expr Loops::forHeads(function_ref<Expr(Expr)> get) const {
  if (held != Held::Groups)
    return get(corner.head);
  return mapRows([&](Expr row) { return get(unfold(corner.head, row).first); });
}

SmallVector<Value> Loops::getRowIndices() const {
  Exprs first = side.getIndices(corner.batch, corner.head, e.index(0));
  return {e.broadcast(first[kBatch], {shape.rows, 1}),
          e.broadcast(forHeads(std::identity()), {shape.rows, 1}),
          mapRows([&](Expr row) {
            return first[kLength] + unfold(corner.head, row).second;
          })};
}

Expr Loops::load(Value buffer, int64_t width) const {
  if (held == Held::Groups)
    return gather(buffer, width);
  return e.load(buffer, side.forLoad(corner.batch, corner.head, corner.row),
                {shape.rows, width});
}

Expr Loops::gather(Value buffer, int64_t width) const {
  Expr used = countUsed(corner.batch);
  return e.make<tile::GatherOp>(
      e.getTileType({shape.rows, width}, getElementTypeOrSelf(buffer)), buffer,
      mapRows([&](Expr row) { return row < used; }), getRowIndices());
}

void Loops::store(Corner at, Expr row, Expr column, Expr value,
                  Placement::Result result) const {
  if (side.hasUnusedRows())
    value = select(at.row + row < countUsed(at.batch), value, result.blank);
  auto [head, position] = unfold(at.head, at.row + row);
  Exprs indices = side.getIndices(at.batch, head, position);
  if (cast<MemRefType>(result.buffer.getType()).getRank() > kDim)
    indices.push_back(column);
  storeElement(value, result.buffer, indices);
}

void Loops::store(Expr tile, Placement::Result result) const {
  auto isBelow = [&](Expr end) {
    return mapRows([&](Expr row) { return row < end; });
  };
  if (side.hasUnusedRows())
    tile = select(isBelow(countUsed(corner.batch)), tile, result.blank);
  tile = tile.to(getElementTypeOrSelf(result.buffer));
  if (held == Held::Groups) {
    tile::ScatterOp::create(e, tile, result.buffer,
                            isBelow(countOwned(corner.batch)), getRowIndices());
    return;
  }
  Address address{side.getIndices(corner.batch, corner.head, corner.row)};
  if (side.isPacked())
    address.end = side.getStart(corner.batch) + side.getSpan(corner.batch);
  e.store(tile, result.buffer, address);
}
