//===- LowerGrids.cpp - Deals work to persistent blocks -------------------===//

#include "PassDetail.h"

#include "flashmsa/Support/Check.h"
#include "flashmsa/Support/RuntimeCall.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILELOWERGRIDS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

static Expr readLane(Expr value, Expr lane) {
  Emitter &e = value.getEmitter();
  return e(gpu::ShuffleOp::create(e, value, lane, e.i32(kWarpSize),
                                  gpu::ShuffleMode::IDX)
               .getShuffleResult());
}

namespace {

/// Numbers the points of a grid with tickets, in the order in which they should
/// start. One warp in each block draws tickets and decodes them.
///
/// A sequence is a batch and a head. Its tiles form up to 32 bands, so that a
/// warp can rank them by cost, and take `slots` tickets, of which a few may
/// stand for nothing. Tickets run through the sequences of a cohort, then the
/// slots, then the cohorts. The first cohort is the short one, which leaves
/// more to even out the load at the end. If one band costs far more than the
/// others, as that of global tokens does, it goes first for all sequences.
class Dealer {
public:
  /// Emits the host's part, before the kernel.
  Dealer(Emitter &e, GridOp grid, KernelOp kernel, ScheduleAttr schedule);

  /// Emits the loop that stands for the grid.
  void emitLoop();

private:
  struct Ranking {
    /// Each lane's band's place in the order.
    Expr rank;
    Expr hasOutlier;
  };
  Ranking emitRanking(Expr batch, Expr head);
  struct Place {
    Expr sequence, slot;
  };
  Place decode(Expr ticket, Expr leadingSlots);
  void emitPoint(Place place, Expr rank);
  Expr drawNext(Expr ticket);

  Emitter &e;
  GridOp grid;
  Value counter;
  /// All i32.
  Expr heads, sequences, tiles, bandSize, bands, slots, cohort, missing,
      tickets, blocks;
  Expr lane;
};

} // namespace

Dealer::Dealer(Emitter &e, GridOp grid, KernelOp kernel, ScheduleAttr schedule)
    : e(e), grid(grid) {
  heads = e(grid.getHeads());
  tiles = e(grid.getTiles());
  bandSize =
      grid.getCost().empty() ? e.index(1) : max(ceilDiv(tiles, kWarpSize), 1);
  bands = ceilDiv(tiles, bandSize);
  slots = bands * bandSize;

  sequences = e(grid.getBatches()) * heads;
  tickets = sequences * slots;
  require(tickets <= (1 << 30),
          "batch size x heads x tiles of queries is over the "
          "limit of 2^30; split the batch");
  Expr processors =
      callRuntime(e, "flashmsaRtMultiprocessorCount", e.getI64Type());
  blocks = min(processors.to(e.getIndexType()), tickets);
  kernel.getBlocksMutable().assign(blocks);

  Expr sharers = max(e(grid.getSharers()), 1);
  Expr streams = max(ceilDiv(sequences, sharers), 1);
  Expr cacheBytes = e.index(int64_t{schedule.getCacheMib()} << 20);
  Expr fitting = max(udiv(cacheBytes, max(e(grid.getBytes()), 1)), 1);
  // An even load matters more than the cache: a cohort should last two rounds,
  // and a grid of a few rounds is not cut at all.
  fitting = max(fitting, udiv(blocks * 2, max(slots * sharers, 1)));
  Expr cohorts = select(tickets <= blocks * 4, 1, ceilDiv(streams, fitting));
  cohort = ceilDiv(streams, cohorts) * sharers;
  missing = ceilDiv(sequences, cohort) * cohort - sequences;

  counter = memref::AllocOp::create(e, MemRefType::get({1}, e.getI32Type()));
  e.when(tickets > blocks * 2, [&] {
    gpu::MemsetOp::create(e, Type(), ValueRange(), counter, e.i32(0));
  });

  for (Expr *value : {&heads, &sequences, &tiles, &bandSize, &bands, &slots,
                      &cohort, &missing, &tickets, &blocks})
    *value = value->to(e.getI32Type());
}

/// Ties go to the later band.
Dealer::Ranking Dealer::emitRanking(Expr batch, Expr head) {
  constexpr int64_t kOutlier = 4;
  auto toTile = [&](Expr tile) {
    return min(tile, tiles - 1).toUnsigned(e.getIndexType());
  };
  Expr cost = e.inlineBlock(grid.getCost().front(),
                            {batch, head, toTile(lane * bandSize),
                             toTile((lane + 1) * bandSize - 1)})[0];
  Expr key = select(lane < bands, cost * kWarpSize + lane, -1);
  auto compare = [&](Expr band, ArrayRef<Expr> x) -> Exprs {
    Expr other = readLane(key, band);
    return {x[0] + (other > key).to(e.getI32Type()),
            x[1] + udiv(other, kWarpSize)};
  };
  Exprs x = e.forLoop(0, bands, 1, {e.i32(0), e.i32(0)}, compare);
  return {x[0], ne(e.make<BallotOp>(cost * bands > x[1] * kOutlier), 0)};
}

Dealer::Place Dealer::decode(Expr ticket, Expr leadingSlots) {
  auto leading = [&]() -> Exprs {
    return {udiv(ticket, leadingSlots), urem(ticket, leadingSlots)};
  };
  auto byCohort = [&]() -> Exprs {
    Expr rest = ticket - leadingSlots * sequences, left = slots - leadingSlots;
    // Number as if the first cohort were whole.
    Expr padded = rest + missing * left;
    Expr nth = udiv(padded, cohort * left);
    Expr size = select(eq(nth, 0), cohort - missing, cohort);
    Expr within = select(eq(nth, 0), rest, padded - nth * (cohort * left));
    return {max(nth * cohort - missing, 0) + urem(within, size),
            leadingSlots + udiv(within, size)};
  };
  Exprs place = e.ifElse(ticket < leadingSlots * sequences, leading, byCohort);
  return {place[0], place[1]};
}

void Dealer::emitPoint(Place place, Expr rank) {
  Type index = e.getIndexType();
  Expr batch = udiv(place.sequence, heads).toUnsigned(index);
  Expr head = urem(place.sequence, heads).toUnsigned(index);
  Expr tile = place.slot;
  if (Region &cost = grid.getCost(); !cost.empty()) {
    if (!cost.getArgument(0).use_empty() || !cost.getArgument(1).use_empty())
      rank = emitRanking(batch, head).rank;
    Expr band = e.make<math::CountTrailingZerosOp>(
        e.make<BallotOp>(eq(rank, udiv(place.slot, bandSize))));
    tile = (band + 1) * bandSize - 1 - urem(place.slot, bandSize);
  }
  e.when(tile < tiles, [&] {
    e.inlineBlock(grid.getBody().front(),
                  {batch, head, tile.toUnsigned(index)});
  });
}

/// Two rounds need no counter: the second runs against the first, which pairs
/// long with short.
Expr Dealer::drawNext(Expr ticket) {
  Expr draws = tickets > blocks * 2;
  Expr drawn = e.ifElse(
      draws & eq(lane, 0),
      [&] {
        return Exprs{e.make<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi,
                                                 e.i32(1), counter,
                                                 ValueRange{e.index(0)})};
      },
      [&] { return Exprs{tickets}; })[0];
  return select(~draws & (ticket < blocks), blocks * 2 - 1 - ticket,
                blocks + readLane(drawn, e.i32(0)));
}

void Dealer::emitLoop() {
  Type i32 = e.getI32Type();
  lane = e.make<gpu::LaneIdOp>(e.getIndexAttr(kWarpSize)).to(i32);
  Ranking first{{}, e.i1(false)};
  if (!grid.getCost().empty())
    first = emitRanking(e.index(0), e.index(0));
  Expr leadingSlots = select(first.hasOutlier, bandSize, 0);

  e.whileLoop(
      {e.make<gpu::BlockIdOp>(gpu::Dimension::x).to(i32)},
      [&](ArrayRef<Expr> ticket) { return ticket[0] < tickets; },
      [&](ArrayRef<Expr> ticket) -> Exprs {
        emitPoint(decode(ticket[0], leadingSlots), first.rank);
        return {drawNext(ticket[0])};
      });
}

static LogicalResult lowerGrid(GridOp grid) {
  auto kernel = grid->getParentOfType<KernelOp>();
  FailureOr<ScheduleAttr> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  if (!isa<RolesOp>(grid->getParentOp()) ||
      !grid.getBody().getOps<StreamOp>().empty())
    return grid.emitOpError("cannot be lowered yet; run "
                            "--tile-specialize-warps and --tile-lower-streams");

  Emitter e(kernel);
  for (OpOperand &operand : grid->getOpOperands()) {
    if (matchPattern(operand.get(), m_Constant()))
      operand.set(e.clone(*operand.get().getDefiningOp())->getResult(0));
    if (kernel.getRegion().isAncestor(operand.get().getParentRegion()))
      return grid.emitOpError("needs extents that the host knows");
  }
  Dealer dealer(e, grid, kernel, *schedule);
  e.setInsertionPoint(grid);
  dealer.emitLoop();
  grid.erase();
  return success();
}

namespace {

struct LowerGrids : tile::impl::TileLowerGridsBase<LowerGrids> {
  void runOnOperation() override {
    if (failed(transformEach<GridOp>(getOperation(), lowerGrid)))
      signalPassFailure();
  }
};

} // namespace
