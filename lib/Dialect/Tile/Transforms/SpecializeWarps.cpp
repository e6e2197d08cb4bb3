//===- SpecializeWarps.cpp - Splits loading from computing ----------------===//

#include "PassDetail.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILESPECIALIZEWARPS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

/// How many points of the grid the producer may announce ahead.
constexpr unsigned kPointSlots = 2;

static StreamOp getStream(GridOp grid) {
  return *grid.getBody().getOps<StreamOp>().begin();
}

/// Copies the pushes of `block`, and the scalar ops that they may need.
static void copyLoading(Emitter &e, Block &block, IRMapping &mapping,
                        function_ref<void(StreamOp)> copyStream = {}) {
  Operation *grid = block.getParent()->getParentOfType<GridOp>();
  auto isAvailable = [&](Value value) {
    return mapping.contains(value) ||
           !grid->isAncestor(value.getParentBlock()->getParentOp());
  };
  for (Operation &op : block.without_terminator()) {
    if (auto stream = dyn_cast<StreamOp>(op))
      copyStream(stream);
    else if (isa<PushOp>(op) ||
             (!isa<TileDialect>(op.getDialect()) && op.getNumRegions() == 0 &&
              wouldOpBeTriviallyDead(&op) &&
              llvm::all_of(op.getOperands(), isAvailable)))
      e.clone(op, mapping);
  }
}

/// Each point of the grid is announced as (the body's arguments, has live
/// tiles, true), and the end of the grid with false in last place. The first
/// push of each step carries the leading arguments of the stream's body.
static void emitProducer(TileEmitter &e, GridOp grid, Value points) {
  auto copy = cast<GridOp>(e.cloneWithoutRegions(*grid));
  auto announce = [&](ArrayRef<Expr> point, bool isLive, bool isPoint) {
    SmallVector<Value> notes = toValues(point);
    notes.append({e.i1(isLive), e.i1(isPoint)});
    SendOp::create(e, points, notes);
  };
  IRMapping mapping;
  grid.getSpan().cloneInto(&copy.getSpan(), mapping);
  grid.getCost().cloneInto(&copy.getCost(), mapping);

  e.define(copy.getBody(), grid.getNumArguments(), [&](ArrayRef<Expr> point) {
    auto announceUnless = [&](Expr announced, bool isLive) {
      e.when(~announced, [&] { announce(point, isLive, true); });
    };
    auto copyStream = [&](StreamOp stream) {
      Type i1 = e.getI1Type();
      auto loop = StreamOp::create(
          e, i1, mapping.lookupOrDefault(stream.getRows()),
          mapping.lookupOrDefault(stream.getColumns()),
          mapping.lookupOrDefault(stream.getRepeats()), Value(e.i1(false)),
          stream.getHeight(), stream.getWidth(), stream.getDescending(),
          stream.getInterleaved());
      stream.getColumnSpan().cloneInto(&loop.getColumnSpan(), mapping);
      stream.getVerdict().cloneInto(&loop.getVerdict(), mapping);
      e.define(loop.getBody(), {e.getIndexType(), e.getIndexType(), i1, i1, i1},
               [&](ArrayRef<Expr> x) -> Exprs {
                 SmallVector<Value> notes = toValues(x.drop_back());
                 mapping.map(stream.getBody().getArguments(), notes);
                 announceUnless(x.back(), true);
                 copyLoading(e, stream.getBody().front(), mapping);
                 PushOp first = *loop.getBody().getOps<PushOp>().begin();
                 first.getNotesMutable().assign(notes);
                 return {e.i1(true)};
               });
      announceUnless(e(loop.getResult(0)), false);
    };
    mapping.map(grid.getBody().getArguments(), toValues(point));
    copyLoading(e, grid.getBody().front(), mapping, copyStream);
    return Exprs{};
  });

  announce(Exprs(grid.getNumArguments(), e.index(0)), false, false);
}

/// Emits `stream` as a loop that runs at least once, led by the notes on its
/// first acquire.
static Exprs followStream(Emitter &e, StreamOp stream, IRMapping &mapping,
                          ArrayRef<Expr> inits) {
  Block &body = stream.getBody().front();
  AcquireOp first = *body.getOps<AcquireOp>().begin();
  ValueRange leading = body.getArguments().take_front(StreamOp::kNumLeading);
  return e.doWhile(inits, [&](ArrayRef<Expr> state) {
    auto acquire = AcquireOp::create(e, first.getTile().getType(),
                                     leading.getTypes(), first.getRing());
    mapping.map(first.getTile(), acquire.getTile());
    mapping.map(leading, acquire.getNotes());
    mapping.map(stream.getState(), toValues(state));
    for (Operation &op : body.without_terminator())
      if (!isa<PushOp, RelayOp>(op) && &op != first)
        e.clone(op, mapping);
    return Emitter::Step{~e(acquire.getNotes()[StreamOp::kLast]),
                         e.wrap(body.getTerminator()->getOperands(), mapping)};
  });
}

static void emitConsumer(Emitter &e, GridOp grid, Value points) {
  SmallVector<Type> types(grid.getNumArguments(), e.getIndexType());
  types.append(2, e.getI1Type());
  auto receive = [&] {
    return e.wrap(ReceiveOp::create(e, types, points).getNotes());
  };
  auto isPoint = [](ArrayRef<Expr> notes) { return notes.back(); };
  e.whileLoop(receive(), isPoint, [&](ArrayRef<Expr> notes) {
    IRMapping mapping;
    mapping.map(grid.getBody().getArguments(), toValues(notes));
    for (Operation &op : grid.getBody().front().without_terminator()) {
      if (auto stream = dyn_cast<StreamOp>(op)) {
        Exprs inits = e.wrap(stream.getInits(), mapping);
        Exprs results = e.ifElse(
            notes[grid.getNumArguments()],
            [&] { return followStream(e, stream, mapping, inits); },
            [&] { return inits; });
        mapping.map(stream.getResults(), toValues(results));
      } else if (!isa<PushOp>(op)) {
        e.clone(op, mapping);
      }
    }
    return receive();
  });
}

/// The helpers repeat the relays of a step until the producer has ended.
static void emitHelpers(Emitter &e, RolesOp roles, ArrayRef<RelayOp> relays) {
  RelayOp first = relays.front();
  e.setInsertionPointToEnd(&roles.getProducer().front());
  CloseOp::create(e, first.getFrom());
  e.createBlock(&roles.getHelpers());
  e.whileLoop(
      {}, [&](ArrayRef<Expr>) { return e(e.clone(*first)->getResult(0)); },
      [&](ArrayRef<Expr>) {
        for (RelayOp relay : relays.drop_front())
          e.clone(*relay);
        return Exprs{};
      });
}

static LogicalResult specializeWarps(GridOp grid) {
  if (!isa<KernelOp>(grid->getParentOp()))
    return success();
  if (!llvm::hasSingleElement(grid.getBody().getOps<StreamOp>()))
    return grid.emitOpError("needs exactly one stream to be specialized");
  if (!grid.getBody().getOps<RelayOp>().empty())
    return grid.emitOpError("cannot relay a held tile");
  Region &step = getStream(grid).getBody();
  if (step.getOps<PushOp>().empty() || step.getOps<AcquireOp>().empty() ||
      !step.getOps<MaskedOp>().empty())
    return grid.emitOpError("cannot be specialized yet; run --tile-fuse-masks "
                            "and --tile-place-shared first");

  TileEmitter e(grid);
  Value points =
      AllocOp::create(e, RingType::get(e.getContext(), kPointSlots, {}));
  auto roles = RolesOp::create(e);
  e.createBlock(&roles.getProducer());
  emitProducer(e, grid, points);
  e.createBlock(&roles.getConsumer());
  emitConsumer(e, grid, points);
  if (auto relays = llvm::to_vector(step.getOps<RelayOp>()); !relays.empty())
    emitHelpers(e, roles, relays);
  grid.erase();
  return success();
}

namespace {

struct SpecializeWarps : tile::impl::TileSpecializeWarpsBase<SpecializeWarps> {
  void runOnOperation() override {
    if (failed(transformEach<GridOp>(getOperation(), specializeWarps)))
      signalPassFailure();
  }
};

} // namespace
