//===- Rings.cpp - Rings as shared memory and mbarriers -------------------===//
//
// Each slot has two barriers. `filled` completes when the producer has arrived
// and the tile's bytes have landed, and `freed` when its readers have
// arrived. A position counts two laps of the ring, which gives their parity.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

namespace {

struct Slot {
  Expr tile, control, lap;

  Expr filled() const { return control; }
  Expr freed() const { return control + 8; }
  Expr note(size_t n) const { return control + (16 + 4 * n); }
  /// Only a relay reads this word, which is 0 until the ring is closed.
  Expr closed() const { return note(kMaxNotes); }
};

} // namespace

/// Returns the thread's next slot of `ring`, and moves on.
static Slot takeSlot(Emitter &e, RingType type, ValueRange ring) {
  int64_t slots = type.getSlots();
  Expr position = e.make<LLVM::LoadOp>(e.getI32Type(), ring[2]);
  Expr next = llvm::isPowerOf2_64(slots)
                  ? urem(position + 1, 2 * slots)
                  : select(eq(position, 2 * slots - 1), 0, position + 1);
  LLVM::StoreOp::create(e, next, ring[2]);

  Expr lap = llvm::isPowerOf2_64(slots)
                 ? udiv(position, slots)
                 : (position >= slots).to(e.getI32Type());
  Expr index = llvm::isPowerOf2_64(slots) ? urem(position, slots)
                                          : position - lap * slots;
  int64_t bytes =
      type.getTile() ? getSharedBytes(getStoredShape(type.getTile())) : 0;
  return {e(ring[0]) + index * bytes, e(ring[1]) + index * kSlotControlBytes,
          lap};
}

static void wait(Expr barrier, Expr parity) {
  Emitter &e = barrier.getEmitter();
  Value pointer = toPointer(barrier);
  e.doWhile({}, [&](ArrayRef<Expr>) {
    Expr done = e.make<NVVM::MBarrierTryWaitOp>(e.getI1Type(), pointer, parity,
                                                /*ticks=*/Value());
    return Emitter::Step{~done, {}};
  });
}

static void arrive(Expr barrier, int64_t count = 1) {
  Emitter &e = barrier.getEmitter();
  NVVM::MBarrierArriveOp::create(e, Type(), toPointer(barrier),
                                 count == 1 ? Value() : Value(e.i32(count)));
}

/// The producer arrives once, and so do the copies of each lane that loads
/// rows.
static int64_t countFillers(const Kernel &kernel, Value ring) {
  return kernel.rowRings.contains(ring) ? 1 + kWarpSize : 1;
}

/// Waits for a free slot, and has one lane write `notes` and call `publish`.
static Slot fill(Emitter &e, RingType type, ValueRange ring,
                 ArrayRef<ValueRange> notes, function_ref<void(Slot)> publish) {
  Slot slot = takeSlot(e, type, ring);
  // The wait for the lap before the first succeeds at once.
  wait(slot.freed(), slot.lap ^ 1);
  inOneLane(e, [&] {
    for (auto [n, note] : llvm::enumerate(notes))
      LLVM::StoreOp::create(e, e(note[0]).toUnsigned(e.getI32Type()),
                            toPointer(slot.note(n)), n % 4 == 0 ? 16 : 4);
    publish(slot);
  });
  // No lane may still be waiting on this lap when the next one completes.
  syncWarp(e);
  return slot;
}

/// Waits for the next slot, and appends its notes to `results`.
static Slot drain(Emitter &e, const Kernel &kernel, RingType type,
                  ValueRange ring, TypeRange notes, Replacement &results) {
  Slot slot = takeSlot(e, type, ring);
  wait(slot.filled(), slot.lap);
  for (auto [n, note] : llvm::enumerate(notes)) {
    Expr word = e.make<LLVM::LoadOp>(e.getI32Type(), toPointer(slot.note(n)),
                                     n % 4 == 0 ? 16 : 4);
    Expr value = note.isIndex() ? word.toUnsigned(note) : ne(word, 0);
    // A vote shows ptxas that all lanes branch alike.
    if (kernel.carriesTiles && !note.isIndex())
      value = e.make<NVVM::VoteSyncOp>(note, e.i32(-1), value,
                                       NVVM::VoteSyncKind::any);
    results.push_back({value});
  }
  return slot;
}

/// One lane arrives for the warp, once all have come so far.
static void arriveOnce(Expr barrier) {
  syncWarp(barrier.getEmitter());
  inOneLane(barrier.getEmitter(), [&] { arrive(barrier); });
}

static void release(const Kernel &kernel, Expr barrier) {
  kernel.electsArrivals ? arriveOnce(barrier) : arrive(barrier);
}

static Replacement lowerAlloc(Emitter &e, const Kernel &kernel, AllocOp op,
                              Operands<AllocOp>) {
  auto [tileOffset, controlOffset] = kernel.offsets.at(op);
  Expr tiles = e(kernel.sharedBase) + tileOffset;
  Expr control = e(kernel.sharedBase) + controlOffset;
  auto ring = dyn_cast<RingType>(op.getType());
  if (!ring)
    return {{tiles, control}};

  auto isRelayed = [&](Value (*end)(RelayOp)) {
    return llvm::any_of(op->getUsers(), [&](Operation *user) {
      return isa<RelayOp>(user) && end(cast<RelayOp>(user)) == op;
    });
  };
  bool feedsRelay = isRelayed([](RelayOp x) -> Value { return x.getFrom(); });
  bool followsRelay = isRelayed([](RelayOp x) -> Value { return x.getTo(); });
  int64_t helpers = kernel.helpers * kWarpSize;
  int64_t readers = kernel.warps * (kernel.electsArrivals ? 1 : kWarpSize);
  int64_t fillers = followsRelay ? helpers : countFillers(kernel, op);
  e.when(eq(emitThreadId(e), 0), [&] {
    for (int64_t n : llvm::seq<int64_t>(ring.getSlots())) {
      Slot slot{{}, control + n * kSlotControlBytes, {}};
      NVVM::MBarrierInitOp::create(e, toPointer(slot.filled()), e.i32(fillers),
                                   Value());
      NVVM::MBarrierInitOp::create(e, toPointer(slot.freed()),
                                   e.i32(feedsRelay ? helpers : readers),
                                   Value());
      if (feedsRelay)
        LLVM::StoreOp::create(e, e.i32(0), toPointer(slot.closed()));
    }
  });
  return {{tiles, control, kernel.allocateVariable(e, e.getI32Type())}};
}

static Replacement lowerPush(Emitter &e, const Kernel &kernel, PushOp op,
                             Operands<PushOp> operands) {
  RingType ring = op.getRing().getType();
  if (op.getList()) {
    Slot slot;
    emitRowLoads(e, kernel, op, [&] {
      slot =
          fill(e, ring, operands.getRing(), operands.getNotes(), [](Slot) {});
      return std::pair(slot.tile, toPointer(slot.filled()));
    });
    arriveOnce(slot.filled());
    return {};
  }
  Shape shape = getStoredShape(ring.getTile());
  auto expect = [&](Slot slot) {
    Value filled = toPointer(slot.filled());
    NVVM::MBarrierArriveExpectTxOp::create(
        e, Type(), filled, e.i32(getSharedBytes(shape)),
        NVVM::MemScopeKind::CTA, /*relaxed=*/false, /*predicate=*/Value());
    if (!op.getPages())
      emitTileLoad(e, kernel, op, slot.tile, filled);
  };
  auto getSlot = [&] {
    Slot slot = fill(e, ring, operands.getRing(), operands.getNotes(), expect);
    return std::pair(slot.tile, toPointer(slot.filled()));
  };
  if (op.getPages())
    emitPagedLoad(e, kernel, op, getSlot);
  else
    getSlot();
  return {};
}

static Replacement lowerSend(Emitter &e, const Kernel &, SendOp op,
                             Operands<SendOp> operands) {
  fill(e, op.getRing().getType(), operands.getRing(), operands.getNotes(),
       [](Slot slot) { arrive(slot.filled()); });
  return {};
}

static Replacement lowerClose(Emitter &e, const Kernel &kernel, CloseOp op,
                              Operands<CloseOp> operands) {
  fill(e, op.getRing().getType(), operands.getRing(), {}, [&](Slot slot) {
    LLVM::StoreOp::create(e, e.i32(1), toPointer(slot.closed()));
    arrive(slot.filled(), countFillers(kernel, op.getRing()));
  });
  return {};
}

static Replacement lowerRelay(Emitter &e, const Kernel &kernel, RelayOp op,
                              Operands<RelayOp> operands) {
  Slot from = takeSlot(e, op.getFrom().getType(), operands.getFrom());
  Slot to = takeSlot(e, op.getTo().getType(), operands.getTo());
  auto load = [&](Expr address) {
    return e.make<LLVM::LoadOp>(e.getI32Type(), toPointer(address));
  };
  wait(from.filled(), from.lap);
  Expr isOpen = eq(load(from.closed()), 0);
  e.when(isOpen, [&] {
    wait(to.freed(), to.lap ^ 1);
    Expr lane = e(kernel.lane);
    e.when(eq(e(kernel.warp), kernel.allWarps - 1) & (lane < kMaxNotes), [&] {
      LLVM::StoreOp::create(e, load(from.note(0) + lane * 4),
                            toPointer(to.note(0) + lane * 4));
    });
    emitRelayedCopy(e, kernel, op, from.tile, to.tile);
    publishWrites(e);
    arrive(to.filled());
    arrive(from.freed());
  });
  return {{isOpen}};
}

static Replacement lowerAcquire(Emitter &e, const Kernel &kernel, AcquireOp op,
                                Operands<AcquireOp> operands) {
  Replacement results(1);
  Slot slot = drain(e, kernel, op.getRing().getType(), operands.getRing(),
                    op.getNotes().getTypes(), results);
  if (kernel.rowRings.contains(op.getRing()) &&
      op.getTile().getType().getRows() > 1)
    publishWrites(e);
  results[0] = {slot.tile, slot.freed()};
  return results;
}

static Replacement lowerReceive(Emitter &e, const Kernel &kernel, ReceiveOp op,
                                Operands<ReceiveOp> operands) {
  Replacement results;
  Slot slot = drain(e, kernel, op.getRing().getType(), operands.getRing(),
                    op.getNotes().getTypes(), results);
  release(kernel, slot.freed());
  return results;
}

static Replacement lowerRelease(Emitter &e, const Kernel &kernel, ReleaseOp,
                                Operands<ReleaseOp> operands) {
  release(kernel, e(operands.getTile()[1]));
  return {};
}

static Replacement lowerWrite(Emitter &e, const Kernel &kernel, WriteOp op,
                              Operands<WriteOp> operands) {
  Slot slot = takeSlot(e, op.getRing().getType(), operands.getRing());
  Shape shape = getShape(op.getType());
  emitTileWrite(e, kernel, operands.getValue(), shape.columns, 0, slot.tile,
                shape);
  return {{slot.tile, slot.freed()}};
}

template <typename Op>
static bool notesFit(Op op) {
  return op.getNotes().size() <= kMaxNotes;
}

void hopper::populateRingPatterns(KernelPatterns &patterns) {
  patterns.add<AllocOp>(lowerAlloc);
  patterns.add<PushOp>(lowerPush, notesFit);
  patterns.add<SendOp>(lowerSend, notesFit);
  patterns.add<AcquireOp>(lowerAcquire, notesFit);
  patterns.add<ReceiveOp>(lowerReceive, notesFit);
  patterns.add<CloseOp>(lowerClose);
  patterns.add<RelayOp>(lowerRelay);
  patterns.add<ReleaseOp>(lowerRelease);
  patterns.add<WriteOp>(lowerWrite, [](WriteOp op) {
    return isBlocked(op.getValue().getType());
  });
}
