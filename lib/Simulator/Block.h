//===- Block.h - The threads of a block, and their turns --------*- C++ -*-===//
//
// Each thread is a fiber that runs until it must wait. One that waits for an
// asynchronous operation goes on only when no other thread can, so that the
// operation completes as late as possible.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_LIB_SIMULATOR_BLOCK_H
#define FLASHMSA_LIB_SIMULATOR_BLOCK_H

#include "Device.h"
#include "Instruction.h"
#include "SharedMemory.h"

#include "llvm/Support/FormatVariadic.h"

#include <deque>

namespace mlir::flashmsa::simulator {

class ThreadBlock;

/// On NVIDIA's GPUs.
constexpr uint32_t kWarpSize = 32;
using LaneMask = uint64_t;

/// What differs between the GPUs that are modelled.
struct Hardware {
  static Hardware get(StringRef chip);

  uint32_t lanes, banks;
  /// The most that a block may have.
  int64_t sharedBytes;
  /// Whether a barrier itself waits for a warp's accesses to shared memory.
  bool barriersWait;
  /// Whether its FP8 is f8E4M3FNUZ rather than f8E4M3FN.
  bool hasFnuz;
};

struct Launch {
  Kernel kernel;
  Hardware hardware;
  void **parameters;
  uint32_t blocks, threads, sharedBytes;
};

struct Warp {
  uint32_t index;
  MutableArrayRef<Thread> lanes;
  /// The lanes that have not exited, and those that wait for others.
  LaneMask live, gathered = 0;
};

/// Names what a thread is waiting for.
using WaitReason = function_ref<std::string()>;

struct Thread {
  Thread(ThreadBlock &block, uint32_t index) : block(block), index(index) {}

  uint32_t getLane() const;
  Warp &getWarp() const;

  /// Ends the launch with an error. The message continues "thread 3 ... ".
  template <typename... Args>
  [[noreturn]] void fault(const char *format, const Args &...args) {
    fault(llvm::formatv(format, args...).str());
  }
  [[noreturn]] void fault(std::string message);

  /// Faults unless these bytes are global memory.
  void checkGlobal(const void *address, int64_t bytes, bool writes,
                   uint32_t alignment = 1);
  /// Faults unless the instruction is executed by a whole warp.
  void requireWholeWarp();

  /// Sleeps until `wake` is called.
  void sleep(WaitReason why);
  void wake();
  /// Lets every other thread run as far as it can.
  void defer();
  /// As `defer`, in a loop that watches memory. Faults if that has no end.
  void poll();

  ThreadBlock &block;
  const uint32_t index;

  /// The instruction that it is executing, and where that is in the source.
  /// No two ops share the address of that text.
  const Instruction *instruction = nullptr;
  const char *location = nullptr;
  Frame frame;
  /// The lanes that execute it together, until that is done, and the one that
  /// runs the model for them.
  LaneMask members = 0;
  Thread *leader = nullptr;

  /// Its accesses to shared memory since it last waited for them, where
  /// barriers do not.
  std::vector<SharedMemory::Access> inFlight;

  std::unique_ptr<Fiber> fiber;
  /// Set while it sleeps.
  WaitReason reason;
  uint32_t polls = 0;
};

/// Threads that sleep until some state changes.
class WaitList {
public:
  void wait(Thread &thread, WaitReason why) {
    threads.push_back(&thread);
    thread.sleep(why);
  }
  void wakeAll() {
    for (Thread *thread : threads)
      thread->wake();
    threads.clear();
  }

private:
  std::vector<Thread *> threads;
};

/// A part of the hardware that keeps state. A block makes it on first use.
struct Unit {
  virtual ~Unit() = default;
  /// Called in each thread as it ends, when it is no longer live.
  virtual void onExit(Thread &thread) {}
  /// Called in the last thread, after that.
  virtual void onBlockEnd(Thread &thread) {}
};

class ThreadBlock {
public:
  ThreadBlock(Device &device, const Launch &launch, uint32_t index);

  /// Runs every thread to its end, and returns a status.
  int32_t run();

  /// Executes an instruction in the running thread.
  static void execute(uint32_t position, const char *location, uint64_t *slots,
                      uint32_t inputs);

  template <typename T>
  T &getUnit() {
    static char key;
    for (auto &[owner, unit] : units)
      if (owner == &key)
        return static_cast<T &>(*unit);
    return static_cast<T &>(
        *units.emplace_back(&key, std::make_unique<T>()).second);
  }

  FlashmsaSimulation &getCounters() const { return device.simulation; }

  Device &device;
  const Launch &launch;
  const uint32_t index;
  SharedMemory shared;
  std::vector<Warp> warps;

private:
  friend Thread;

  bool start(Thread &thread);
  void exit(Thread &thread);
  std::string describeDeadlock() const;

  std::vector<Thread> threads;
  size_t liveThreads;
  std::deque<Thread *> ready, deferred;
  SmallVector<std::pair<const void *, std::unique_ptr<Unit>>> units;
  std::string error;
};

inline uint32_t Thread::getLane() const {
  return index & (block.launch.hardware.lanes - 1);
}
inline Warp &Thread::getWarp() const {
  return block.warps[index >> std::countr_zero(block.launch.hardware.lanes)];
}

/// Calls `visit` for each lane that executes `thread`'s instruction with it.
template <typename Visit>
void forEachMember(Thread &thread, Visit visit) {
  MutableArrayRef<Thread> lanes = thread.getWarp().lanes;
  for (LaneMask rest = thread.members; rest; rest &= rest - 1)
    visit(lanes[std::countr_zero(rest)]);
}

} // namespace mlir::flashmsa::simulator

#endif // FLASHMSA_LIB_SIMULATOR_BLOCK_H
