//===- RuntimeCalls.cpp - Calls from the host to the runtime --------------===//

#include "RuntimeCalls.h"

#include "EntryPoints.h"

#include "flashmsa/Support/Chip.h"
#include "flashmsa/Support/RuntimeCall.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

static Type getPointerType(Builder &b) {
  return b.getType<LLVM::LLVMPointerType>();
}

RuntimeCalls::RuntimeCalls(ModuleOp module)
    : module(module), symbols(module), converter(module.getContext()) {}

//===----------------------------------------------------------------------===//
// Symbols
//===----------------------------------------------------------------------===//

void RuntimeCalls::call(Emitter &e, StringRef name, ValueRange arguments) {
  if (!symbols.lookup(name)) {
    auto callee = func::FuncOp::create(
        e.getLoc(), name, e.getFunctionType(arguments, e.getI32Type()));
    callee.setPrivate();
    symbols.insert(callee);
  }
  func::CallOp::create(e, name, e.getI32Type(), arguments);
}

LLVM::GlobalOp RuntimeCalls::addGlobal(Location loc, StringRef name, Type type,
                                       bool isConstant, Attribute value) {
  OpBuilder b(module.getContext());
  auto global = LLVM::GlobalOp::create(b, loc, type, isConstant,
                                       LLVM::Linkage::Private, name, value);
  symbols.insert(global);
  return global;
}

Value RuntimeCalls::getString(Emitter &e, StringRef text) {
  LLVM::GlobalOp &global = strings[text];
  if (!global)
    global = addGlobal(e.getLoc(), "text." + std::to_string(strings.size()),
                       LLVM::LLVMArrayType::get(e.getI8Type(), text.size() + 1),
                       /*isConstant=*/true, e.getStringAttr(text.str() + '\0'));
  return LLVM::AddressOfOp::create(e, global);
}

/// The FlashmsaKernel that `op` launches.
FailureOr<LLVM::GlobalOp> RuntimeCalls::getKernel(gpu::LaunchFuncOp op) {
  LLVM::GlobalOp &kernel = kernels[op.getKernel()];
  if (kernel)
    return kernel;

  auto owner = symbols.lookup<gpu::GPUModuleOp>(op.getKernelModuleName());
  StringRef chip = owner ? getChip(owner) : StringRef();
  if (chip.empty())
    return op.emitOpError(
        "needs a 'gpu.module' that has an '#nvvm.target' or a '#rocdl.target'");

  Emitter e(op);
  LLVM::GlobalOp &image = images[owner.getNameAttr()];
  if (!image) {
    std::string name = (owner.getName() + kImageSuffix).str();
    if (Operation *other = symbols.lookup(name))
      return emitError(other->getLoc())
             << "the name '" << name << "' is needed for GPU code; rename this";
    image = addGlobal(op.getLoc(), name, e.getI8Type(), /*isConstant=*/true);
    image.setLinkage(LLVM::Linkage::External);
  }

  Type pointer = getPointerType(e);
  Type type = LLVM::LLVMStructType::getLiteral(
      e.getContext(), {pointer, pointer, pointer, pointer});
  kernel = addGlobal(op.getLoc(), "kernel." + op.getKernelName().str(), type,
                     /*isConstant=*/false);
  e.createBlock(&kernel.getInitializerRegion());
  Value fields[] = {LLVM::AddressOfOp::create(e, image),
                    getString(e, op.getKernelName()), getString(e, chip)};
  Value initial = LLVM::ZeroOp::create(e, type);
  for (auto [n, field] : llvm::enumerate(fields))
    initial =
        LLVM::InsertValueOp::create(e, initial, field, static_cast<int64_t>(n));
  LLVM::ReturnOp::create(e, initial);
  return kernel;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Value RuntimeCalls::toLLVM(Emitter &e, Value value) {
  Type type = converter.convertType(value.getType());
  if (type == value.getType())
    return value;
  return UnrealizedConversionCastOp::create(e, type, value).getResult(0);
}

FailureOr<std::pair<Value, Value>> RuntimeCalls::getExtent(Emitter &e,
                                                           Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  if (type.getRank() != 0 && !type.getLayout().isIdentity())
    return emitError(e.getLoc()) << "needs a contiguous buffer, not " << type;
  Expr bytes = e.index(getElementBytes(type));
  for (int64_t axis : llvm::seq(type.getRank()))
    bytes = bytes * e.dim(buffer, axis);
  Value address = MemRefDescriptor(toLLVM(e, buffer))
                      .bufferPtr(e, e.getLoc(), converter, type);
  return std::pair<Value, Value>(address, bytes.to(e.getI64Type()));
}

static Value allocate(Emitter &e, Type type, size_t count) {
  Value size =
      LLVM::ConstantOp::create(e, e.getI64Type(), static_cast<int64_t>(count));
  return LLVM::AllocaOp::create(e, getPointerType(e), type, size);
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

void RuntimeCalls::check(Expr condition, const Twine &message,
                         ArrayRef<Expr> values) {
  Emitter &e = condition.getEmitter();
  e.when(~condition, [&] {
    auto get = [&](size_t n) {
      return n < values.size() ? values[n].to(e.getI64Type()) : e.i64(0);
    };
    call(e, "flashmsaRtFail",
         {e.i32(FLASHMSA_INVALID_ARGUMENT), getString(e, message.str()), get(0),
          get(1)});
  });
}

void RuntimeCalls::checkBuffers(Emitter &e, Value buffers,
                                ArrayRef<FlashmsaSignature> signatures,
                                bool usesData) {
  if (signatures.empty())
    return;
  ArrayRef words(reinterpret_cast<const int64_t *>(signatures.data()),
                 signatures.size() * sizeof(signatures[0]) / sizeof(int64_t));
  Attribute contents = e.getI64TensorAttr(words);
  LLVM::GlobalOp &table = tables[contents];
  if (!table)
    table = addGlobal(e.getLoc(), "signatures." + std::to_string(tables.size()),
                      LLVM::LLVMArrayType::get(e.getI64Type(), words.size()),
                      /*isConstant=*/true, contents);
  call(e, "flashmsaRtCheckBuffers",
       {buffers, LLVM::AddressOfOp::create(e, table),
        e.i64(std::ssize(signatures)), e.i64(usesData)});
}

LogicalResult RuntimeCalls::lower(gpu::LaunchFuncOp op, Value stream) {
  Value others[] = {op.getGridSizeY(), op.getGridSizeZ(), op.getBlockSizeY(),
                    op.getBlockSizeZ()};
  if (!llvm::all_of(others, isOneInteger) || op.hasClusterSize())
    return op.emitOpError("needs a one-dimensional grid, without clusters");
  FailureOr<LLVM::GlobalOp> kernel = getKernel(op);
  if (failed(kernel))
    return failure();

  Emitter e(op);
  Type pointer = getPointerType(e), i64 = e.getI64Type();
  SmallVector<Value> addresses;
  for (Value operand : op.getKernelOperands()) {
    if (operand.getType() == pointer) {
      addresses.push_back(operand);
      continue;
    }
    SmallVector<Value> fields;
    if (auto type = dyn_cast<MemRefType>(operand.getType()))
      MemRefDescriptor::unpack(e, e.getLoc(), toLLVM(e, operand), type, fields);
    else
      fields.push_back(toLLVM(e, operand));
    for (Value field : fields)
      LLVM::StoreOp::create(
          e, field, addresses.emplace_back(allocate(e, field.getType(), 1)));
  }
  Value parameters = allocate(e, pointer, addresses.size());
  for (auto [n, address] : llvm::enumerate(addresses))
    LLVM::StoreOp::create(
        e, address,
        LLVM::GEPOp::create(e, pointer, pointer, parameters,
                            LLVM::GEPArg(static_cast<int32_t>(n))));

  Value shared = op.getDynamicSharedMemorySize();
  call(e,
       op->hasAttr(kStartsEarlyAttr) ? "flashmsaRtLaunchEarly"
                                     : "flashmsaRtLaunch",
       {LLVM::AddressOfOp::create(e, *kernel), e(op.getGridSizeX()).to(i64),
        e(op.getBlockSizeX()).to(i64), shared ? e(shared).to(i64) : e.i64(0),
        parameters, stream});
  return success();
}

LogicalResult RuntimeCalls::lower(gpu::MemsetOp op, Value stream) {
  if (!matchPattern(op.getValue(), m_Zero()) &&
      !matchPattern(op.getValue(), m_PosZeroFloat()))
    return op.emitOpError("can only fill with zeros; use 'linalg.fill'");
  Emitter e(op);
  auto extent = getExtent(e, op.getDst());
  if (failed(extent))
    return failure();
  call(e, "flashmsaRtZero", {extent->first, extent->second, stream});
  return success();
}

LogicalResult RuntimeCalls::lower(gpu::MemcpyOp op, Value stream) {
  bool toHost = isHostMemory(op.getDst());
  if (toHost == isHostMemory(op.getSrc()))
    return op.emitOpError("must cross between the host and the device; use "
                          "'memref.copy'");
  Emitter e(op);
  auto to = getExtent(e, op.getDst()), from = getExtent(e, op.getSrc());
  if (failed(to) || failed(from))
    return failure();
  call(e, toHost ? "flashmsaRtCopyToHost" : "flashmsaRtCopyToDevice",
       {to->first, from->first, to->second, stream});
  return success();
}

LogicalResult RuntimeCalls::lower(func::FuncOp function, Value stream) {
  function.walk([&](cf::AssertOp op) {
    Emitter e(op);
    check(e(op.getArg()), op.getMsg());
    op.erase();
  });
  bool hasDevice = !module.getOps<gpu::GPUModuleOp>().empty();
  function.walk([&](func::CallOp op) {
    Emitter e(op);
    if (op.getCallee() == kStreamQuery)
      op.replaceAllUsesWith(
          LLVM::PtrToIntOp::create(e, e.getI64Type(), stream));
    else if (op.getCallee() == kOnDeviceQuery && !hasDevice)
      op.getResult(0).replaceAllUsesWith(e.i64(0));
    else
      return;
    op.erase();
  });
  auto replace = [&](auto op) -> WalkResult {
    if (op.getAsyncToken() || !op.getAsyncDependencies().empty())
      return op.emitOpError("runs on the function's stream, so it takes and "
                            "gives no tokens");
    if (failed(lower(op, stream)))
      return failure();
    op.erase();
    return success();
  };
  WalkResult walked = function.walk([&](Operation *op) {
    return TypeSwitch<Operation *, WalkResult>(op)
        .Case<gpu::LaunchFuncOp, gpu::MemsetOp, gpu::MemcpyOp>(replace)
        .Default(WalkResult::advance());
  });
  return failure(walked.wasInterrupted());
}

} // namespace mlir::flashmsa
