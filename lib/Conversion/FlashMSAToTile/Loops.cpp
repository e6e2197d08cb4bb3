//===- Loops.cpp - Hold a tile, stream the other side ---------------------===//

#include "Loops.h"

#include "Buffers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::GridOp;
using tile::Shape;
using tile::StreamOp;

Loops::Loops(const Matrix &matrix, Shape shape, Options given)
    : Matrix(matrix), shape(shape), options(std::move(given)) {
  if (options.bands.first) {
    firstRow = min(options.bands.first * shape.rows, kMaxExtent);
    rows = clamp(min(rows - firstRow, options.bands.count * shape.rows), 0,
                 kMaxExtent);
  }
  if (options.firstHead) {
    heads = options.headCount;
    repeats = e.index(1);
  }
  if (!options.splits || !p.maySplit)
    return;
  // Only queries that are held head by head keep their packing.
  Expr tiles = batches * ceilDiv(rows, shape.rows);
  if (side.isPacked() && held != Held::Groups)
    tiles = min(batches, 1) * side.cut(shape.rows).getEntriesInLayer();
  ledger.emplace(tile::Ledger::create(
      tiles * heads, ceilDiv(columns, shape.columns) * repeats,
      /*areEqual=*/p.mask.isEmpty() && !options.keeps && side.isUniform() &&
          other.isUniform()));
}

void Loops::forEachRound(const Matrix &matrix, Shape shape, Options options,
                         function_ref<void(Loops &)> body) {
  auto emit = [&] {
    Loops loops(matrix, shape, options);
    body(loops);
  };
  if (!matrix.listsColumns())
    return emit();
  Choice choice(matrix, shape.rows);
  auto emitListed = [&](Bands bands) {
    Lists lists(choice, shape.columns, bands);
    options.lists = &lists;
    emit();
  };
  if (!choice.needsRounds())
    return emitListed({matrix.e.index(0), choice.getExtents()[2]});
  choice.forEachRound([&](Bands bands) { emitListed(options.bands = bands); });
}

Expr Loops::getStreamedRow(Expr head, Expr column) const {
  return options.lists ? max(options.lists->read(getBand(head), column), 0)
                       : column;
}

Pair Loops::getStreamedPair(Expr b, Expr head, Expr row, Expr column) const {
  return getPair(b, head, row, getStreamedRow(head, column));
}

Expr Loops::emitMask(Expr b, Expr head, Expr row, Expr column) const {
  const Lists *lists = options.lists;
  SmallVector<Value> terms = p.mask.rest;
  if (!lists || !lists->choice.isExact())
    terms.append(p.mask.choice);
  Pair pair = getStreamedPair(b, head, row, column);
  Expr holds = p.mask.emit(terms, pair);
  if (lists)
    holds = holds & (column < lists->getLength(getBand(head)));
  return options.keeps ? holds & options.keeps(pair) : holds;
}

Exprs Pairs::getCoordinates() const {
  auto [height, width] = loops.shape;
  return {loops.e.iota(firstRow,
                       isTransposed ? Shape{1, height} : Shape{height, 1}),
          loops.e.iota(firstColumn,
                       isTransposed ? Shape{width, 1} : Shape{1, width})};
}

Expr Pairs::map(ArrayRef<Expr> inputs,
                function_ref<Expr(const Pair &, ArrayRef<Expr>)> body) const {
  Exprs all = getCoordinates();
  llvm::append_range(all, inputs);
  return loops.e.map(
      all, tile::getShape(inputs.front().getType()), [&](ArrayRef<Expr> x) {
        return body(loops.getStreamedPair(batch, head, x[0], x[1]),
                    x.drop_front(2));
      });
}

Expr Pairs::mapStreamed(function_ref<Expr(Expr)> body) const {
  Shape column{loops.shape.columns, 1};
  return loops.e.map(
      loops.e.iota(firstColumn, column), column,
      [&](ArrayRef<Expr> x) { return body(loops.getStreamedRow(head, x[0])); });
}

Expr Pairs::mask(Expr source, Expr fill) const {
  tile::TileEmitter &e = loops.e;
  if (!isTransposed)
    return e.make<tile::MaskedOp>(source, fill);
  auto test = [&](ArrayRef<Expr> x) {
    Expr exists = x[0] < loops.countRows(batch);
    return select(exists & loops.emitMask(batch, head, x[0], x[1]), x[2], fill);
  };
  auto masked = [&]() -> Exprs {
    Exprs all = getCoordinates();
    all.push_back(source);
    return {e.map(all, tile::getShape(source.getType()), test)};
  };
  return e.ifElse(isPartial, masked, [&] { return Exprs{source}; })[0];
}

Address Pairs::locate(const Address &first, Expr ownHead) const {
  const Lists *lists = loops.options.lists;
  if (!lists)
    return advance(first, ownHead, firstColumn);
  return {.indices = {batch, ownHead,
                      lists->locate(loops.getBand(head), firstColumn)},
          .list = lists->entries};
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
  if (options.lists)
    e.define(grid.getCost(), 4, [&](ArrayRef<Expr> x) -> Exprs {
      Expr length = e.index(0);
      for (Expr tile : x.drop_front(2))
        length = length + options.lists->getLength(
                              {x[0], getHead(x[1] * repeats), getTile(tile)});
      return {udiv(length, shape.columns).to(e.getI32Type())};
    });
  e.define(grid.getBody(), grid.getNumArguments(), [&](ArrayRef<Expr> at) {
    gridTile = at[GridOp::kTile];
    corner = {at[GridOp::kBatch], at[GridOp::kHead],
              getRow(gridTile * shape.rows)};
    if (options.firstHead)
      corner.head = p.getKvHead(getHead(corner.head));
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
                               shape.rows, shape.columns, options.descends,
                               options.interleaves, options.skipsFull);
  defineSpan(e, loop.getRowSpan(), side, held != Held::Groups, [&](Expr b) {
    return firstRow ? clamp(countRows(b) - firstRow, 0, rows) : countRows(b);
  });
  defineSpan(e, loop.getColumnSpan(), other, /*keepsPacking=*/true,
             [&](Expr b) { return countColumns(b); });
  if (!p.mask.isEmpty() || options.keeps)
    e.define(loop.getMask(), 4, [&](ArrayRef<Expr> at) -> Exprs {
      return {emitMask(at[0], getHead(at[1]), getRow(at[2]), at[3])};
    });
  if (options.lists)
    e.define(loop.getVerdict(), 3, [&](ArrayRef<Expr> x) -> Exprs {
      auto [some, all] =
          options.lists->ask(getBand(getHead(x[0])), {x[1], x[2]});
      Expr exists = getRow(gridTile * shape.rows) < countRows(corner.batch);
      return {some & exists, all};
    });

  SmallVector<Type> types(2, e.getIndexType());
  types.append(2, e.getI1Type());
  llvm::append_range(types, state);
  e.define(loop.getBody(), types, [&](ArrayRef<Expr> x) {
    Expr head = held == Held::Keys ? getHead(x[StreamOp::kHead]) : corner.head;
    return step({*this, corner.batch, head, corner.row,
                 x[StreamOp::kTile] * shape.columns, x[StreamOp::kPartial]},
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
            return side.getIndices(corner.batch, corner.head,
                                   unfold(corner.head, row).second)[kLength];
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
  e.store(tile, result.buffer,
          side.forStore(corner.batch, corner.head, corner.row));
}
