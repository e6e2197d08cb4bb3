//===- Prefetch.cpp - Streams as loops whose copies run ahead -------------===//
//
// A step with one phase, whose rings have two slots:
//
//   acquire a, b;  sync;  push the next a, b;  use a and b
//
// With one slot each, and tiles that are used one after the other:
//
//   acquire a;  sync;  push b;           use a
//   acquire b;  sync;  push the next a;  use b
//
// Where copies travel through registers, those act as a further slot:
//
//   sync;  acquire a, b;  sync;  push the next a, b;  use a and b
//
//===----------------------------------------------------------------------===//

#include "PassDetail.h"

#include "flashmsa/Dialect/Tile/Transforms/Search.h"
#include "flashmsa/Support/Inputs.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::lockstep {
#define GEN_PASS_DEF_LOCKSTEPPREFETCH
#include "flashmsa/Target/Lockstep/Passes.h.inc"
} // namespace mlir::flashmsa::lockstep

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using namespace mlir::flashmsa::tile;

template <typename Op>
static Op findUser(Value value) {
  auto found = llvm::find_if(value.getUsers(), llvm::IsaPred<Op>);
  return found == value.user_end() ? Op() : cast<Op>(*found);
}

namespace {

/// The ops that `--tile-place-shared` has made of one load.
struct Fetch {
  explicit Fetch(AcquireOp acquire)
      : relay(findUser<RelayOp>(acquire.getRing())), acquire(acquire),
        push(findUser<PushOp>(relay ? relay.getFrom() : acquire.getRing())),
        release(findUser<ReleaseOp>(acquire.getTile())) {}

  RelayOp relay;
  AcquireOp acquire;
  PushOp push;
  ReleaseOp release;
};

struct Phase {
  /// The op of the stream's body before which it begins.
  Operation *start;
  SmallVector<Fetch> fetches;
};

/// A live tile, or the end of them.
struct Visit {
  static constexpr size_t kSize = 10;
  static Visit from(ArrayRef<Expr> x) {
    return {x[0], {x[1], x[2]}, Cursor::from(x.drop_front(3))};
  }
  Exprs toList() const {
    Exprs list = {exists, found.tile, found.isPartial};
    list.append(cursor.toList());
    return list;
  }

  Expr exists;
  Search::Found found;
  Cursor cursor;
};

class Prefetcher {
public:
  Prefetcher(StreamOp stream, ArrayRef<Phase> phases, bool waitsForSlots)
      : e(stream), stream(stream), search(e, stream), phases(phases),
        waitsForSlots(waitsForSlots) {}

  /// Replaces the stream. The `staying` held tiles are acquired once the first
  /// streamed ones are on their way.
  void run(ArrayRef<Fetch> staying);

private:
  Visit visit(Cursor cursor);
  IRMapping locate(Visit at);
  void cloneWithInputs(Operation *op, IRMapping &mapping);
  void push(const Phase &phase, Visit at);
  Exprs emitStep(Visit now, ArrayRef<Expr> state);

  Emitter e;
  StreamOp stream;
  Search search;
  ArrayRef<Phase> phases;
  bool waitsForSlots;
};

} // namespace

Visit Prefetcher::visit(Cursor cursor) {
  cursor = search.advance(cursor);
  Expr exists = ne(cursor.live, 0);
  Search::Found found = search.take(cursor);
  return {exists, found, cursor};
}

IRMapping Prefetcher::locate(Visit at) {
  IRMapping mapping;
  mapping.map(stream.get(StreamOp::kHead), search.getHead(at.cursor.repeat));
  mapping.map(stream.get(StreamOp::kTile),
              at.found.tile.toUnsigned(e.getIndexType()));
  mapping.map(stream.get(StreamOp::kPartial), at.found.isPartial);
  return mapping;
}

void Prefetcher::cloneWithInputs(Operation *op, IRMapping &mapping) {
  for (Value input : getInputs(op))
    if (input.getParentRegion() == &stream.getBody() &&
        !mapping.contains(input))
      cloneWithInputs(input.getDefiningOp(), mapping);
  e.clone(*op, mapping);
}

void Prefetcher::push(const Phase &phase, Visit at) {
  e.when(at.exists, [&] {
    IRMapping mapping = locate(at);
    for (const Fetch &fetch : phase.fetches)
      cloneWithInputs(fetch.push, mapping);
  });
}

Exprs Prefetcher::emitStep(Visit now, ArrayRef<Expr> state) {
  now.exists = e.i1(true);
  Visit next = visit(now.cursor);
  IRMapping mapping = locate(now);
  mapping.map(stream.get(StreamOp::kLast), ~next.exists);
  mapping.map(stream.getState(), toValues(state));

  Block &body = stream.getBody().front();
  const Phase *phase = phases.begin();
  for (Operation &op : body.without_terminator()) {
    if (phase != phases.end() && phase->start == &op) {
      if (waitsForSlots)
        SyncOp::create(e);
      for (const Fetch &fetch : phase->fetches) {
        if (fetch.relay)
          e.clone(*fetch.relay, mapping);
        e.clone(*fetch.acquire, mapping);
      }
      SyncOp::create(e);
      ++phase == phases.end() ? push(phases.front(), next) : push(*phase, now);
    }
    if (!isa<PushOp, RelayOp, AcquireOp, ReleaseOp>(op))
      e.clone(op, mapping);
  }
  Exprs results = next.toList();
  results.append(e.wrap(body.getTerminator()->getOperands(), mapping));
  return results;
}

void Prefetcher::run(ArrayRef<Fetch> staying) {
  Visit first = visit(search.start());
  push(phases.front(), first);
  for (const Fetch &fetch : staying) {
    if (fetch.relay)
      fetch.relay->moveBefore(stream);
    fetch.acquire->moveBefore(stream);
  }

  Exprs inits = first.toList();
  inits.append(e.wrap(stream.getInits()));
  Exprs results = e.whileLoop(
      inits, [](ArrayRef<Expr> x) { return Visit::from(x).exists; },
      [&](ArrayRef<Expr> x) {
        return emitStep(Visit::from(x), x.drop_front(Visit::kSize));
      });
  stream.replaceAllUsesWith(
      toValues(ArrayRef(results).drop_front(Visit::kSize)));
  stream.erase();
}

/// With one slot, a second phase begins where the first tiles are done with.
static SmallVector<Phase> findPhases(Block &body, unsigned slots) {
  SmallVector<Phase> phases = {{&body.front(), {}}};
  Operation *lastRelease = nullptr;
  for (AcquireOp acquire : body.getOps<AcquireOp>()) {
    if (slots == 1 && phases.size() == 1 && lastRelease &&
        lastRelease->isBeforeInBlock(acquire))
      phases.push_back({lastRelease, {}});
    Fetch &fetch = phases.back().fetches.emplace_back(acquire);
    if (!lastRelease || lastRelease->isBeforeInBlock(fetch.release))
      lastRelease = fetch.release;
  }
  return phases;
}

/// Has the warps wait for each other around their reads of a held tile, after
/// which its memory may serve others. Returns the tiles that only dots read.
static SmallVector<Fetch> placeHeldTiles(StreamOp stream) {
  SmallVector<Fetch> staying;
  for (AcquireOp acquire : stream->getBlock()->getOps<AcquireOp>()) {
    Fetch fetch(acquire);
    auto isEarly = [&](Operation *user) {
      return user->getBlock() == stream->getBlock() &&
             user->isBeforeInBlock(stream);
    };
    Emitter e(acquire->getNextNode());
    if (llvm::any_of(acquire.getTile().getUsers(), isEarly))
      SyncOp::create(e);
    else
      staying.push_back(fetch);
    e.setInsertionPoint(fetch.release);
    if (isEarly(fetch.release))
      SyncOp::create(e);
    fetch.release.erase();
  }
  return staying;
}

/// Where warps share rows, none has a whole left factor in its registers. So
/// those go through shared memory too, behind as few syncs as will do.
static void shareLeftFactors(KernelOp kernel, Block &body, int64_t lanes) {
  auto dots = llvm::filter_to_vector(body.getOps<DotOp>(), [&](DotOp dot) {
    LayoutAttr layout = getLayout(dot.getLhs().getType());
    return layout && layout.getColumns().getThreadBits() >= lanes;
  });
  if (dots.empty())
    return;
  for (DotOp dot : dots) {
    Value factor = dot.getLhs();
    auto write = findUser<WriteOp>(factor);
    if (!write) {
      Emitter e(&kernel.getBody()->front());
      auto [rows, columns] = getShape(factor.getType());
      auto tile =
          e.getType<SharedType>(rows, columns, getElementTypeOrSelf(factor));
      Value ring = AllocOp::create(e, e.getType<RingType>(1, tile));
      write = WriteOp::create(e, tile, factor, ring);
    }
    if (factor.getParentBlock() == &body && factor.getDefiningOp())
      write->moveAfter(factor.getDefiningOp());
    else
      write->moveBefore(dot);
    dot.getLhsMutable().set(write);
  }

  SmallVector<Value> unseen;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    if (isa<SyncOp>(op)) {
      op.erase();
    } else if (auto write = dyn_cast<WriteOp>(op)) {
      unseen.push_back(write);
    } else if (llvm::any_of(op.getOperands(), [&](Value x) {
                 return llvm::is_contained(unseen, x);
               })) {
      Emitter e(&op);
      SyncOp::create(e);
      unseen.clear();
    }
  }
}

static void setSlots(Value ring, unsigned slots) {
  auto type = cast<RingType>(ring.getType());
  ring.setType(RingType::get(type.getContext(), slots, type.getTile()));
}

static LogicalResult prefetch(const Chip &chip, StreamOp stream) {
  auto kernel = stream->getParentOfType<KernelOp>();
  Block &body = stream.getBody().front();
  if (!kernel.getSchedule() || body.getOps<AcquireOp>().empty() ||
      !body.getOps<MaskedOp>().empty())
    return stream.emitOpError(
        "cannot be prefetched yet; run --tile-fuse-masks, "
        "--lockstep-schedule and --tile-place-shared first");

  shareLeftFactors(kernel, body, chip.sizes.lanes);
  unsigned slots = kernel.getSchedule()->getSlots();
  SmallVector<Phase> phases = findPhases(body, slots);
  bool waitsForSlots = slots == 1 && phases.size() == 1;
  if (waitsForSlots && chip.getAsyncCopier())
    return stream.emitOpError()
           << "uses its tiles all at once, so it needs two "
           << "slots for each on " << chip.name;

  // The sync that starts a step frees what the step before it wrote.
  kernel.walk([](WriteOp write) { setSlots(write.getRing(), 1); });
  kernel.walk([&](RelayOp relay) {
    setSlots(relay.getTo(), stream->isAncestor(relay) ? slots : 1);
  });
  SmallVector<Fetch> staying = placeHeldTiles(stream);
  Prefetcher(stream, phases, waitsForSlots).run(staying);
  return success();
}

namespace {

struct PrefetchPass : lockstep::impl::LockstepPrefetchBase<PrefetchPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(transformFor<StreamOp>(chipName, getOperation(), prefetch)))
      signalPassFailure();
  }
};

} // namespace
