//===- KernelsToHost.cpp - From gpu.module to host functions --------------===//

#include "Device.h"
#include "Instruction.h"
#include "flashmsa/Support/Expr.h"
#include "flashmsa/Support/Symbols.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;

constexpr unsigned kSlotBytes = 8;

static Type getPointerType(Builder &b) {
  return b.getType<LLVM::LLVMPointerType>();
}

static Value constant(Emitter &e, Type type, int64_t number) {
  return LLVM::ConstantOp::create(e, type, number);
}

static Value getElement(Emitter &e, Value array, Type element, size_t n) {
  return LLVM::GEPOp::create(e, getPointerType(e), element, array,
                             LLVM::GEPArg(static_cast<int32_t>(n)));
}

namespace {

/// Strings for the simulator to read, end to end in one global.
class StringPool {
public:
  explicit StringPool(SymbolTable &symbols) {
    OpBuilder b(symbols.getOp()->getContext());
    global = LLVM::GlobalOp::create(b, symbols.getOp()->getLoc(), b.getI8Type(),
                                    /*isConstant=*/true, LLVM::Linkage::Private,
                                    "simulator.strings", Attribute());
    symbols.insert(global);
  }

  Value add(Emitter &e, StringRef string) {
    size_t offset = text.size();
    text.append(string).push_back('\0');
    return getElement(e, LLVM::AddressOfOp::create(e, global), e.getI8Type(),
                      offset);
  }

  void finish() {
    Builder b(global);
    global.setGlobalType(LLVM::LLVMArrayType::get(b.getI8Type(), text.size()));
    global.setValueAttr(b.getStringAttr(text));
  }

private:
  LLVM::GlobalOp global;
  std::string text;
};

/// Replaces the hardware's operations in one function with calls.
class FunctionRewriter {
public:
  FunctionRewriter(LLVM::LLVMFuncOp function, LLVM::LLVMFuncOp execute,
                   StringPool &strings)
      : function(function), execute(execute), strings(strings) {}

  LogicalResult run();

private:
  LogicalResult rewrite(Operation *op);
  void emitCall(Emitter &e, uint32_t instruction, ArrayRef<Input> inputs);
  Value takeResult(Emitter &e, Type type);
  Value takeSlot(Emitter &e, Type type);

  LLVM::LLVMFuncOp function, execute;
  StringPool &strings;
  /// The frame that all instructions use in turn.
  LLVM::AllocaOp frame;
  size_t nextSlot = 0, slots = 0;
};

} // namespace

Value FunctionRewriter::takeSlot(Emitter &e, Type type) {
  Value slot = getElement(e, frame, e.getI64Type(), nextSlot);
  nextSlot += isa<VectorType>(type)
                  ? llvm::divideCeil(DataLayout().getTypeSize(type), kSlotBytes)
                  : 1;
  slots = std::max(slots, nextSlot);
  return slot;
}

static std::string describe(Location loc) {
  auto file = loc->findInstanceOf<FileLineColLoc>();
  if (!file)
    return "an unknown place";
  return llvm::formatv("{}:{}:{}", file.getFilename().strref(), file.getLine(),
                       file.getColumn());
}

void FunctionRewriter::emitCall(Emitter &e, uint32_t instruction,
                                ArrayRef<Input> inputs) {
  Type i32 = e.getI32Type();
  nextSlot = 0;
  for (auto [value, number] : inputs) {
    if (!value)
      value = constant(e, e.getI64Type(), number);
    if (value.getType().isInteger(1))
      value = LLVM::ZExtOp::create(e, i32, value);
    LLVM::StoreOp::create(e, value, takeSlot(e, value.getType()), kSlotBytes);
  }
  LLVM::CallOp::create(
      e, execute,
      ValueRange{constant(e, i32, instruction),
                 strings.add(e, describe(e.getLoc())), frame,
                 constant(e, i32, static_cast<int64_t>(nextSlot))});
}

Value FunctionRewriter::takeResult(Emitter &e, Type type) {
  if (type.isInteger(1))
    return LLVM::TruncOp::create(e, type, takeResult(e, e.getI32Type()));
  auto structure = dyn_cast<LLVM::LLVMStructType>(type);
  if (!structure)
    return LLVM::LoadOp::create(e, type, takeSlot(e, type), kSlotBytes);
  Value result = LLVM::PoisonOp::create(e, type);
  for (auto [n, field] : llvm::enumerate(structure.getBody()))
    result = LLVM::InsertValueOp::create(e, result, takeResult(e, field),
                                         static_cast<int64_t>(n));
  return result;
}

/// On a GPU, a division by zero or one that overflows gives some value. On the
/// host it would end the process.
static void disarmDivision(Operation *op) {
  Value divisor = op->getOperand(1);
  auto type = dyn_cast<IntegerType>(divisor.getType());
  if (APInt known; !type || (matchPattern(divisor, m_ConstantInt(&known)) &&
                             known.isStrictlyPositive()))
    return;
  Emitter e(op);
  auto is = [&](Value value, const APInt &number) -> Value {
    return LLVM::ICmpOp::create(e, LLVM::ICmpPredicate::eq, value,
                                LLVM::ConstantOp::create(e, type, number));
  };
  unsigned bits = type.getWidth();
  Value traps = is(divisor, APInt::getZero(bits));
  if (isa<LLVM::SDivOp, LLVM::SRemOp>(op))
    traps = LLVM::OrOp::create(
        e, traps,
        LLVM::AndOp::create(
            e, is(divisor, APInt::getAllOnes(bits)),
            is(op->getOperand(0), APInt::getSignedMinValue(bits))));
  op->setOperand(
      1, LLVM::SelectOp::create(e, traps, constant(e, type, 1), divisor));
}

/// Whether `op` does the same on the host as on a GPU.
static bool isPortable(Operation *op) {
  if (auto call = dyn_cast<LLVM::CallOp>(op)) {
    auto callee = dyn_cast_if_present<LLVM::LLVMFuncOp>(
        cast<CallOpInterface>(op).resolveCallable());
    return callee && !callee.isExternal();
  }
  return isa_and_present<LLVM::LLVMDialect>(op->getDialect()) &&
         !isa<LLVM::InlineAsmOp>(op) &&
         (isMemoryEffectFree(op) || isa<LLVM::AllocaOp, LLVM::AssumeOp>(op));
}

static LogicalResult reject(Operation *op, StringRef what) {
  InFlightDiagnostic error = op->emitError()
                             << "the simulator does not know " << what << "'"
                             << InstructionSet::getName(op) << "'";
  if (isa<LLVM::InlineAsmOp, LLVM::GlobalOp>(op))
    error << "; lower with --flashmsa-to-nvvm=inline-asm=false";
  return error;
}

LogicalResult FunctionRewriter::rewrite(Operation *op) {
  if (isa<LLVM::SDivOp, LLVM::SRemOp, LLVM::UDivOp, LLVM::URemOp>(op))
    disarmDivision(op);
  const InstructionSet &set = InstructionSet::get();
  std::optional<uint32_t> instruction = set.lookup(op);
  if (!instruction)
    return isPortable(op) ? success() : reject(op, "");
  Inputs inputs = set[*instruction].decode(op);
  if (!inputs.isSupported)
    return reject(op, "this form of ");

  OpOperand *pointer = getAccessedPointer(op);
  if (pointer && pointer->get().getDefiningOp<LLVM::AllocaOp>())
    return success();
  Emitter e(op);
  emitCall(e, *instruction, inputs);
  if (pointer) {
    pointer->set(takeResult(e, getPointerType(e)));
    return success();
  }
  for (Value result : op->getResults())
    result.replaceAllUsesWith(takeResult(e, result.getType()));
  op->erase();
  return success();
}

LogicalResult FunctionRewriter::run() {
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
  Emitter e(ops.front());
  Type i64 = e.getI64Type();
  auto size = LLVM::ConstantOp::create(e, i64, 0);
  frame = LLVM::AllocaOp::create(e, getPointerType(e), i64, size);
  for (Operation *op : ops)
    if (failed(rewrite(op)))
      return failure();
  size.setValueAttr(e.getI64IntegerAttr(static_cast<int64_t>(slots)));
  return success();
}

/// Gives a kernel the type of `Kernel::entry`.
static void takeParameterArray(LLVM::LLVMFuncOp kernel) {
  Block &body = kernel.front();
  Emitter e(&body.front());
  Type pointer = getPointerType(e);
  unsigned count = body.getNumArguments();
  Value parameters = body.addArgument(pointer, e.getLoc());
  for (BlockArgument argument : body.getArguments().take_front(count)) {
    unsigned n = argument.getArgNumber();
    Value value =
        LLVM::LoadOp::create(e, pointer, getElement(e, parameters, pointer, n));
    if (!kernel.getArgAttr(n, LLVM::LLVMDialect::getByValAttrName()))
      value = LLVM::LoadOp::create(e, argument.getType(), value);
    argument.replaceAllUsesWith(value);
  }
  body.eraseArguments(0, count);
  kernel.removeArgAttrsAttr();
  kernel.setFunctionType(
      LLVM::LLVMFunctionType::get(e.getType<LLVM::LLVMVoidType>(), pointer));
}

using NamedKernel = std::pair<StringRef, LLVM::LLVMFuncOp>;

/// Makes `image` the array of `Kernel`s that the simulated runtime expects.
static void defineImage(LLVM::GlobalOp image, ArrayRef<NamedKernel> kernels,
                        StringPool &strings) {
  Emitter e(image);
  Type type =
      LLVM::LLVMArrayType::get(getPointerType(e), 2 * kernels.size() + 1);
  image.setGlobalType(type);
  image.setLinkage(LLVM::Linkage::Private);
  e.createBlock(&image.getInitializerRegion());
  Value array = LLVM::ZeroOp::create(e, type);
  int64_t next = 0;
  for (auto [name, entry] : kernels)
    for (Value field :
         {strings.add(e, name), Value(LLVM::AddressOfOp::create(e, entry))})
      array = LLVM::InsertValueOp::create(e, array, field, next++);
  LLVM::ReturnOp::create(e, array);
}

static LogicalResult moveToHost(gpu::GPUModuleOp module, SymbolTable &host,
                                LLVM::LLVMFuncOp execute, StringPool &strings) {
  SmallVector<LLVM::LLVMFuncOp> functions;
  for (Operation &op : module.getOps()) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    if (isDynamicShared(&op))
      continue;
    if (!function)
      return reject(&op, "");
    if (function.isExternal())
      continue;
    if (failed(FunctionRewriter(function, execute, strings).run()))
      return failure();
    functions.push_back(function);
  }

  SmallVector<NamedKernel> kernels;
  SymbolTable device(module);
  for (LLVM::LLVMFuncOp function : functions) {
    if (function->hasAttr(gpu::GPUDialect::getKernelFuncAttrName())) {
      takeParameterArray(function);
      kernels.emplace_back(function.getName(), function);
    }
    function->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    function.setLinkage(LLVM::Linkage::Internal);
    function.setCConv(LLVM::CConv::C);
    if (failed(device.rename(
            function, (module.getName() + "." + function.getName()).str())))
      return failure();
  }
  for (LLVM::LLVMFuncOp function : functions)
    function->moveBefore(module);

  auto image =
      host.lookup<LLVM::GlobalOp>((module.getName() + kImageSuffix).str());
  if (image && image.getInitializerRegion().empty() && !image.getValue())
    defineImage(image, kernels, strings);
  host.erase(module);
  return success();
}

LogicalResult simulator::moveKernelsToHost(ModuleOp module) {
  SymbolTable symbols(module);
  for (auto function : module.getOps<LLVM::LLVMFuncOp>())
    if (StringRef name = function.getName();
        function.isExternal() &&
        (name.consume_front("flashmsaRtHip") ||
         name.consume_front("flashmsaRt")) &&
        failed(symbols.rename(function, (kRuntimePrefix + name).str())))
      return failure();

  OpBuilder b(module.getContext());
  Type i32 = b.getI32Type(), pointer = getPointerType(b);
  FailureOr<LLVM::LLVMFuncOp> execute = LLVM::lookupOrCreateFn(
      b, module, kExecuteFunction, {i32, pointer, pointer, i32},
      b.getType<LLVM::LLVMVoidType>());
  if (failed(execute))
    return failure();

  StringPool strings(symbols);
  for (auto kernels : llvm::to_vector(module.getOps<gpu::GPUModuleOp>()))
    if (failed(moveToHost(kernels, symbols, *execute, strings)))
      return failure();
  strings.finish();
  return success();
}
