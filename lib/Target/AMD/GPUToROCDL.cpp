//===- GPUToROCDL.cpp - From a GPU module to LLVM and ROCDL ---------------===//

#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"
#include "flashmsa/Target/AMD/Passes.h"
#include "flashmsa/Target/GPU/Steps.h"

#include "mlir/Conversion/GPUCommon/GPUCommonPass.h"
#include "mlir/Conversion/GPUToROCDL/GPUToROCDLPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/AMDGPU/Utils/Chipset.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

namespace mlir::flashmsa::amd {
#define GEN_PASS_DEF_GPUTOROCDL
#include "flashmsa/Target/AMD/Passes.h.inc"
} // namespace mlir::flashmsa::amd

using namespace mlir;
using namespace mlir::flashmsa;
using ROCDL::ROCDLDialect;

static Expr emitExp2(Expr x) {
  return callIntrinsic("llvm.amdgcn.exp2", x.getType(), x);
}

static Expr emitTanh(Expr x) {
  Expr growth = emitExp2(x * (2 * std::numbers::log2e));
  Expr large =
      fma(callIntrinsic("llvm.amdgcn.rcp", x.getType(), growth + 1), -2.0, 1.0);
  // Near 0 that difference would cancel.
  Expr square = x * x;
  Expr small = fma(x * square, fma(square, 2.0 / 15, -1.0 / 3), x);
  return select(square < 0.01, small, large);
}

constexpr Approximations kApproximations{
    .vendor = "AMD",
    .exp2 = emitExp2,
    .log2 = [](Expr x) { return x.getEmitter().make<LLVM::Log2Op>(x); },
    .divide = [](Expr a, Expr b) { return a / b; },
    .tanh = emitTanh};

/// An exchange within halves of a wave does not need the other half to be
/// there.
static LogicalResult lowerShuffle(gpu::ShuffleOp op) {
  constexpr int64_t kHalf = tile::kWarpSize;
  std::optional<int64_t> width = getConstantIntValue(op.getWidth());
  bool isXor = op.getMode() == gpu::ShuffleMode::XOR;
  if ((width != kHalf && width != 2 * kHalf) || !op.getValid().use_empty() ||
      (!isXor && op.getMode() != gpu::ShuffleMode::IDX) ||
      !(op.getType(0).isF32() || op.getType(0).isInteger(32)))
    return op.emitOpError(
        "has no lowering for AMD GPUs in this form; use 'xor' "
        "or 'idx' on 32 bits, with a width of 32 or 64");
  Emitter e(op);
  Type i32 = e.getI32Type();
  Expr word = e.make<arith::BitcastOp>(i32, op.getValue());
  if (std::optional<int64_t> bits = getConstantIntValue(op.getOffset());
      isXor && bits && *bits < kHalf) {
    word =
        e.make<ROCDL::DsSwizzleOp>(i32, word, e.i32(*bits << 10 | (kHalf - 1)));
  } else {
    Expr lane = urem(tile::emitThreadId(e), 2 * kHalf),
         offset = e(op.getOffset());
    Expr source = isXor ? lane ^ offset : (lane & -*width) | offset;
    word = e.make<ROCDL::DsBpermuteOp>(i32, source * 4, word);
  }
  op.getShuffleResult().replaceAllUsesWith(
      e.make<arith::BitcastOp>(op.getType(0), word));
  op.erase();
  return success();
}

/// `s_barrier` lets a wave pass with accesses to LDS still in flight. LLVM
/// turns the release into the `s_waitcnt` that ends them.
static void lowerBarrier(gpu::BarrierOp op) {
  Emitter e(op);
  LLVM::FenceOp::create(e, LLVM::AtomicOrdering::release, "workgroup");
  ROCDL::SBarrierOp::create(e);
  LLVM::FenceOp::create(e, LLVM::AtomicOrdering::acquire, "workgroup");
  op.erase();
}

static void lowerLaneId(gpu::LaneIdOp op) {
  Emitter e(op);
  op.replaceAllUsesWith(
      Value(urem(e.make<gpu::ThreadIdOp>(gpu::Dimension::x), tile::kWarpSize)));
  op.erase();
}

/// Upstream's pattern calls a device library. The kernel's hidden arguments
/// start with the numbers of blocks.
static void lowerGridDim(gpu::GridDimOp op) {
  constexpr unsigned kConstantSpace = 4;
  Emitter e(op);
  Type pointer = LLVM::LLVMPointerType::get(e.getContext(), kConstantSpace);
  Value hidden = LLVM::CallIntrinsicOp::create(
                     e, pointer, e.getStringAttr("llvm.amdgcn.implicitarg.ptr"),
                     ValueRange())
                     .getResults();
  Value field = LLVM::GEPOp::create(
      e, pointer, e.getI32Type(), hidden,
      LLVM::GEPArg(static_cast<int32_t>(op.getDimension())));
  op.replaceAllUsesWith(Value(
      e.make<LLVM::LoadOp>(e.getI32Type(), field).toUnsigned(op.getType())));
  op.erase();
}

/// Kernels only sum and count with atomics, in the GPU's own memory. Said so,
/// each is one instruction, with no loop and no flush of the cache.
static void relaxAtomic(LLVM::AtomicRMWOp op) {
  auto *dialect = op.getContext()->getLoadedDialect<ROCDLDialect>();
  op.setOrdering(LLVM::AtomicOrdering::monotonic);
  op.setSyncscope("agent");
  dialect->getNoFineGrainedMemoryAttrHelper().setAttr(
      op, UnitAttr::get(op.getContext()));
}

static LogicalResult convertToROCDL(gpu::GPUModuleOp module,
                                    amdgpu::Chipset chipset) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  populateGpuMemorySpaceAttributeConversions(
      converter, [](gpu::AddressSpace space) {
        return space == gpu::AddressSpace::Workgroup
                   ? ROCDLDialect::kSharedMemoryAddressSpace
                   : ROCDLDialect::kGlobalMemoryAddressSpace;
      });

  RewritePatternSet patterns(context);
  populateGpuToROCDLConversionPatterns(converter, patterns,
                                       gpu::amd::Runtime::Unknown, chipset);
  // The others call device libraries.
  llvm::erase_if(patterns.getNativePatterns(), [](const auto &pattern) {
    std::optional<OperationName> root = pattern->getRootKind();
    return !root || !isa_and_present<gpu::GPUDialect>(root->getDialect());
  });
  populateKernelToLLVMPatterns(converter, patterns);

  LLVMConversionTarget target(*context);
  target.addLegalOp<gpu::GPUModuleOp>();
  target.addLegalDialect<ROCDLDialect>();
  return applyFullConversion(module, target, std::move(patterns));
}

namespace {

struct GPUToROCDL : amd::impl::GPUToROCDLBase<GPUToROCDL> {
  using Base::Base;

  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    FailureOr<amdgpu::Chipset> chipset = amdgpu::Chipset::parse(chip);
    if (failed(chipset)) {
      module.emitError() << "'" << chip << "' is not an AMD GPU";
      return signalPassFailure();
    }
    module.walk(lowerBarrier);
    module.walk(lowerLaneId);
    module.walk(lowerGridDim);
    if (module
            .walk([](gpu::ShuffleOp op) -> WalkResult {
              return lowerShuffle(op);
            })
            .wasInterrupted() ||
        failed(expandMath(module, kApproximations)) ||
        failed(convertToROCDL(module, *chipset)))
      return signalPassFailure();
    module.walk(relaxAtomic);
    module.setTargetsAttr(ArrayAttr::get(
        &getContext(), ROCDL::ROCDLTargetAttr::get(
                           &getContext(), /*optLevel=*/3, "amdgcn-amd-amdhsa",
                           chip, /*features=*/"", /*abiVersion=*/"500")));
  }
};

} // namespace
