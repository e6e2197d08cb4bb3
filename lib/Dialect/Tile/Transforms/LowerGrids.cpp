//===- LowerGrids.cpp - Deals work to persistent blocks -------------------===//

#include "PassDetail.h"

#include "flashmsa/Dialect/Tile/IR/Ledger.h"
#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"
#include "flashmsa/Support/Check.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILELOWERGRIDS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

namespace {

/// Numbers the points of a grid with tickets, in the order in which they should
/// start. One warp in each block draws tickets and decodes them.
///
/// A sequence is a batch and a head. Its tiles form up to 32 bands, so that a
/// warp can rank them by cost, and take `slots` tickets, of which a few may
/// stand for nothing. Tickets run through the sequences of a cohort, then the
/// slots, then the cohorts. The first cohort is the short one, which leaves
/// more to even out the load at the end. Bands that cost far more than the
/// others, as those of global tokens do, go first for all sequences.
/// Packed batches count as one. The parts of split points go before all that,
/// but after as many points as are longer than they.
///
/// A kernel without roles gets a block for each ticket, which the hardware
/// starts in order. Each of its warps decodes that ticket.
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
    Expr outliers;
  };
  Expr emitCost(Expr layer, Expr head, Interval entries);
  Ranking emitRanking(Expr layer, Expr head);
  struct Place {
    Expr sequence, slot;
  };
  Place decode(Expr ticket, Expr leadingSlots);
  /// The ranking that was made last, and its layer.
  struct Order {
    Expr layer, rank;
  };
  Order reorder(Order order, Expr layer, Expr head);
  Exprs getPoint(Place place, Order order, Expr maybeSplit);
  Exprs getPart(Expr slot);
  Expr drawNext(Expr ticket, Expr all, Expr isUneven);
  Expr getTally(Ledger::Tally tally);
  void markFleeting();

  Emitter &e;
  GridOp grid;
  TiledAxis rows;
  /// Only if the grid may be split, which `splits` decides at run time.
  std::optional<Ledger> ledger;
  Expr splits;
  Value counter;
  bool readsOnce, isPersistent;
  /// All i32.
  Expr heads, sequences, tiles, bandSize, bands, slots, cohort, missing,
      tickets, blocks;
  Expr lane;
};

} // namespace

Dealer::Dealer(Emitter &e, GridOp grid, KernelOp kernel, ScheduleAttr schedule)
    : e(e), grid(grid), rows(getRows(e, grid)), splits(e.i1(false)),
      readsOnce(schedule.getCacheMib() == 0),
      isPersistent(isa<RolesOp>(grid->getParentOp())) {
  if (grid.getParts())
    splits = ledger.emplace(e, grid.getLedger()).getSlots() > 0;
  heads = e(grid.getHeads());
  tiles = rows.getEntriesInLayer();
  bandSize =
      grid.getCost().empty() ? e.index(1) : max(ceilDiv(tiles, kWarpSize), 1);
  bands = ceilDiv(tiles, bandSize);
  slots = bands * bandSize;

  sequences = rows.getLayers() * heads;
  tickets = sequences * slots;
  require(tickets <= (1 << 30),
          "batch size x heads x tiles of queries is over the "
          "limit of 2^30; split the batch");
  Expr processors = countProcessors(e);
  blocks = select(splits, processors, min(processors, tickets));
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

  if (isPersistent) {
    counter = ledger ? ledger->getBuffer() : e.allocate({}, {}, e.getI32Type());
    e.when(~splits & (tickets > blocks * 2), [&] {
      gpu::MemsetOp::create(e, Type(), ValueRange(), counter, e.i32(0));
    });
  } else {
    kernel.getBlocksMutable().assign(ledger ? tickets + ledger->getSlots()
                                            : tickets);
  }

  for (Expr *value : {&heads, &sequences, &tiles, &bandSize, &bands, &slots,
                      &cohort, &missing, &tickets, &blocks})
    *value = value->to(e.getI32Type());
}

/// A band of packed batches is judged by its last tile.
Expr Dealer::emitCost(Expr layer, Expr head, Interval entries) {
  constexpr int64_t kGreatest = 1 << 20;
  Exprs at = {layer, head, entries.low, entries.high};
  if (rows.isPacked()) {
    TiledAxis::Place last = rows.locate({layer, entries.high});
    Expr tile = clamp(last.tile, 0, rows.getTiles(last.batch) - 1);
    at = {last.batch, head, tile, tile};
  }
  return clamp(e.inlineBlock(grid.getCost().front(), at)[0], 0, kGreatest);
}

/// Ties go to the later band.
Dealer::Ranking Dealer::emitRanking(Expr layer, Expr head) {
  constexpr int64_t kOutlier = 3;
  auto toEntry = [&](Expr tile) {
    return min(tile, tiles - 1).toUnsigned(e.getIndexType());
  };
  Interval band{toEntry(lane * bandSize), toEntry((lane + 1) * bandSize - 1)};
  Expr cost = e.ifElse(
      bands > 1, [&] { return Exprs{emitCost(layer, head, band)}; },
      [&] { return Exprs{e.i32(0)}; })[0];
  Expr key = select(lane < bands, cost * kWarpSize + lane, -1);
  auto compare = [&](Expr nth, ArrayRef<Expr> x) -> Exprs {
    Expr other = readLane(key, nth);
    return {x[0] + (other > key).to(e.getI32Type()),
            x[1] + udiv(other, kWarpSize)};
  };
  Exprs x = e.forLoop(0, bands, 1, {e.i32(0), e.i32(0)}, compare);
  Expr isOutlier = (lane < bands) & (cost * bands > x[1] * kOutlier);
  return {x[0], countBits(e.make<BallotOp>(isOutlier))};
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

/// A ranking takes long, and one block's tickets seldom change their batch.
Dealer::Order Dealer::reorder(Order order, Expr layer, Expr head) {
  Region &cost = grid.getCost();
  if (cost.empty())
    return order;
  if (!cost.getArgument(1).use_empty())
    return {order.layer, emitRanking(layer, head).rank};
  if (cost.getArgument(0).use_empty() || rows.isPacked())
    return order;
  Expr now = layer.to(e.getI32Type());
  return {now, e.ifElse(
                   eq(now, order.layer), [&] { return Exprs{order.rank}; },
                   [&] { return Exprs{emitRanking(layer, head).rank}; })[0]};
}

/// The arguments of the body, whether to run it, and the order that was used.
Exprs Dealer::getPoint(Place place, Order order, Expr maybeSplit) {
  Type index = e.getIndexType();
  Expr layer = udiv(place.sequence, heads).toUnsigned(index);
  Expr head = urem(place.sequence, heads).toUnsigned(index);
  Expr nth = place.slot;
  order = reorder(order, layer, head);
  if (!grid.getCost().empty()) {
    Expr band = e.make<math::CountTrailingZerosOp>(
        e.make<BallotOp>(eq(order.rank, udiv(place.slot, bandSize))));
    nth = (band + 1) * bandSize - 1 - urem(place.slot, bandSize);
  }
  Expr entry = nth.toUnsigned(index);
  auto [batch, tile, runs] = rows.locate({layer, entry});
  runs = runs & (nth < tiles);
  if (ledger) {
    auto isWhole = [&]() -> Exprs {
      return {eq(e.make<memref::LoadOp>(grid.getParts(),
                                        ValueRange{layer, head, entry}),
                 1)};
    };
    Exprs otherwise = {runs};
    runs = e.ifElse(maybeSplit & runs, isWhole, [&] { return otherwise; })[0];
  }
  if (!grid.getLedger())
    return {batch, head, tile, runs, order.layer, order.rank};
  return {batch,      head, tile,        e.index(0), e.index(1),
          e.index(0), runs, order.layer, order.rank};
}

Exprs Dealer::getPart(Expr slot) {
  auto [batch, head, tile, part, parts] = ledger->load(slot);
  return {batch, head, tile, part, parts, slot, e.i1(true)};
}

/// Two rounds need no counter if the tickets get ever shorter: the second runs
/// against the first, which pairs long with short.
Expr Dealer::drawNext(Expr ticket, Expr all, Expr isUneven) {
  Expr draws = (all > blocks * 2) | isUneven;
  auto draw = [&]() -> Exprs {
    if (ledger)
      return {ledger->add(Ledger::kTicketsDrawn, e.i32(1))};
    return {e.make<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi, e.i32(1),
                                        counter, ValueRange())};
  };
  Expr drawn =
      e.ifElse(draws & eq(lane, 0), draw, [&] { return Exprs{all}; })[0];
  return select(~draws & (ticket < blocks), blocks * 2 - 1 - ticket,
                blocks + readLane(drawn, e.i32(0)));
}

/// 0 for a grid that is not split.
Expr Dealer::getTally(Ledger::Tally tally) {
  if (!ledger)
    return e.i32(0);
  return e.ifElse(
      splits, [&] { return Exprs{ledger->load(tally)}; },
      [&] { return Exprs{e.i32(0)}; })[0];
}

/// Data that is read once should not push other data out of the cache, and wait
/// for it to be written back. That is measured to slow a stream of many times
/// the cache's size, which therefore goes unmarked.
void Dealer::markFleeting() {
  constexpr int64_t kBriefBytes = 128 << 20;
  int64_t stepBytes = 1;
  grid.walk([&](PushOp push) {
    SharedType tile = push.getRing().getType().getTile();
    stepBytes += tile.getRows() * tile.getColumns() * getElementBytes(tile);
  });
  Expr isBrief =
      select(splits, getTally(Ledger::kSteps) <= kBriefBytes / stepBytes,
             e(grid.getBytes()) * sequences.toUnsigned(e.getIndexType()) <=
                 kBriefBytes);
  grid.walk([&](PushOp push) { push.getFleetingMutable().assign(isBrief); });
}

void Dealer::emitLoop() {
  Type i32 = e.getI32Type();
  lane = e.make<gpu::LaneIdOp>(e.getIndexAttr(kWarpSize)).to(i32);
  Expr parts = getTally(Ledger::kSlotsInUse);
  // The tickets of split points stand for nothing, but come before all others.
  Expr longWholes = getTally(Ledger::kLongWholes);
  Expr firstPart = select((parts > 0) & (longWholes > 0),
                          longWholes + getTally(Ledger::kSplitPoints), 0);
  if (readsOnce)
    markFleeting();
  Ranking first{e.i32(0), e.i32(0)};
  if (!grid.getCost().empty())
    first = emitRanking(e.index(0), e.index(0));
  Expr leadingSlots = first.outliers * bandSize;

  auto serve = [&](ArrayRef<Expr> x) -> Exprs {
    Expr ticket = x[0];
    Order order{x[1], x[2]};
    auto whole = [&] {
      return getPoint(decode(select(ticket < firstPart, ticket, ticket - parts),
                             leadingSlots),
                      order, parts > 0);
    };
    auto part = [&] {
      Exprs point = getPart((ticket - firstPart).toUnsigned(e.getIndexType()));
      point.append({order.layer, order.rank});
      return point;
    };
    Exprs point =
        ledger ? e.ifElse((ticket >= firstPart) & (ticket - firstPart < parts),
                          part, whole)
               : whole();
    Expr rank = point.pop_back_val(), layer = point.pop_back_val();
    Expr runs = point.pop_back_val();
    e.when(runs, [&] { e.inlineBlock(grid.getBody().front(), point); });
    return {isPersistent ? drawNext(ticket, parts + tickets, firstPart > 0)
                         : ticket,
            layer, rank};
  };
  Expr own = e.make<gpu::BlockIdOp>(gpu::Dimension::x).to(i32);
  if (!isPersistent)
    return e.when(own < parts + tickets,
                  [&] { serve({own, e.i32(0), first.rank}); });
  e.whileLoop(
      {own, e.i32(0), first.rank},
      [&](ArrayRef<Expr> x) { return x[0] < parts + tickets; }, serve);
}

static LogicalResult lowerGrid(GridOp grid) {
  auto kernel = grid->getParentOfType<KernelOp>();
  FailureOr<ScheduleAttr> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  if (!grid.getBody().getOps<StreamOp>().empty())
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
