//===- Choice.cpp - Which columns each row of tiles needs -----------------===//

#include "Choice.h"

using namespace mlir;
using namespace mlir::flashmsa;

Choice::Choice(const Matrix &matrix, int64_t height)
    : matrix(matrix), height(height), mask(matrix.p.mask) {
  Emitter &e = matrix.e;
  bool isGroup = matrix.held == Held::Groups;
  Coordinate down =
      matrix.held == Held::Keys ? Coordinate::Column : Coordinate::Row;
  usesTile = isGroup || mask.dependsOn(mask.choice, down);
  auto blocks = mask.structure->getCommonBlocks(mask.choice, down);
  rowStep = !usesTile            ? height
            : blocks && !isGroup ? std::max<int64_t>(blocks->size, 1)
                                 : 1;
  exact = !usesTile || (rowStep % height == 0 && blocks && !blocks->dividend);

  // A list for all bands cannot follow the other terms.
  SmallVector<Value> terms = mask.choice;
  if (usesTile)
    terms.append(mask.rest);
  usesBatch = mask.dependsOn(terms, Coordinate::Batch) ||
              !matrix.side.isUniform() || !matrix.other.isUniform();
  Expr heads = matrix.heads * matrix.repeats;
  sharingHeads = e.index(1);
  if (!mask.dependsOn(terms, Coordinate::Head))
    sharingHeads = max(heads, 1);
  else if (auto run = mask.structure->getCommonBlocks(terms, Coordinate::Head);
           run && !run->dividend && !isGroup)
    sharingHeads =
        run->size ? e.index(run->size) : e(run->divisor).to(e.getIndexType());

  // With no pairs at all, the mask's tables may be empty.
  Expr batches =
      select(min(matrix.rows, matrix.columns) > 0, matrix.batches, 0);
  extents = {usesBatch ? batches : min(batches, 1),
             ceilDiv(heads, sharingHeads),
             usesTile ? ceilDiv(matrix.rows, height) : e.index(1)};
  if (usesTile && !mask.rest.empty())
    planRest();
}

void Choice::planRest() {
  tile::TileEmitter &e = matrix.e;
  holder = tile::KernelOp::create(e, Value(), tile::ScheduleAttr());
  e.define(holder->getRegion(), 4, [&](ArrayRef<Expr> at) -> Exprs {
    return {mask.emit(mask.rest, matrix.getPair(at[0], at[1], at[2], at[3]))};
  });
  auto cut = [&](const Placement &side, Expr capacity, int64_t size,
                 Expr (Matrix::*count)(Expr) const) {
    TiledAxis::Spans spans;
    if (!side.isUniform())
      spans = [this, count](Expr b) { return Exprs{(matrix.*count)(b)}; };
    return TiledAxis(matrix.batches, capacity, size, spans);
  };
  plan = TilePlan::create(
      rest.emplace(*holder->getBody()),
      {matrix.heads * matrix.repeats,
       cut(matrix.side, matrix.rows, height, &Matrix::countRows),
       cut(matrix.other, matrix.columns, kRun, &Matrix::countColumns)});
}

Exprs Choice::getChooser(Band band) const {
  Expr zero = matrix.e.index(0);
  return {usesBatch ? band.batch : zero, udiv(band.head, sharingHeads),
          usesTile ? band.tile : zero};
}

void Choice::forEach(Bands bands, ArrayRef<Expr> further,
                     function_ref<void(Band, ArrayRef<Expr>)> body) const {
  Exprs all = {extents[0], extents[1], bands.count};
  llvm::append_range(all, further);
  matrix.e.lastingParallel(all, [&](ArrayRef<Expr> at) {
    body({at[0], at[1] * sharingHeads, min(bands.first + at[2], kMaxExtent)},
         at.drop_front(3));
  });
}

Expr Choice::getNumber(Bands bands, Band band) const {
  Exprs at = getChooser(band);
  return (at[0] * extents[1] + at[1]) * bands.count + (at[2] - bands.first);
}

void Choice::forEachRound(function_ref<void(Bands)> body,
                          int64_t multiple) const {
  // 1 GiB, or enough lists to keep a large GPU busy.
  constexpr int64_t kWords = 1 << 28, kLeastLists = 1024;
  Emitter &e = matrix.e;
  Expr tiles = extents[2], size = e.index(matrix.p.listTiles);
  if (!matrix.p.listTiles) {
    Expr lists = max(udiv(kWords, max(matrix.columns, 1)), kLeastLists);
    Expr most = max(udiv(lists, max(extents[0] * extents[1], 1)), 1);
    Expr rounds = max(ceilDiv(tiles, most), 1);
    size = max(ceilDiv(tiles, rounds * multiple), 1) * multiple;
  }
  e.forRange(0, tiles, size, [&](Expr counter) {
    Expr first = clamp(counter, 0, kMaxExtent);
    body({first, clamp(tiles - first, 1, size)});
  });
}

Verdict Choice::ask(Band band, Expr column) const {
  Emitter &e = matrix.e;
  Expr first = band.tile * height;
  auto holds = [&](Expr row) {
    return mask.emit(mask.choice,
                     matrix.getPair(band.batch, band.head, row, column));
  };
  if (exact) {
    Expr only = holds(first);
    return {only, only};
  }
  Expr last = max(min(first + height, matrix.countRows(band.batch)) - 1, first);
  auto sample = [&](Expr row, ArrayRef<Expr> before) -> Exprs {
    Expr now = holds(min(row, last));
    return {before[0] | now, before[1] & now};
  };
  Exprs flags = {e.i1(false), e.i1(true)};
  if (rowStep == 1)
    flags = e.forLoop(first, last + 1, 1, flags, sample);
  else
    for (int64_t offset = 0; offset < height - 1 + rowStep; offset += rowStep)
      flags = sample(first + offset, flags);
  return {flags[0], flags[1]};
}

Verdict Choice::askRest(Band band, Expr run) const {
  Emitter &e = matrix.e;
  Expr exists = (band.tile * height < matrix.countRows(band.batch)) &
                (run * kRun < matrix.countColumns(band.batch));
  if (!plan)
    return {exists, e.i1(mask.rest.empty())};
  auto [some, all] =
      plan->emitVerdict(band.batch, band.head, band.tile, {run, run});
  return {exists & some, all};
}
