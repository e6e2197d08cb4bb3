//===- Barriers.cpp - Named barriers, mbarriers and fences ----------------===//

#include "Barriers.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <map>

using namespace mlir;
using namespace mlir::flashmsa::simulator;
using namespace mlir::NVVM;
using llvm::formatv;

//===----------------------------------------------------------------------===//
// Named barriers
//===----------------------------------------------------------------------===//

namespace {

/// These count whole warps. A count of 0 stands for all that have not exited.
class NamedBarriers : public Unit {
public:
  void arrive(Thread &thread, uint32_t id, uint32_t count, bool waits) {
    if (id >= barriers.size() || count % kWarpSize != 0)
      thread.fault("cannot use barrier {} for {} threads", id, count);
    Barrier &barrier = barriers[id];
    if (barrier.warps && barrier.count != count)
      thread.fault("expects {} threads at barrier {}, where others expect {}",
                   count, id, barrier.count);
    uint32_t self = 1U << thread.getWarp().index;
    if (barrier.warps & self)
      thread.fault("arrives at barrier {} twice before it completes", id);
    if (count)
      thread.block.shared.stopSeekingRaces();
    barrier.count = count;
    barrier.warps |= self;
    if (!tryToComplete(barrier, thread.block) && waits)
      barrier.waiting.wait(thread, [&] {
        return formatv("{} more threads at barrier {}",
                       getMissing(barrier, thread.block), id)
            .str();
      });
  }

  void onExit(Thread &thread) override {
    if (!thread.getWarp().live)
      for (Barrier &barrier : barriers)
        tryToComplete(barrier, thread.block);
  }

private:
  struct Barrier {
    uint32_t count = 0;
    /// A bit for each warp that has arrived.
    uint32_t warps = 0;
    WaitList waiting;
  };

  static int64_t getMissing(const Barrier &barrier, const ThreadBlock &block) {
    if (barrier.count)
      return barrier.count - int64_t{kWarpSize} * std::popcount(barrier.warps);
    return kWarpSize * llvm::count_if(block.warps, [&](const Warp &warp) {
             return warp.live && !(barrier.warps >> warp.index & 1);
           });
  }

  static bool tryToComplete(Barrier &barrier, ThreadBlock &block) {
    if (getMissing(barrier, block) > 0)
      return false;
    if (barrier.warps)
      block.shared.synchronize();
    barrier.warps = 0;
    barrier.waiting.wakeAll();
    return true;
  }

  std::array<Barrier, 16> barriers;
};

} // namespace

/// Inputs: barrier, threads.
template <bool waits>
static void arriveAtNamed(Thread &thread) {
  thread.block.getUnit<NamedBarriers>().arrive(thread, thread.frame.get(0),
                                               thread.frame.get(1), waits);
}

//===----------------------------------------------------------------------===//
// mbarriers
//===----------------------------------------------------------------------===//

namespace {

/// A phase completes when it lacks neither arrivals nor bytes.
struct MBarrier {
  struct Copy {
    int64_t bytes;
    std::function<void()> land;
    int64_t arrivals = 0;
  };

  void update(int64_t arrivals, int64_t bytes) {
    missingArrivals -= arrivals;
    missingBytes += bytes;
    if (missingArrivals != 0 || missingBytes != 0)
      return;
    missingArrivals = count;
    parity ^= 1;
    waiting.wakeAll();
  }

  int64_t count = 0, missingArrivals = 0, missingBytes = 0;
  /// Of the phase that is under way.
  uint32_t parity = 0;
  std::deque<Copy> copies;
  WaitList waiting;
};

struct MBarriers : Unit {
  void onBlockEnd(Thread &thread) override {
    for (auto &[address, barrier] : byAddress)
      if (!barrier.copies.empty())
        thread.fault("ends the block while a copy is in flight: nobody waited "
                     "on the mbarrier at offset {}",
                     address - SharedMemory::kBase);
  }

  std::map<uint32_t, MBarrier> byAddress;
};

} // namespace

static MBarrier &getMBarrier(Thread &thread, uint32_t address) {
  constexpr uint32_t kBytes = 8;
  thread.block.shared.read(thread, address, kBytes, kBytes);
  return thread.block.getUnit<MBarriers>().byAddress[address];
}

static MBarrier &getValidMBarrier(Thread &thread, uint32_t address) {
  MBarrier &barrier = getMBarrier(thread, address);
  if (!barrier.count)
    thread.fault("uses the mbarrier at offset {} before it is initialised",
                 address - SharedMemory::kBase);
  return barrier;
}

/// Inputs: address, count.
static void initialize(Thread &thread) {
  uint32_t count = thread.frame.get(1);
  if (count == 0 || !llvm::isUInt<20>(count))
    thread.fault("cannot make an mbarrier for {} arrivals", count);
  thread.block.shared.stopSeekingRaces();
  MBarrier &barrier = getMBarrier(thread, thread.frame.get(0));
  barrier.count = barrier.missingArrivals = count;
  barrier.missingBytes = barrier.parity = 0;
}

/// Inputs: address, arrivals, bytes to expect.
static void arrive(Thread &thread) {
  uint32_t address = thread.frame.get(0), arrivals = thread.frame.get(1);
  MBarrier &barrier = getValidMBarrier(thread, address);
  if (arrivals > barrier.missingArrivals)
    thread.fault("arrives too often in one phase of the mbarrier at offset {}",
                 address - SharedMemory::kBase);
  barrier.update(arrivals, thread.frame.get(2));
}

/// Inputs: address, parity. The hardware may suspend a thread here for a while.
/// This does so for as long as it takes, and always gives true.
static void tryWait(Thread &thread) {
  uint32_t address = thread.frame.get(0), parity = thread.frame.get(1) & 1;
  MBarrier &barrier = getValidMBarrier(thread, address);
  auto why = [&] {
    return formatv("phase {} of the mbarrier at offset {}, which lacks {} "
                   "arrivals and {} bytes",
                   parity, address - SharedMemory::kBase,
                   barrier.missingArrivals, barrier.missingBytes)
        .str();
  };
  while (barrier.parity == parity) {
    if (barrier.copies.empty()) {
      barrier.waiting.wait(thread, why);
      continue;
    }
    thread.defer();
    for (; barrier.parity == parity && !barrier.copies.empty();
         barrier.copies.pop_front()) {
      barrier.copies.front().land();
      barrier.update(barrier.copies.front().arrivals,
                     -barrier.copies.front().bytes);
    }
  }
  thread.frame.set(0, true);
}

void nvidia::completeOnMBarrier(Thread &thread, uint32_t address, int64_t bytes,
                                std::function<void()> land) {
  MBarrier &barrier = getValidMBarrier(thread, address);
  barrier.copies.push_back({bytes, std::move(land)});
  barrier.waiting.wakeAll();
}

void nvidia::arriveLater(Thread &thread, uint32_t address, bool isExpected,
                         std::function<void()> land) {
  MBarrier &barrier = getValidMBarrier(thread, address);
  barrier.missingArrivals += !isExpected;
  barrier.copies.push_back({0, std::move(land), 1});
  barrier.waiting.wakeAll();
}

static void addMBarriers(InstructionSet &set) {
  set.add<MBarrierInitOp>(Scope::Thread, initialize, [](MBarrierInitOp op) {
    return Inputs::of(op.getAddr(), op.getCount()).onlyIf(!op.getPredicate());
  });
  set.add<MBarrierArriveOp>(Scope::Thread, arrive, [](MBarrierArriveOp op) {
    return Inputs::of(op.getAddr(), Input(op.getCount(), 1), 0)
        .onlyIf(op->use_empty());
  });
  set.add<MBarrierArriveExpectTxOp>(
      Scope::Thread, arrive, [](MBarrierArriveExpectTxOp op) {
        return Inputs::of(op.getAddr(), 1, op.getTxcount())
            .onlyIf(op->use_empty() && !op.getPredicate());
      });
  set.add<MBarrierExpectTxOp>(Scope::Thread, arrive, [](MBarrierExpectTxOp op) {
    return Inputs::of(op.getAddr(), 0, op.getTxcount());
  });
  set.add<MBarrierTryWaitOp>(Scope::Thread, tryWait, [](MBarrierTryWaitOp op) {
    return Inputs::of(op.getAddr(), op.getStateOrPhase())
        .onlyIf(op.getStateOrPhase().getType().isInteger(32));
  });
}

void nvidia::addBarriers(InstructionSet &set) {
  set.add<Barrier0Op>(Scope::Warp, arriveAtNamed<true>,
                      [](Barrier0Op) { return Inputs::of(0, 0); });
  set.add<BarrierOp>(Scope::Warp, arriveAtNamed<true>, [](BarrierOp op) {
    return Inputs::of(Input(op.getBarrierId(), 0),
                      Input(op.getNumberOfThreads(), 0))
        .onlyIf(!op.getReductionOp());
  });
  set.add<BarrierArriveOp>(
      Scope::Warp, arriveAtNamed<false>, [](BarrierArriveOp op) {
        return Inputs::of(Input(op.getBarrierId(), 0), op.getNumberOfThreads());
      });
  addMBarriers(set);

  set.add<FenceProxyOp>(
      Scope::Thread,
      [](Thread &thread) {
        auto kind = thread.frame.get<ProxyKind>(0);
        if (kind == ProxyKind::async || kind == ProxyKind::async_shared)
          thread.block.shared.fence();
      },
      [](FenceProxyOp op) { return Inputs::of(op.getKind()); });
  // Threads see each other's writes at once.
  set.add<FenceMbarrierInitOp>(Scope::Thread, [](Thread &) {});
  set.add<MembarOp>(Scope::Thread, [](Thread &) {});
}
