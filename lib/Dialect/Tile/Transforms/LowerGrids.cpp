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
/// more to even out the load at the end.
class Dealer {
public:
  /// Emits the host's part, before the kernel.
  Dealer(Emitter &e, GridOp grid, KernelOp kernel, ScheduleAttr schedule);

  /// Emits the loop that stands for the grid.
  void emitLoop();

private:
  Expr emitRank(Expr batch, Expr head);
  void emitPoint(Expr ticket, Expr rank);
  Expr drawNext(Expr ticket);

  Emitter &e;
  GridOp grid;
  Value counter;
  /// All i32.
  Expr heads, tiles, bandSize, bands, slots, cohort, missing, tickets, blocks;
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

  Expr sequences = e(grid.getBatches()) * heads;
  Expr sharers = max(e(grid.getSharers()), 1);
  Expr streams = max(ceilDiv(sequences, sharers), 1);
  Expr cacheBytes = e.index(int64_t{schedule.getCacheMib()} << 20);
  Expr fitting = max(udiv(cacheBytes, max(e(grid.getBytes()), 1)), 1);
  Expr cohorts = ceilDiv(streams, fitting);
  cohort = ceilDiv(streams, cohorts) * sharers;
  missing = ceilDiv(sequences, cohort) * cohort - sequences;

  tickets = sequences * slots;
  require(tickets <= (1 << 30),
          "batch size x heads x tiles of queries is over the "
          "limit of 2^30; split the batch");
  Expr processors =
      callRuntime(e, "flashmsaRtMultiprocessorCount", e.getI64Type());
  blocks = min(processors.to(e.getIndexType()), tickets);
  kernel.getBlocksMutable().assign(blocks);

  counter = memref::AllocOp::create(e, MemRefType::get({1}, e.getI32Type()));
  e.when(tickets > blocks * 2, [&] {
    gpu::MemsetOp::create(e, Type(), ValueRange(), counter, e.i32(0));
  });

  for (Expr *value : {&heads, &tiles, &bandSize, &bands, &slots, &cohort,
                      &missing, &tickets, &blocks})
    *value = value->to(e.getI32Type());
}

/// Gives each lane its band's place in the order. Ties go to the later band.
Expr Dealer::emitRank(Expr batch, Expr head) {
  auto toTile = [&](Expr tile) {
    return min(tile, tiles - 1).toUnsigned(e.getIndexType());
  };
  Expr cost = e.inlineBlock(grid.getCost().front(),
                            {batch, head, toTile(lane * bandSize),
                             toTile((lane + 1) * bandSize - 1)})[0];
  Expr key = select(lane < bands, cost * kWarpSize + lane, -1);
  return e.forLoop(0, bands, 1, {e.i32(0)},
                   [&](Expr band, ArrayRef<Expr> rank) -> Exprs {
                     Expr ahead = readLane(key, band) > key;
                     return {rank[0] + ahead.to(e.getI32Type())};
                   })[0];
}

void Dealer::emitPoint(Expr ticket, Expr rank) {
  // Number as if the first cohort were whole.
  Expr padded = ticket + missing * slots;
  Expr nth = udiv(padded, cohort * slots);
  Expr isFirst = eq(nth, 0);
  Expr size = select(isFirst, cohort - missing, cohort);
  Expr within = select(isFirst, ticket, padded - nth * (cohort * slots));
  Expr slot = udiv(within, size);
  Expr sequence = max(nth * cohort - missing, 0) + urem(within, size);

  Type index = e.getIndexType();
  Expr batch = udiv(sequence, heads).toUnsigned(index);
  Expr head = urem(sequence, heads).toUnsigned(index);
  Expr tile = slot;
  if (!grid.getCost().empty()) {
    Expr holders = e.make<BallotOp>(
        eq(rank ? rank : emitRank(batch, head), udiv(slot, bandSize)));
    Expr band = e.make<math::CountTrailingZerosOp>(holders);
    tile = (band + 1) * bandSize - 1 - urem(slot, bandSize);
  }
  e.when(tile < tiles, [&] {
    e.inlineBlock(grid.getBody().front(),
                  {batch, head, tile.toUnsigned(index)});
  });
}

/// The second round runs against the first, which pairs long with short. Two
/// rounds therefore need no counter.
Expr Dealer::drawNext(Expr ticket) {
  Expr fixed = blocks * 2;
  Expr draws = (ticket >= blocks) & (tickets > fixed);
  Expr drawn = e.ifElse(
      draws & eq(lane, 0),
      [&] {
        return Exprs{e.make<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi,
                                                 e.i32(1), counter,
                                                 ValueRange{e.index(0)})};
      },
      [&] { return Exprs{tickets}; })[0];
  return select(ticket < blocks, fixed - 1 - ticket,
                fixed + readLane(drawn, e.i32(0)));
}

void Dealer::emitLoop() {
  Type i32 = e.getI32Type();
  lane = e.make<gpu::LaneIdOp>(e.getIndexAttr(kWarpSize)).to(i32);
  Region &cost = grid.getCost();
  Expr rank;
  if (!cost.empty() && cost.getArgument(0).use_empty() &&
      cost.getArgument(1).use_empty())
    rank = emitRank(e.index(0), e.index(0));

  e.whileLoop(
      {e.make<gpu::BlockIdOp>(gpu::Dimension::x).to(i32)},
      [&](ArrayRef<Expr> ticket) { return ticket[0] < tickets; },
      [&](ArrayRef<Expr> ticket) -> Exprs {
        emitPoint(ticket[0], rank);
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
