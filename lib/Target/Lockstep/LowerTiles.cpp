//===- LowerTiles.cpp - From a tile kernel to a gpu.module ----------------===//

#include "Lowering.h"

#include "flashmsa/Target/GPU/BufferView.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa::lockstep {
#define GEN_PASS_DEF_LOCKSTEPLOWERTILES
#include "flashmsa/Target/Lockstep/Passes.h.inc"
} // namespace mlir::flashmsa::lockstep

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using namespace mlir::flashmsa::tile;

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

static Pieces lowerDot(Emitter &e, const Kernel &kernel, DotOp op,
                       ArrayRef<ValueRange> operands) {
  auto getFactor = [&](Value tile, ValueRange pieces, bool isTransposed) {
    if (!isa<SharedType>(tile.getType()))
      return Dot::Factor{std::nullopt, pieces, isTransposed};
    return Dot::Factor{
        kernel.getTile(e(pieces[0]), tile.getType()), {}, isTransposed};
  };
  auto rhs = cast<SharedType>(op.getRhs().getType());
  Expr thread = emitThreadId(e);
  return kernel.chip.multiply(
      {.lhs = getFactor(op.getLhs(), operands[0], op.getLhsTransposed()),
       .rhs = getFactor(op.getRhs(), operands[1], op.getRhsTransposed()),
       .accumulator = op.getAccumulator() ? operands[2] : ValueRange(),
       .element = rhs.getElementType(),
       .shape = getShape(op.getType()),
       .registers = Fragment::getRegisters(op.getType()),
       .depth = op.getRhsTransposed() ? rhs.getColumns() : rhs.getRows(),
       .warps = getLayout(op.getType()).getRowDigits().back().size,
       .lane = urem(thread, kernel.chip.sizes.lanes),
       .warp = udiv(thread, kernel.chip.sizes.lanes)});
}

/// Whether `value` is a tile that is rounded to the chip's FP8 for dots alone.
/// Its pieces are words of four elements.
static bool isNarrowed(const Chip &chip, Value value) {
  auto narrowing = value.getDefiningOp<arith::TruncFOp>();
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return narrowing && tile && getLayout(tile) &&
         chip.isOwnFloat8(tile.getElementType()) &&
         getElementTypeOrSelf(narrowing.getIn()).isF32() &&
         llvm::all_of(value.getUsers(), llvm::IsaPred<DotOp>);
}

static Pieces lowerNarrowing(Emitter &e, const Kernel &kernel,
                             ValueRange elements) {
  Pieces words;
  for (; !elements.empty(); elements = elements.drop_front(4))
    words.push_back(kernel.chip.narrow(e.wrap(elements.take_front(4))));
  return words;
}

static Expr lowerAny(Emitter &e, const Kernel &kernel, ValueRange rows) {
  Expr any = e.i1(false);
  for (Expr piece : e.wrap(rows))
    any = any | ne(piece, 0);
  return ne(kernel.chip.ballot(any), 0);
}

/// The staging tile may lie where the kernel's other tiles were.
static void lowerStagedStore(Emitter &e, const Kernel &kernel, StoreOp op,
                             ValueRange pieces) {
  Expr address = getFirstSlot(e, kernel, op.getStaging());
  gpu::BarrierOp::create(e);
  writeFragment(kernel, op.getValue().getType(), pieces, address);
  gpu::BarrierOp::create(e);
  copyOut(kernel, op, address);
}

static bool isLowerable(const Chip &chip, DotOp dot) {
  auto rhs = dyn_cast<SharedType>(dot.getRhs().getType());
  bool lhsIsShared = isa<SharedType>(dot.getLhs().getType());
  if (!rhs)
    return false;
  if (rhs.getElementType().getIntOrFloatBitWidth() == 16)
    return lhsIsShared || !dot.getLhsTransposed();
  return chip.isOwnFloat8(rhs.getElementType()) && !dot.getLhsTransposed() &&
         (dot.getRhsTransposed() ? lhsIsShared
                                 : isNarrowed(chip, dot.getLhs())) &&
         getShape(dot.getLhs().getType()).columns % 32 == 0;
}

/// Whether `op` has a form that these kernels can lower.
static bool isLowerable(const Chip &chip, Operation *op) {
  auto isWide = [](Type tile) {
    return getShape(tile).columns % 16 == 0 &&
           cast<ShapedType>(tile).getElementTypeBitWidth() ==
               (getShape(tile).rows == 1 ? 32 : 16);
  };
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](DotOp dot) { return isLowerable(chip, dot); })
      .Case([&](arith::TruncFOp x) { return isNarrowed(chip, x); })
      .Case([&](StoreOp store) {
        Type value = store.getValue().getType();
        return store.getStaging() && isWide(value) &&
               getShape(value).columns <=
                   store.getStaging().getType().getColumns();
      })
      .Case([&](ReadOp read) { return isWide(read.getType()); })
      .Case([&](WriteOp write) { return isWide(write.getValue().getType()); })
      .Case<PushOp, AcquireOp>([](auto ring) {
        return ring.getNotes().empty() &&
               ring.getRing().getType().getSlots() <= 2;
      })
      .Case([](RelayOp relay) { return !relay.getTransposed(); })
      .Case<AccumulateOp, AllocOp, AnyOp, BallotOp, SyncOp>(
          [](auto) { return true; })
      .Default(false);
}

/// Returns what stands for the result of `op`, if it has one. A tile in shared
/// memory becomes its address.
static Pieces lowerOp(Emitter &e, const Kernel &kernel, Operation *op,
                      ArrayRef<ValueRange> operands) {
  Pieces result;
  TypeSwitch<Operation *>(op)
      .Case([&](DotOp dot) { result = lowerDot(e, kernel, dot, operands); })
      .Case([&](arith::TruncFOp) {
        result = lowerNarrowing(e, kernel, operands[0]);
      })
      .Case([&](AnyOp) { result = {lowerAny(e, kernel, operands[0])}; })
      .Case([&](BallotOp) {
        result = {kernel.chip.ballot(e(operands[0][0])).to(e.getI32Type())};
      })
      .Case([&](SyncOp) { gpu::BarrierOp::create(e); })
      .Case([&](AllocOp alloc) { result = {getFirstSlot(e, kernel, alloc)}; })
      .Case([&](PushOp push) { lowerPush(e, kernel, push); })
      .Case([&](RelayOp relay) {
        lowerRelay(e, kernel, relay);
        result = {e.i1(true)};
      })
      .Case([&](AcquireOp acquire) {
        result = {lowerAcquire(e, kernel, acquire)};
      })
      .Case([&](ReadOp read) {
        result = readFragment(kernel, read.getType(), e(operands[0][0]));
      })
      .Case([&](WriteOp write) {
        result = {operands[1][0]};
        writeFragment(kernel, write.getValue().getType(), operands[0],
                      e(result[0]));
      })
      .Case([&](StoreOp store) {
        lowerStagedStore(e, kernel, store, operands[0]);
      })
      .Case([&](AccumulateOp add) {
        lowerAccumulate(e, kernel, add, operands[0]);
      });
  return result;
}

namespace {

struct LowerOp : ConversionPattern {
  LowerOp(const TypeConverter &converter, const Kernel &kernel)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), /*benefit=*/2,
                          kernel.op->getContext()),
        kernel(kernel) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<ValueRange> operands,
                  ConversionPatternRewriter &rewriter) const override {
    if (!isLowerable(kernel.chip, op))
      return failure();
    Emitter e(op->getLoc(), rewriter);
    Pieces result = lowerOp(e, kernel, op, operands);
    if (op->getNumResults() == 0)
      rewriter.eraseOp(op);
    else
      rewriter.replaceOpWithMultiple(op, {std::move(result)});
    return success();
  }

  const Kernel &kernel;
};

} // namespace

static LogicalResult convertTileOps(const Kernel &kernel) {
  MLIRContext *context = kernel.op->getContext();
  DistributionConverter converter;
  converter.addConversion(
      [&](SharedType) { return IntegerType::get(context, 32); });
  converter.addConversion(
      [&](RingType) { return IntegerType::get(context, 32); });
  if (kernel.chip.sizes.float8 != Float8::None)
    converter.addConversion(
        [&](Value value,
            SmallVectorImpl<Type> &pieces) -> std::optional<LogicalResult> {
          if (!isNarrowed(kernel.chip, value))
            return std::nullopt;
          auto [rows, columns] = Fragment::getRegisters(value.getType());
          pieces.append(rows * columns / 4, IntegerType::get(context, 32));
          return success(columns % 4 == 0);
        });
  RewritePatternSet patterns(context);
  patterns.add<LowerOp>(converter, kernel);
  return distribute(kernel.op, converter, std::move(patterns));
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

/// Packs the buffers that tiles are copied from or to, and describes them.
static LogicalResult viewBuffers(Kernel &kernel) {
  SmallVector<std::pair<OpOperand *, int64_t>> uses;
  WalkResult walked = kernel.op.walk([&](Operation *op) {
    auto add = [&](auto access) -> WalkResult {
      int64_t columns = access.getBuffer().getType().getShape().back();
      uses.emplace_back(&access.getBufferMutable(), columns);
      if (ShapedType::isStatic(columns))
        return success();
      return access.emitOpError()
             << "needs a buffer whose rows have a static size on "
             << kernel.chip.name;
    };
    if (auto store = dyn_cast<StoreOp>(op); store && store.getStaging())
      return add(store);
    return TypeSwitch<Operation *, WalkResult>(op)
        .Case<PushOp, AccumulateOp>(add)
        .Default(WalkResult::advance());
  });
  if (walked.wasInterrupted())
    return failure();

  packOperands(kernel.op);
  Emitter host(kernel.op);
  for (auto [use, columns] : uses) {
    Value buffer = use->get();
    // A view that the kernel itself takes moves to the host.
    if (Operation *maker = buffer.getDefiningOp();
        maker && kernel.op->isAncestor(maker))
      maker->moveBefore(kernel.op);
    BufferView view(host, buffer);
    HostView own{view.address, toValues(view.sizes), {}, columns};
    for (Expr stride : view.strides)
      own.strides.push_back(stride * view.elementBytes);
    kernel.views.try_emplace(buffer, std::move(own));
  }
  return success();
}

static Value getSharedBase(Emitter &e) {
  auto space =
      gpu::AddressSpaceAttr::get(e.getContext(), gpu::AddressSpace::Workgroup);
  Value memory = gpu::DynamicSharedMemoryOp::create(
      e,
      MemRefType::get(ShapedType::kDynamic, e.getI8Type(), AffineMap(), space));
  return e.make<memref::ExtractAlignedPointerAsIndexOp>(memory).to(
      e.getI32Type());
}

static LogicalResult lowerKernel(const Chip &chip, KernelOp op,
                                 SymbolTable &symbols) {
  bool hasRoles = !op.getOps<RolesOp>().empty();
  if (!op.getSchedule() || !op.getBlocks() || hasRoles)
    return op.emitOpError()
           << "is not ready for " << chip.name
           << "; it needs a schedule, a lowered grid and no roles";
  Kernel kernel(chip, op);
  WalkResult walked = op.walk(
      [&](AccumulateOp add) -> WalkResult { return reorderSums(kernel, add); });
  if (walked.wasInterrupted() || failed(viewBuffers(kernel)))
    return failure();

  Emitter e(&op.getBody()->front());
  kernel.sharedBase = getSharedBase(e);
  int64_t sharedBytes = allocateStorage(e, kernel);
  if (sharedBytes > chip.sizes.sharedBytes)
    return op.emitOpError()
           << "needs " << sharedBytes << " bytes of shared memory, and "
           << chip.name << " has " << chip.sizes.sharedBytes;
  if (failed(convertTileOps(kernel)))
    return failure();

  int64_t blocks = chip.sizes.registersInAll /
                   (op.getSchedule()->getRegisters() * kernel.threads);
  gpu::LaunchFuncOp call =
      outlineLaunch(toLaunch(op, kernel.threads, sharedBytes), symbols);
  chip.setOccupancy(SymbolTable::lookupNearestSymbolFrom<gpu::GPUFuncOp>(
                        call, call.getKernel()),
                    blocks, kernel.warps);
  return success();
}

namespace {

struct LowerTilesPass : lockstep::impl::LockstepLowerTilesBase<LowerTilesPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    if (const Chip *chip = Chip::find(chipName))
      chip->getDialects(registry);
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    if (failed(transformFor<KernelOp>(chipName, getOperation(),
                                      [&](const Chip &chip, KernelOp op) {
                                        return lowerKernel(chip, op, symbols);
                                      })))
      signalPassFailure();
  }
};

} // namespace
