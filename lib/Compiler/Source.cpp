//===- Source.cpp - From MLIR source to machine code ----------------------===//

#include "flashmsa/Compiler/Source.h"

#include "DeviceCode.h"
#include "HostCode.h"
#include "Library.h"
#include "flashmsa/Pipelines/Registration.h"
#include "flashmsa/Simulator/Simulator.h"
#include "flashmsa/Support/Symbols.h"

#include "mlir/IR/Threading.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::Error;
using llvm::Expected;

char DiagnosticError::ID;

static DialectRegistry createRegistry() {
  DialectRegistry registry;
  registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registerROCDLDialectTranslation(registry);
  return registry;
}

Source::Source() : context(createRegistry()) {
  context.printOpOnDiagnostic(false);
}

Error Source::flushDiagnostics(LogicalResult result) {
  std::string text = std::exchange(diagnostics, {});
  if (failed(result))
    return llvm::make_error<DiagnosticError>(
        text.empty() ? "error: compilation failed" : StringRef(text).rtrim());
  llvm::errs() << text;
  return Error::success();
}

Expected<std::unique_ptr<Source>> Source::parse(llvm::MemoryBufferRef buffer) {
  std::unique_ptr<Source> source(new Source);
  std::unique_ptr<llvm::MemoryBuffer> text = stripByteOrderMark(buffer);
  if (Error error = checkNesting(*text))
    return error;
  source->sourceMgr.AddNewSourceBuffer(std::move(text), SMLoc());
  source->module =
      parseSourceFile<ModuleOp>(source->sourceMgr, &source->context);
  if (Error error = source->flushDiagnostics(success(!!source->module)))
    return error;
  if (source->module->getOps<FunctionOpInterface>().empty() &&
      source->module->getOps<gpu::GPUModuleOp>().empty())
    return llvm::createStringError("'" + buffer.getBufferIdentifier() +
                                   "' holds no function");
  return source;
}

static bool isLowered(ModuleOp module) {
  return llvm::all_of(module.getOps(), [](Operation &op) {
    return isa<gpu::GPUModuleOp>(op) ||
           isa_and_present<LLVM::LLVMDialect>(op.getDialect());
  });
}

static LogicalResult
runPipeline(ModuleOp module, const CompileOptions &options,
            std::unique_ptr<PassInstrumentation> watcher = {}) {
  [[maybe_unused]] static const bool registered = (registerPasses(), true);

  const Target &target = options.target;
  std::string pipelineOptions = options.pipelineOptions;
  if (target.isGpu())
    pipelineOptions = ("chip=" + target.name + " " + pipelineOptions).str();
  if (target.isSimulated && target.isNvidia())
    pipelineOptions = "inline-asm=false " + pipelineOptions;

  auto passes = PassManager::on<ModuleOp>(module.getContext());
  const PassPipelineInfo *pipeline = PassPipelineInfo::lookup(target.pipeline);
  auto ignoreError = [](const Twine &) { return failure(); };
  Location nowhere = UnknownLoc::get(module.getContext());
  if (!pipeline)
    return emitError(nowhere) << "this build lacks --" << target.pipeline;
  if (failed(pipeline->addToPipeline(passes, StringRef(pipelineOptions).trim(),
                                     ignoreError)))
    return emitError(nowhere) << "'" << options.pipelineOptions
                              << "' are not options of --" << target.pipeline;
  if (watcher)
    passes.addInstrumentation(std::move(watcher));
  return passes.run(module);
}

static FailureOr<SmallVector<DeviceImage>>
assembleImages(ModuleOp module, const CompileOptions &options,
               const Ptxas *ptxas) {
  auto gpuModules = llvm::to_vector(module.getOps<gpu::GPUModuleOp>());
  SmallVector<DeviceImage> images(gpuModules.size());
  auto assemble = [&](size_t i) -> LogicalResult {
    FailureOr<std::string> code = emitDeviceCode(
        gpuModules[i], options,
        options.target.isAmd() ? Artifact::Hsaco : Artifact::Cubin, ptxas);
    if (failed(code))
      return failure();
    images[i] = {gpuModules[i].getName(), std::move(*code)};
    return success();
  };
  if (failed(failableParallelForEachN(module.getContext(), 0, images.size(),
                                      assemble)))
    return failure();
  return images;
}

static FailureOr<std::string> generate(ModuleOp module,
                                       const CompileOptions &options,
                                       Artifact artifact, const Ptxas *ptxas) {
  if (!isLowered(module) && failed(runPipeline(module, options)))
    return failure();
  if (options.target.isSimulated &&
      failed(simulator::moveKernelsToHost(module)))
    return failure();

  auto gpuModules = llvm::to_vector(module.getOps<gpu::GPUModuleOp>());
  if (!options.target.needsDevice()) {
    if (!gpuModules.empty())
      return gpuModules.front().emitError("GPU code needs a GPU as its target");
    return emitHostCode(module, {}, options.target, artifact);
  }

  if (artifact != Artifact::Object) {
    if (gpuModules.empty())
      return module.emitError("the module has no GPU kernel to emit");
    return emitDeviceCode(gpuModules, options, artifact, ptxas);
  }

  FailureOr<SmallVector<DeviceImage>> images =
      assembleImages(module, options, ptxas);
  if (failed(images))
    return failure();
  return emitHostCode(module, *images, options.target, artifact);
}

Expected<std::string> Source::compile(ModuleOp other,
                                      const CompileOptions &options,
                                      Artifact artifact) {
  const Target &target = options.target;
  bool isNvidia = target.needsDevice() && target.isNvidia();
  bool isAmd = target.needsDevice() && target.isAmd();
  if (!isAmd && (artifact == Artifact::Amdgcn || artifact == Artifact::Hsaco))
    return llvm::createStringError(
        "amdgcn and hsaco need an AMD target, such as gfx942");
  if (!isNvidia && (artifact == Artifact::Ptx || artifact == Artifact::Cubin))
    return llvm::createStringError(
        "PTX and cubins need an NVIDIA target, such as sm_90a");

  std::optional<Ptxas> ptxas;
  if (isNvidia && (artifact == Artifact::Cubin || artifact == Artifact::Object))
    if (Error error =
            Ptxas::find(options.target, options.ptxas).moveInto(ptxas))
      return error;

  OwningOpRef<ModuleOp> copy = other.clone();
  FailureOr<std::string> code =
      generate(*copy, options, artifact, ptxas ? &*ptxas : nullptr);
  if (Error error = flushDiagnostics(code))
    return error;
  return std::move(*code);
}

Expected<Source::Library> Source::compileLibrary(ArrayRef<Target> targets,
                                                 CompileOptions options,
                                                 bool isShared) {
  if (llvm::none_of(module->getOps<func::FuncOp>(),
                    [](func::FuncOp x) { return x.isPublic(); }))
    return llvm::createStringError(
        "a library needs a public func.func that is not yet lowered");
  for (Target target : targets)
    if (target.isSimulated || (targets.size() > 1 && !target.isGpu()))
      return llvm::createStringError(target.isSimulated
                                         ? "a library cannot hold the simulator"
                                         : "only GPUs can share a library");

  SmallVector<Target> bestFirst;
  SmallVector<Variant> variants;
  for (Target target : Target::getAll()) {
    if (llvm::none_of(targets, [&](Target x) { return x.name == target.name; }))
      continue;
    options.target = bestFirst.emplace_back(target);
    std::optional<Ptxas> ptxas;
    if (target.isNvidia())
      if (Error error = Ptxas::find(target, options.ptxas).moveInto(ptxas))
        return error;
    OwningOpRef<ModuleOp> copy = module->clone();
    FailureOr<SmallVector<DeviceImage>> images = failure();
    if (succeeded(runPipeline(*copy, options)))
      images = assembleImages(*copy, options, ptxas ? &*ptxas : nullptr);
    if (Error error = flushDiagnostics(images))
      return error;
    variants.push_back({target, std::move(copy), std::move(*images)});
  }

  OwningOpRef<ModuleOp> exports = declareExports(*module, *variants[0].module);
  auto functions = llvm::to_vector(exports->getOps<func::FuncOp>());
  Library library;
  if (Error error = writeHeader(functions, bestFirst).moveInto(library.header))
    return error;
  SmallVector<std::string> entries;
  for (func::FuncOp function : functions)
    for (StringRef suffix :
         {StringLiteral(""), kResultShapesSuffix, kWorkspaceSizeSuffix})
      entries.push_back((function.getName() + suffix).str());
  FailureOr<std::string> object = emitLibraryCode(variants, entries);
  if (Error error = flushDiagnostics(object))
    return error;
  library.code = std::move(*object);
  if (isShared)
    if (Error error = linkShared(library.code, entries).moveInto(library.code))
      return error;
  return library;
}

namespace {
struct Watch : PassInstrumentation {
  Watch(Source::Watcher watcher, LogicalResult &result)
      : watcher(watcher), result(result) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    if (succeeded(result) && !pass->getArgument().empty())
      result = watcher(pass->getArgument(), op);
  }

  Source::Watcher watcher;
  LogicalResult &result;
};
} // namespace

Error Source::watch(const CompileOptions &options, Watcher watcher) {
  context.disableMultithreading();
  OwningOpRef<ModuleOp> copy = module->clone();
  LogicalResult watched = success();
  LogicalResult ran =
      runPipeline(*copy, options, std::make_unique<Watch>(watcher, watched));
  return flushDiagnostics(failed(ran) ? ran : watched);
}
