//===- LowerTiles.cpp - From a tile kernel to a gpu.launch ----------------===//

#include "Lowering.h"

#include "flashmsa/Target/GPU/Steps.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::flashmsa::hopper {
#define GEN_PASS_DEF_HOPPERLOWERTILES
#include "flashmsa/Target/NVIDIA/Passes.h.inc"
} // namespace mlir::flashmsa::hopper

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

/// Lays out swizzled tiles first, which keeps each aligned, then tiles of one
/// row, then barriers. Returns the bytes used.
static int64_t layOutSharedMemory(Kernel &kernel) {
  int64_t bytes = 0;
  for (bool ofOneRow : {false, true}) {
    for (AllocOp alloc : kernel.op.getOps<AllocOp>()) {
      auto ring = dyn_cast<RingType>(alloc.getType());
      Type tile = ring ? ring.getTile() : alloc.getType();
      if (!tile || (getShape(tile).rows == 1) != ofOneRow)
        continue;
      kernel.offsets[alloc].first = bytes;
      bytes +=
          (ring ? ring.getSlots() : 1) * getSharedBytes(getStoredShape(tile));
    }
  }
  for (AllocOp alloc : kernel.op.getOps<AllocOp>()) {
    kernel.offsets[alloc].second = bytes;
    if (auto ring = dyn_cast<RingType>(alloc.getType()))
      bytes += ring.getSlots() * kSlotControlBytes;
  }
  return bytes;
}

Value Kernel::allocateVariable(Emitter &e, Type type) const {
  // Before any branch, where LLVM turns it into a register.
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(KernelOp(op).getBody());
  Value variable = LLVM::AllocaOp::create(
      e, LLVM::LLVMPointerType::get(e.getContext()), type, e.i32(1));
  LLVM::StoreOp::create(e, e.constant(type, 0), variable);
  return variable;
}

template <typename Op>
static bool contains(Operation *root) {
  return root->walk([](Op) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static void emitPrologue(Kernel &kernel) {
  Emitter e(&kernel.op.getBody()->front());
  Expr thread = emitThreadId(e);
  kernel.sharedBase = SharedBaseOp::create(e);
  kernel.lane = urem(thread, kWarpSize);
  if (contains<WaitOp>(kernel.op))
    kernel.waitParity = kernel.allocateVariable(e, e.getI32Type());
  kernel.op.walk([&](scf::WhileOp loop) {
    kernel.carriesTiles |=
        llvm::any_of(loop.getResultTypes(), llvm::IsaPred<SharedType>);
  });
  // The shuffle shows ptxas that this is the same in each lane.
  kernel.warp = gpu::ShuffleOp::create(e, udiv(thread, kWarpSize), 0, kWarpSize,
                                       gpu::ShuffleMode::IDX)
                    .getShuffleResult();
  e.when(eq(thread, kernel.warps * kWarpSize), [&] {
    SetVector<Value> maps;
    for (auto [user, map] : kernel.tensorMaps)
      maps.insert(map);
    for (Value map : maps)
      NVVM::PrefetchOp::create(e, nullptr, nullptr, map, Value(),
                               /*tensormap=*/true, /*uniform=*/false,
                               /*in_param_space=*/false);
  });
}

static void moveHere(Emitter &e, Region &region) {
  e.getBlock()->getOperations().splice(e.getInsertionPoint(),
                                       region.front().getOperations());
}

/// The producer is the first warp of a further warpgroup, which gives up most
/// of its registers to the consumers.
static void lowerRoles(const Kernel &kernel, RolesOp roles) {
  Emitter e(roles);
  int64_t groups = kernel.allWarps / kGroupWarps;
  int64_t registers = roles.getParentOp().getSchedule()->getRegisters();
  auto setRegisters = [&](int64_t count, NVVM::SetMaxRegisterAction action) {
    if (groups > 2)
      NVVM::SetMaxRegisterOp::create(e, count, action);
  };
  bool takesTurns = contains<TakeTurnOp>(roles);
  Expr warp = e(kernel.warp);

  auto consume = [&] {
    setRegisters(registers, NVVM::SetMaxRegisterAction::increase);
    if (takesTurns)
      e.when(warp >= kernel.warps - kGroupWarps,
             [&] { PassTurnOp::create(e); });
    moveHere(e, roles.getConsumer());
    // Unlike the warp's number, the thread's need not be kept in a register.
    if (takesTurns)
      e.when(emitThreadId(e) < kGroupThreads, [&] { TakeTurnOp::create(e); });
    // Stores still read shared memory, which ends with the block.
    inOneLane(e, [&] {
      NVVM::CpAsyncBulkWaitGroupOp::create(e, 0, /*read=*/e.getUnitAttr());
    });
    return Exprs{};
  };
  auto produce = [&] {
    setRegisters(
        getSpareRegisters(groups, kernel.warps / kGroupWarps, registers),
        NVVM::SetMaxRegisterAction::decrease);
    e.when(eq(warp, kernel.warps), [&] { moveHere(e, roles.getProducer()); });
    if (!roles.getHelpers().empty())
      e.when(warp >= kernel.getFirstHelper(),
             [&] { moveHere(e, roles.getHelpers()); });
    return Exprs{};
  };

  // Every thread, and the copy engine, must see the barriers initialised.
  NVVM::FenceMbarrierInitOp::create(e);
  NVVM::Barrier0Op::create(e);
  e.ifElse(warp < kernel.warps, consume, produce);
  roles.erase();
}

static LogicalResult convertTileOps(const Kernel &kernel) {
  MLIRContext *context = kernel.op->getContext();
  Type i32 = IntegerType::get(context, 32);
  DistributionConverter converter;
  converter.addConversion([&](SharedType, SmallVectorImpl<Type> &types) {
    types.append(2, i32);
    return success();
  });
  converter.addConversion([&](RingType, SmallVectorImpl<Type> &types) {
    types.append({i32, i32, LLVM::LLVMPointerType::get(context)});
    return success();
  });

  RewritePatternSet set(context);
  KernelPatterns patterns{converter, kernel, set};
  populateCopyPatterns(patterns);
  populateDotPatterns(patterns);
  populateFloat8Patterns(patterns);
  populateRingPatterns(patterns);
  populateVotePatterns(patterns);
  return distribute(kernel.op, converter, std::move(set));
}

static LogicalResult lowerKernel(KernelOp op, bool electArrivals) {
  auto roles = llvm::to_vector(op.getOps<RolesOp>());
  if (!op.getSchedule() || !op.getBlocks() || roles.size() != 1)
    return op.emitOpError("is not ready for sm_90a; it needs a schedule, one "
                          "'tile.roles' and a lowered grid");
  Kernel kernel;
  kernel.op = op;
  kernel.electsArrivals = electArrivals && contains<WriteOp>(op);
  kernel.warps = op.getSchedule()->getWarps();
  kernel.allWarps = kernel.warps + kGroupWarps;
  if (!roles.front().getHelpers().empty()) {
    // A lone group of consumers leaves registers for two of helpers.
    bool hasRoom = kernel.warps == kGroupWarps;
    kernel.helpers = hasRoom ? 2 * kGroupWarps : kGroupWarps - 1;
    kernel.allWarps += hasRoom ? kernel.helpers : 0;
  }
  int64_t sharedBytes = layOutSharedMemory(kernel);
  if (sharedBytes > kSharedBytes)
    return op.emitOpError() << "needs " << sharedBytes << " bytes of shared "
                            << "memory, and sm_90a has " << kSharedBytes;

  emitTensorMaps(kernel);
  emitGeometries(kernel);
  emitPrologue(kernel);
  lowerRoles(kernel, roles.front());
  if (failed(convertTileOps(kernel)))
    return failure();

  toLaunch(op, kernel.allWarps * kWarpSize, sharedBytes);
  return success();
}

namespace {

struct LowerTiles : hopper::impl::HopperLowerTilesBase<LowerTiles> {
  using Base::Base;

  void runOnOperation() override {
    if (getOperation()
            ->walk([&](KernelOp op) -> WalkResult {
              return lowerKernel(op, electArrivals);
            })
            .wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
