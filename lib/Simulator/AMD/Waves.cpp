//===- Waves.cpp - Registers, exchanges and barriers of AMD's waves -------===//

#include "../Models.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::flashmsa::simulator;

/// Gives each lane the `input` of the lane that `getSource` names. One that
/// takes no part gives 0.
static void exchange(Thread &thread, size_t input,
                     function_ref<uint32_t(Thread &)> getSource) {
  forEachMember(thread, [&](Thread &lane) {
    uint32_t source = getSource(lane);
    lane.frame.set(0, thread.members >> source & 1
                          ? thread.getWarp().lanes[source].frame.get(input)
                          : 0);
  });
}

/// Inputs: four times the lane to read, value.
static void permuteBackward(Thread &thread) {
  exchange(thread, 1, [](Thread &lane) { return lane.frame.get(0) / 4 % 64; });
}

/// Inputs: value, three masks of five bits: to and, or and xor with the lane.
static void swizzleLanes(Thread &thread) {
  exchange(thread, 0, [](Thread &lane) {
    uint32_t masks = lane.frame.get(1), self = lane.getLane();
    return (self & 32) | ((((self & masks) | masks >> 5) ^ masks >> 10) & 31);
  });
}

/// Inputs: the upper and the lower half of eight bytes, the one to take for
/// each byte of the result.
static void permuteBytes(Thread &thread) {
  Frame frame = thread.frame;
  uint64_t bytes = uint64_t{frame.get(0)} << 32 | frame.get(1);
  auto result = frame.get<std::array<uint8_t, 4>>(2);
  for (uint8_t &byte : result) {
    if (byte >= 8)
      thread.fault("selects a sign or a constant, which has no model");
    byte = bytes >> 8 * byte;
  }
  frame.set<decltype(result)>(0, result);
}

static void ballot(Thread &thread) {
  LaneMask bits = 0;
  forEachMember(thread, [&](Thread &lane) {
    bits |= LaneMask{lane.frame.get(0)} << lane.getLane();
  });
  forEachMember(thread,
                [&](Thread &lane) { lane.frame.set<LaneMask>(0, bits); });
}

namespace {

/// `s_barrier`, which does not wait for a wave's accesses to LDS. Waves that
/// have ended count as having arrived, with nothing in flight.
class WaveBarrier : public Unit {
public:
  void arrive(Thread &thread) {
    arrived |= 1U << thread.getWarp().index;
    if (!tryToComplete(thread.block))
      waiting.wait(thread, [] { return std::string("the other waves"); });
  }

  void onExit(Thread &thread) override {
    if (arrived && !thread.getWarp().live)
      tryToComplete(thread.block);
  }

private:
  bool tryToComplete(ThreadBlock &block) {
    for (const Warp &wave : block.warps)
      if (wave.live && !(arrived >> wave.index & 1))
        return false;
    arrived = 0;
    block.shared.synchronize();
    for (const Warp &wave : block.warps)
      if (wave.live)
        for (const Thread &lane : wave.lanes)
          block.shared.carryOver(lane);
    waiting.wakeAll();
    return true;
  }

  uint32_t arrived = 0;
  WaitList waiting;
};

} // namespace

static void barrier(Thread &thread) {
  thread.block.getUnit<WaveBarrier>().arrive(thread);
}

static void fencedBarrier(Thread &thread) {
  for (Thread &lane : thread.getWarp().lanes)
    lane.inFlight.clear();
  barrier(thread);
}

/// Input: the counts that may remain, with `lgkmcnt` in bits 8 to 11. Which
/// accesses a count above 0 leaves depends on the order that LLVM gives them.
static void waitForCounts(Thread &thread) {
  if ((thread.frame.get(0) >> 8 & 15) == 0)
    thread.inFlight.clear();
}

void amd::addWaves(InstructionSet &set) {
  using namespace ROCDL;
  addRegister<ThreadIdXOp>(set, [](Thread &t) { return t.index; });
  addRegister<BlockIdXOp>(set, [](Thread &t) { return t.block.index; });
  // Launches have one dimension.
  addRegister<ThreadIdYOp, ThreadIdZOp, BlockIdYOp, BlockIdZOp>(
      set, [](Thread &) { return 0; });
  // The hidden arguments start with the number of blocks.
  set.add("llvm.amdgcn.implicitarg.ptr", [](Thread &thread) {
    thread.frame.set<const void *>(0, &thread.block.launch.blocks);
  });

  set.add<DsBpermuteOp>(Scope::Warp, permuteBackward);
  set.add<DsSwizzleOp>(Scope::ThirtyTwoLanes, swizzleLanes, [](DsSwizzleOp op) {
    APInt masks;
    return Inputs::of(op->getOperands())
        .onlyIf(matchPattern(op.getOffset(), m_ConstantInt(&masks)) &&
                masks.isIntN(15));
  });
  set.add("llvm.amdgcn.perm", permuteBytes);
  set.add<BallotOp>(Scope::Warp, ballot);
  set.add<SBarrierOp>(Scope::Warp, barrier);
  set.add<BarrierOp>(Scope::Warp, fencedBarrier);
  set.add<SWaitcntOp>(Scope::Thread, waitForCounts, [](SWaitcntOp op) {
    return Inputs::of(op.getBitfield());
  });

  addFunction(set, "llvm.amdgcn.exp2",
              [](Frame x) { return flush(std::exp2(flush(x.get<float>(0)))); });
  addFunction(set, "llvm.amdgcn.rcp",
              [](Frame x) { return flush(1 / flush(x.get<float>(0))); });
}
