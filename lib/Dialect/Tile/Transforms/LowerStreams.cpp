//===- LowerStreams.cpp - A warp's search for live tiles ------------------===//

#include "PassDetail.h"

#include "flashmsa/Dialect/Tile/Transforms/Search.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILELOWERSTREAMS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

/// The tiles that one round of questions about groups covers.
constexpr int64_t kSweep = kWarpSize * kWarpSize;

static Expr lowestBit(Expr bits) {
  return bits.getEmitter().make<math::CountTrailingZerosOp>(bits);
}

static Expr withoutLowestBit(Expr bits) { return bits & (bits - 1); }

Search::Search(Emitter &e, StreamOp stream)
    : e(e), verdict(stream.getVerdict()), grid(stream.getParentOp()),
      descends(stream.getDescending()),
      interleaves(stream.getInterleaved() &&
                  !matchPattern(stream.getRepeats(), m_One()) &&
                  (verdict.empty() || verdict.getArgument(0).use_empty())),
      firstHead(e(grid.get(GridOp::kHead)) * e(stream.getRepeats())),
      repeats(e(stream.getRepeats()).to(e.getI32Type())),
      tiles(getColumns(e, stream)
                .getTiles(e(grid.get(GridOp::kBatch)))
                .to(e.getI32Type())),
      lane(e.make<gpu::LaneIdOp>(e.getIndexAttr(kWarpSize)).to(e.getI32Type())),
      part(e.i32(0)), parts(e.i32(1)) {
  if (grid.getParts()) {
    part = e(grid.get(GridOp::kPart)).to(e.getI32Type());
    parts = e(grid.get(GridOp::kParts)).to(e.getI32Type());
  }
}

Cursor Search::start() {
  return startHead(interleaves ? part - parts : e.i32(0), e.i32(0));
}

/// A lone group is opened without asking about it first.
Cursor Search::startHead(Expr repeat, Expr passed) {
  Expr lone = (tiles > 0) & (tiles <= kWarpSize), zero = e.i32(0);
  return {repeat,
          select(lone, kSweep, zero),
          lone.to(e.getI32Type()),
          zero,
          zero,
          zero,
          passed};
}

/// The parts of a point take its visits in turn.
void Search::keepOwn(Cursor &c) {
  Expr turn = urem(c.passed + countBits(c.live & ((1 << lane) - 1)), parts);
  // With interleaved heads, count back from a tile's last visit to our own.
  Expr isOwn = interleaves ? urem((turn + 1) * repeats - 1 + parts - part,
                                  parts) < repeats
                           : eq(turn, part);
  c.passed = c.passed + countBits(c.live);
  c.live = c.live & e.make<BallotOp>(isOwn);
}

Expr Search::toTile(Expr number) {
  return descends ? ((tiles - 1) | (kWarpSize - 1)) - number : number;
}

/// Opens the next live group, or else asks about the next 32 groups.
Cursor Search::ask(Cursor c) {
  Expr opens = ne(c.groups, 0);
  Expr base = select(
      opens, c.scanned - kSweep + lowestBit(c.groups) * kWarpSize, c.scanned);
  Expr span = select(opens, e.i32(1), kWarpSize);
  Expr first = toTile(base + lane * span + (descends ? span - 1 : e.i32(0)));
  Expr exists = descends ? (first >= 0) & (first < tiles) : first < tiles;

  Exprs flags = {e.i1(true), e.i1(false)};
  auto toIndex = [&](Expr tile) {
    return min(descends ? max(tile, 0) : tile, tiles - 1)
        .toUnsigned(e.getIndexType());
  };
  if (!verdict.empty())
    flags = e.inlineBlock(verdict.front(), {getHead(c.repeat), toIndex(first),
                                            toIndex(first + span - 1)});
  Expr live = e.make<BallotOp>(flags[0] & exists);
  c = {.repeat = c.repeat,
       .scanned = select(opens, c.scanned, c.scanned + kSweep),
       .groups = select(opens, withoutLowestBit(c.groups), live),
       .base = base,
       .live = select(opens, live, 0),
       .full = e.make<BallotOp>(flags[1]),
       .passed = c.passed};
  if (grid.getParts())
    keepOwn(c);
  return c;
}

Cursor Search::advance(Cursor cursor) {
  if (interleaves) {
    Expr next = cursor.repeat + parts;
    cursor.live =
        select(next < repeats, cursor.live, withoutLowestBit(cursor.live));
    cursor.repeat = urem(next, max(repeats, 1));
  }
  auto goesOn = [&](ArrayRef<Expr> x) {
    Cursor c = Cursor::from(x);
    Expr hasHeads = interleaves ? e.i1(false) : c.repeat < repeats - 1;
    return eq(c.live, 0) & (hasQuestions(c) | hasHeads);
  };
  auto step = [&](ArrayRef<Expr> x) {
    Cursor c = Cursor::from(x);
    return e.ifElse(
        interleaves ? e.i1(true) : hasQuestions(c),
        [&] { return ask(c).toList(); },
        [&] { return startHead(c.repeat + 1, c.passed).toList(); });
  };
  return Cursor::from(e.whileLoop(cursor.toList(), goesOn, step));
}

Search::Found Search::take(Cursor &c) {
  Found found{toTile(c.base + lowestBit(c.live)),
              eq(c.full & c.live & -c.live, 0)};
  if (!interleaves)
    c.live = withoutLowestBit(c.live);
  return found;
}

/// The body runs one tile behind the search, so it knows which tile is last.
static LogicalResult lowerStream(StreamOp stream) {
  if (!stream.getBody().getOps<MaskedOp>().empty())
    return stream.emitOpError(
        "still has its mask; run --tile-fuse-masks first");
  Emitter e(stream);
  Search search(e, stream);
  size_t numState = stream.getNumResults();

  // The loop carries (the tile found before, or -1; partial; cursor; state).
  Exprs inits = {e.i32(-1), e.i1(false)};
  inits.append(search.start().toList());
  inits.append(e.wrap(stream.getInits()));
  Exprs results = e.doWhile(inits, [&](ArrayRef<Expr> x) {
    Cursor before = Cursor::from(x.drop_front(2)), c = search.advance(before);
    Expr found = ne(c.live, 0);

    Exprs arguments = {search.getHead(before.repeat),
                       x[0].toUnsigned(e.getIndexType()), x[1], ~found};
    llvm::append_range(arguments, x.take_back(numState));
    Exprs state = e.ifElse(
        x[0] >= 0,
        [&] { return e.inlineBlock(stream.getBody().front(), arguments); },
        [&] { return Exprs(x.take_back(numState)); });

    auto [tile, isPartial] = search.take(c);
    Exprs next = {tile, isPartial};
    next.append(c.toList());
    next.append(state);
    return Emitter::Step{found, next};
  });
  stream.replaceAllUsesWith(toValues(ArrayRef(results).take_back(numState)));
  stream.erase();
  return success();
}

namespace {

struct LowerStreams : tile::impl::TileLowerStreamsBase<LowerStreams> {
  void runOnOperation() override {
    if (failed(transformEach<StreamOp>(getOperation(), lowerStream)))
      signalPassFailure();
  }
};

} // namespace
