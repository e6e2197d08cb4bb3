//===- Rings.cpp - Rings as shared memory and registers -------------------===//
//
// A ring has one push in flight at most. That goes to the slot after the one
// acquired last: directly, or to registers, which the acquire then stores.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using namespace mlir::flashmsa::tile;

RelayOp lockstep::findRelay(Value ring) {
  for (Operation *user : ring.getUsers())
    if (auto relay = dyn_cast<RelayOp>(user); relay && relay.getFrom() == ring)
      return relay;
  return {};
}

static bool isPushed(Value ring) {
  return llvm::any_of(ring.getUsers(), llvm::IsaPred<PushOp>);
}

namespace {

/// When an allocation is in use, in the order of the kernel's ops. A use in a
/// loop lasts for all of it.
class Lifetimes {
public:
  explicit Lifetimes(KernelOp kernel) {
    int64_t clock = 0;
    kernel.walk([&](Operation *op, const WalkStage &stage) {
      if (stage.isBeforeAllRegions())
        spans[op].begin = clock++;
      if (stage.isAfterAllRegions())
        spans[op].end = clock;
    });
  }

  struct Span {
    int64_t begin = INT64_MAX, end = 0;

    bool overlaps(Span other) const {
      return begin < other.end && other.begin < end;
    }
  };

  Span get(Value value, Span span) const {
    for (Operation *user : value.getUsers()) {
      if (isa<AcquireOp, WriteOp>(user))
        span = get(user->getResult(0), span);
      while (auto loop = user->getParentOfType<scf::WhileOp>())
        user = loop;
      span = {std::min(span.begin, spans.at(user).begin),
              std::max(span.end, spans.at(user).end)};
    }
    return span;
  }

  int64_t getPlace(Operation *op) const { return spans.at(op).begin; }

private:
  DenseMap<Operation *, Span> spans;
};

} // namespace

/// A variable that starts as 0, for `--mem2reg` to remove.
static Value allocateVariable(Emitter &e, Type type) {
  Value variable = LLVM::AllocaOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext()), type, e.i32(1));
  LLVM::StoreOp::create(e, LLVM::ZeroOp::create(e, type), variable);
  return variable;
}

/// Allocations whose lifetimes do not overlap have a sync between them, and so
/// may share memory. Each goes after all those that it overlaps.
int64_t lockstep::allocateStorage(Emitter &e, Kernel &kernel) {
  Lifetimes lifetimes(kernel.op);
  SmallVector<std::pair<Lifetimes::Span, Value>> allocations;
  for (Value allocation : kernel.op.getOps<AllocOp>())
    allocations.emplace_back(lifetimes.get(allocation, {}), allocation);
  // Those that end last go first. Tiles of one row go last, which keeps the
  // others aligned to the banks.
  auto getTile = [](Value allocation) {
    auto ring = dyn_cast<RingType>(allocation.getType());
    return ring ? ring.getTile() : cast<SharedType>(allocation.getType());
  };
  std::ranges::sort(allocations, {}, [&](const auto &entry) {
    auto [span, allocation] = entry;
    return std::tuple(getTile(allocation).getRows() == 1, -span.end, span.begin,
                      lifetimes.getPlace(allocation.getDefiningOp()));
  });

  int64_t total = 0;
  for (auto [n, entry] : llvm::enumerate(allocations)) {
    auto [span, allocation] = entry;
    auto ring = dyn_cast<RingType>(allocation.getType());
    Storage own;
    for (auto [otherSpan, other] : ArrayRef(allocations).take_front(n))
      if (const Storage &its = kernel.storage.at(other);
          span.overlaps(otherSpan))
        own.offset = std::max(own.offset, its.offset + its.bytes);

    if (!findRelay(allocation)) {
      int64_t slots = ring ? ring.getSlots() : 1;
      own.bytes = slots * getSharedBytes(getTile(allocation));
      if (slots > 1)
        own.position = allocateVariable(e, e.getI32Type());
    }
    if (findRelay(allocation) ||
        (isPushed(allocation) && !kernel.chip.getAsyncCopier()))
      for (Type type : getChunkTypes(kernel, allocation))
        own.inFlight.push_back(allocateVariable(e, type));
    total = std::max(total, own.offset + own.bytes);
    kernel.storage[allocation] = std::move(own);
  }
  return total;
}

Expr lockstep::getFirstSlot(Emitter &e, const Kernel &kernel,
                            Value allocation) {
  return e(kernel.sharedBase) + kernel.storage.at(allocation).offset;
}

/// The address of the slot after the one acquired last.
static Expr getNextSlot(Emitter &e, const Kernel &kernel, Value ring,
                        bool acquires) {
  const Storage &storage = kernel.storage.at(ring);
  if (!storage.position)
    return getFirstSlot(e, kernel, ring);
  Expr next = storage.bytes / 2 -
              e.make<LLVM::LoadOp>(e.getI32Type(), storage.position);
  if (acquires)
    LLVM::StoreOp::create(e, next, storage.position);
  return getFirstSlot(e, kernel, ring) + next;
}

/// Stores what is in flight in the ring `from` at `address`.
static void land(const Kernel &kernel, Value from, Expr address) {
  Emitter &e = address.getEmitter();
  Exprs chunks;
  for (auto [type, variable] :
       llvm::zip(getChunkTypes(kernel, from), kernel.storage.at(from).inFlight))
    chunks.push_back(e.make<LLVM::LoadOp>(type, variable));
  storeChunks(kernel, chunks, from, address);
}

void lockstep::lowerPush(Emitter &e, const Kernel &kernel, PushOp op) {
  ArrayRef<Value> variables = kernel.storage.at(op.getRing()).inFlight;
  if (variables.empty())
    return startCopies(
        kernel, op, getNextSlot(e, kernel, op.getRing(), /*acquires=*/false));
  for (auto [chunk, variable] :
       llvm::zip_equal(loadChunks(e, kernel, op), variables))
    LLVM::StoreOp::create(e, chunk, variable);
}

void lockstep::lowerRelay(Emitter &e, const Kernel &kernel, RelayOp op) {
  land(kernel, op.getFrom(),
       getNextSlot(e, kernel, op.getTo(), /*acquires=*/false));
}

Expr lockstep::lowerAcquire(Emitter &e, const Kernel &kernel, AcquireOp op) {
  Expr address = getNextSlot(e, kernel, op.getRing(), /*acquires=*/true);
  // One wait serves a run of acquires.
  auto next = dyn_cast<AcquireOp>(op->getNextNode());
  if (!kernel.storage.at(op.getRing()).inFlight.empty())
    land(kernel, op.getRing(), address);
  else if (isPushed(op.getRing()) && !(next && isPushed(next.getRing())))
    kernel.chip.getAsyncCopier()->await(e);
  return address;
}
