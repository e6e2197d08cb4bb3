//===- OutlineLoops.cpp - Kernels for every access to device memory -------===//

#include "EntryPoints.h"
#include "Loops.h"
#include "MapToGrid.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Support/Inputs.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_OUTLINELOOPSPASS
#include "flashmsa/Host/Passes.h.inc"

/// Whether `op` is one by which the host drives the device or reports to its
/// caller.
static bool needsHost(Operation *op) {
  return isa<CallOpInterface, cf::AssertOp, gpu::LaunchFuncOp, gpu::LaunchOp,
             gpu::MemcpyOp, gpu::MemsetOp>(op);
}

/// Whether `op` itself reads or writes device memory, wherever it runs.
static bool accessesDevice(Operation *op) {
  if (auto reshape = dyn_cast<memref::ReshapeOp>(op))
    return !isHostMemory(reshape.getShape());
  return !needsHost(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
    return isa<BaseMemRefType>(operand.getType()) && !isHostMemory(operand) &&
           (hasEffect<MemoryEffects::Read>(op, operand) ||
            hasEffect<MemoryEffects::Write>(op, operand));
  });
}

static bool holds(Operation *root, function_ref<bool(Operation *)> predicate) {
  return root
      ->walk([&](Operation *op) { return WalkResult(failure(predicate(op))); })
      .wasInterrupted();
}

/// Whether `op` is work for one thread of the device.
static bool isSerialKernel(Operation *op) {
  return isa<memref::StoreOp, memref::AtomicRMWOp, LoopLikeOpInterface>(op) &&
         op->use_empty() && holds(op, accessesDevice) &&
         !holds(op, needsHost) && !holds(op, llvm::IsaPred<scf::ParallelOp>);
}

/// Reads the element of `load` through a copy on the host's stack.
static void fetch(memref::LoadOp load) {
  Emitter e(load);
  SmallVector<OpFoldResult> offsets = getAsOpFoldResult(load.getIndices());
  SmallVector<OpFoldResult> ones(offsets.size(), e.getIndexAttr(1));
  Value element = load.getMemRef();
  if (!offsets.empty()) {
    MemRefType type = memref::SubViewOp::inferRankReducedResultType(
        {}, load.getMemRefType(), offsets, ones, ones);
    element = memref::SubViewOp::create(e, type, element, offsets, ones, ones);
  }
  Value copy = memref::AllocaOp::create(e, MemRefType::get({}, load.getType()));
  gpu::MemcpyOp::create(e, TypeRange(), ValueRange(), copy, element);
  load.replaceAllUsesWith(memref::LoadOp::create(e, copy).getResult());
  load.erase();
}

namespace {

/// Moves loops into the kernels of one gpu.module.
class Outliner {
public:
  explicit Outliner(ModuleOp module) : module(module) {}

  LogicalResult run(func::FuncOp function) {
    if (failed(lowerToLoops(function, /*parallel=*/true)))
      return failure();
    auto visit = [&](Operation *op) -> WalkResult {
      if (isa<gpu::LaunchOp>(op))
        return WalkResult::skip();
      auto loop = isSerialKernel(op) ? wrapInParallel(op)
                                     : dyn_cast<scf::ParallelOp>(op);
      if (loop && loop.getNumResults() == 0)
        return failed(outline(loop, function)) ? WalkResult::interrupt()
                                               : WalkResult::skip();
      if (!accessesDevice(op))
        return WalkResult::advance();
      auto load = dyn_cast<memref::LoadOp>(op);
      if (!load)
        return op->emitOpError("would access device memory from the host");
      fetch(load);
      return WalkResult::skip();
    };
    return failure(function.walk<WalkOrder::PreOrder>(visit).wasInterrupted());
  }

private:
  LogicalResult outline(scf::ParallelOp loop, func::FuncOp function) {
    WalkResult walked = loop.walk([](Operation *op) -> WalkResult {
      if (!needsHost(op))
        return success();
      return op->emitOpError("cannot run on the GPU; move it out of the loop");
    });
    if (walked.wasInterrupted())
      return failure();

    jamRows(loop);

    SmallVector<Value> constants, arguments;
    for (Value input : getInputs(loop)) {
      if (isHostMemory(input))
        return emitError(loop.getLoc(), "a kernel cannot use the host's stack "
                                        "or a global that was not uploaded");
      (matchPattern(input, m_Constant()) ? constants : arguments)
          .push_back(input);
    }

    Emitter e(loop);
    Grid grid = chooseGrid(e, loop);
    gpu::GPUFuncOp kernel = createKernel(loop.getLoc(), function.getName(),
                                         ValueRange(arguments), grid.threads);
    Value one = e.index(1);
    gpu::LaunchFuncOp::create(e, kernel, gpu::KernelDim3{grid.blocks, one, one},
                              gpu::KernelDim3{e.index(grid.threads), one, one},
                              /*dynamicSharedMemorySize=*/nullptr, arguments);

    IRMapping mapping;
    mapping.map(arguments, kernel.getArguments());
    e.setInsertionPointToEnd(&kernel.front());
    for (Value constant : constants)
      e.clone(*constant.getDefiningOp(), mapping);
    auto copy = cast<scf::ParallelOp>(e.clone(*loop, mapping));
    gpu::ReturnOp::create(e);
    loop.erase();
    return mapToGrid(copy, grid.threads);
  }

  gpu::GPUFuncOp createKernel(Location loc, StringRef prefix, TypeRange types,
                              int32_t threads) {
    OpBuilder b(module.getContext());
    if (!kernels) {
      kernels = gpu::GPUModuleOp::create(b, loc, "flashmsa_loops");
      SymbolTable(module).insert(kernels);
      module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                      b.getUnitAttr());
    }
    b.setInsertionPointToEnd(kernels.getBody());
    std::string name = (prefix + "_loop" + Twine(count++)).str();
    auto kernel =
        gpu::GPUFuncOp::create(b, loc, name, b.getFunctionType(types, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    kernel.setKnownBlockSizeAttr(b.getDenseI32ArrayAttr({threads, 1, 1}));
    return kernel;
  }

  ModuleOp module;
  gpu::GPUModuleOp kernels;
  unsigned count = 0;
};

struct OutlineLoopsPass : impl::OutlineLoopsPassBase<OutlineLoopsPass> {
  void runOnOperation() override {
    Outliner outliner(getOperation());
    for (func::FuncOp function : getEntryPoints(getOperation()))
      if (failed(outliner.run(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::flashmsa
