//===- Accesses.cpp - Loads, stores, atomics and fences -------------------===//

#include "Block.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;

constexpr unsigned kGenericSpace = 0, kGlobalSpace = 1, kSharedSpace = 3,
                   kConstantSpace = 4;

namespace {

enum class Kind : uint8_t {
  Read,
  /// A read that may be waiting for another thread's write.
  Poll,
  Write
};

/// Lanes run one at a time, so this pairs up their accesses to shared memory:
/// the nth that each makes from one op belong to one instruction of the warp.
class Banks : public Unit {
public:
  void record(Thread &thread, uint32_t address, uint32_t bytes) {
    uint32_t passBytes = 4 * thread.block.launch.hardware.banks;
    Site &site = sites[{thread.getWarp().index, thread.location}];
    site.bytes = bytes;
    // Wide accesses are served half or a quarter of a warp at a time.
    uint32_t lane = thread.getLane();
    uint32_t part = lane * std::max(bytes, 4U) / passBytes;
    site.addresses[{site.counts[lane]++, part}].push_back(address);
  }

  void onBlockEnd(Thread &thread) override {
    for (const Site &site : llvm::make_second_range(sites))
      for (const auto &together : llvm::make_second_range(site.addresses))
        thread.block.getCounters().bankConflicts += countBankConflicts(
            together, site.bytes, thread.block.launch.hardware.banks);
  }

private:
  struct Site {
    uint32_t bytes = 0;
    std::array<uint32_t, std::numeric_limits<LaneMask>::digits> counts{};
    DenseMap<std::pair<uint32_t, uint32_t>, SmallVector<uint32_t>> addresses;
  };
  std::map<std::pair<uint32_t, const char *>, Site> sites;
};

} // namespace

/// Inputs: pointer, its address space, bytes, alignment, kind.
static void access(Thread &thread) {
  Frame frame = thread.frame;
  uint32_t bytes = frame.get(2), alignment = frame.get(3);
  auto kind = frame.get<Kind>(4);
  if (kind == Kind::Poll)
    thread.poll();

  if (frame.get(1) == kSharedSpace) {
    SharedMemory &shared = thread.block.shared;
    uint32_t address = frame.get(0);
    frame.set<char *>(0, kind == Kind::Write
                             ? shared.write(thread, address, bytes, alignment)
                             : shared.read(thread, address, bytes, alignment));
    return thread.block.getUnit<Banks>().record(thread, address, bytes);
  }
  auto *pointer = frame.get<char *>(0);
  if (frame.get(1) != kConstantSpace &&
      !thread.fiber->isOnStack(pointer, bytes))
    thread.checkGlobal(pointer, bytes, kind == Kind::Write, alignment);
  frame.set<char *>(0, pointer);
}

/// Input: whether it waits for the thread's accesses to shared memory. Global
/// memory needs no fence, since each access there takes effect at once.
static void fence(Thread &thread) {
  if (thread.frame.get(0))
    thread.inFlight.clear();
}

/// Whether `op` releases to the rest of the block, or to more.
static Inputs decodeFence(LLVM::FenceOp op) {
  return Inputs::of(op.getOrdering() != LLVM::AtomicOrdering::acquire &&
                    llvm::is_contained({"workgroup", "agent", ""},
                                       op.getSyncscope().value_or("")));
}

OpOperand *simulator::getAccessedPointer(Operation *op) {
  return TypeSwitch<Operation *, OpOperand *>(op)
      .Case<LLVM::LoadOp, LLVM::StoreOp>(
          [](auto op) { return &op.getAddrMutable(); })
      .Case<LLVM::AtomicRMWOp, LLVM::AtomicCmpXchgOp>(
          [](auto op) { return &op.getPtrMutable(); })
      .Default(nullptr);
}

bool simulator::isDynamicShared(Operation *op) {
  auto global = dyn_cast_if_present<LLVM::GlobalOp>(op);
  return global && global.getAddrSpace() == kSharedSpace &&
         DataLayout().getTypeSize(global.getType()) == 0;
}

template <typename Op>
static Inputs decode(Op op, Type type, Kind kind) {
  Value pointer = getAccessedPointer(op)->get();
  unsigned space =
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace();
  DataLayout layout;
  uint64_t bytes = layout.getTypeSize(type);
  uint64_t natural =
      type.isIntOrFloat() ? bytes : layout.getTypeABIAlignment(type);
  return Inputs::of(pointer, space, bytes, op.getAlignment().value_or(natural),
                    kind)
      .onlyIf(llvm::is_contained(
          {kGenericSpace, kGlobalSpace, kSharedSpace, kConstantSpace}, space));
}

void simulator::addAccesses(InstructionSet &set) {
  using namespace LLVM;
  set.add<AddressOfOp>(
      Scope::Thread,
      [](Thread &thread) {
        thread.frame.set<uint64_t>(0, SharedMemory::kBase);
      },
      [](AddressOfOp op) {
        return Inputs().onlyIf(isDynamicShared(
            SymbolTable::lookupNearestSymbolFrom(op, op.getGlobalNameAttr())));
      });
  set.add<LoadOp>(Scope::Thread, access, [](LoadOp op) {
    bool polls =
        op.getVolatile_() || op.getOrdering() != AtomicOrdering::not_atomic;
    return decode(op, op.getType(), polls ? Kind::Poll : Kind::Read);
  });
  set.add<StoreOp>(Scope::Thread, access, [](StoreOp op) {
    return decode(op, op.getValue().getType(), Kind::Write);
  });
  set.add<AtomicRMWOp>(Scope::Thread, access, [](AtomicRMWOp op) {
    return decode(op, op.getType(), Kind::Write);
  });
  set.add<AtomicCmpXchgOp>(Scope::Thread, access, [](AtomicCmpXchgOp op) {
    return decode(op, op.getVal().getType(), Kind::Write);
  });
  set.add<FenceOp>(Scope::Thread, fence, decodeFence);
}
