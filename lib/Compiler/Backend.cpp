//===- Backend.cpp - LLVM's optimiser and code generators -----------------===//

#include "Backend.h"

#include "SpillSlots.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/TargetSelect.h"

#include <csetjmp>

using namespace mlir;
using namespace mlir::flashmsa;

/// Where a fatal error on this thread resumes, and what it said.
static thread_local std::jmp_buf *recoveryPoint;
static thread_local std::string fatalError;

static void handleFatalError(void *, const char *reason, bool) {
  if (!recoveryPoint) {
    llvm::errs() << "LLVM ERROR: " << reason << "\n";
    return;
  }
  fatalError = StringRef(reason).split('\n').first;
  std::longjmp(*recoveryPoint, 1);
}

/// Returns false if `job` met a fatal error, and leaks all that it owned then.
/// This is `llvm::CrashRecoveryContext` without its signal handlers, which a
/// library may not install.
static bool runRecoverably(function_ref<void()> job) {
  const void *stackState = llvm::SavePrettyStackState();
  std::jmp_buf point;
  if (setjmp(point)) {
    recoveryPoint = nullptr;
    llvm::RestorePrettyStackState(stackState);
    return false;
  }
  recoveryPoint = &point;
  job();
  recoveryPoint = nullptr;
  return true;
}

void flashmsa::initializeLLVM() {
  [[maybe_unused]] static const bool initialized = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    freeUnusedSpillSlots();
    llvm::install_fatal_error_handler(handleFatalError);

    // 32-bit pointers to shared memory, which only this option gives.
    llvm::cl::Option *shortPointers =
        llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr");
    if (shortPointers->getNumOccurrences() == 0)
      shortPointers->addOccurrence(0, shortPointers->ArgStr, "true");
    return true;
  }();
}

Backend::Backend(Location loc, const Config &config, const llvm::Target &target)
    : loc(loc), config(config),
      machine(target.createTargetMachine(
          config.triple, config.cpu, config.features, llvm::TargetOptions(),
          llvm::Reloc::PIC_, /*CM=*/std::nullopt,
          static_cast<llvm::CodeGenOptLevel>(config.level.getSpeedupLevel()))) {
  auto report = [](const llvm::DiagnosticInfo *info, void *self) {
    auto &backend = *static_cast<Backend *>(self);
    std::string message;
    llvm::raw_string_ostream stream(message);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info->print(printer);
    if (info->getSeverity() == llvm::DS_Error) {
      emitError(backend.loc, "LLVM cannot generate code: ") << message;
      backend.hasError = true;
    } else if (info->getSeverity() == llvm::DS_Warning) {
      emitWarning(backend.loc, message);
    }
  };
  context.setDiagnosticHandlerCallBack(report, this, /*RespectFilters=*/true);
  context.setDiscardValueNames(true);
}

FailureOr<std::string>
Backend::run(Location loc, const Config &config,
             function_ref<FailureOr<std::string>(Backend &)> job) {
  initializeLLVM();
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(config.triple, problem);
  if (!target)
    return emitError(loc, problem);

  FailureOr<std::string> result = failure();
  auto runJob = [&] {
    Backend backend(loc, config, *target);
    result = job(backend);
    if (backend.hasError)
      result = failure();
  };
  if (!runRecoverably(runJob))
    return emitError(loc, "LLVM cannot generate code: ") << fatalError;
  return result;
}

std::unique_ptr<llvm::Module> Backend::translate(Operation *module) {
  Builder builder(module->getContext());
  module->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                  builder.getStringAttr(config.triple.str()));
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr(
                      machine->createDataLayout().getStringRepresentation()));
  std::unique_ptr<llvm::Module> result = translateModuleToLLVMIR(
      module, context, "flashmsa", /*disableVerification=*/true);

  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (result && llvm::verifyModule(*result, &stream)) {
    module->emitError("the LLVM IR is invalid: ") << problems;
    return nullptr;
  }
  return result;
}

void Backend::optimize(llvm::Module &module) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopInterleaving = config.vectorize;
  tuning.LoopVectorization = config.vectorize;
  tuning.SLPVectorization = config.vectorize;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine.get(), tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(config.level).run(module, modules);
}

namespace {

/// Straight-line strength reduction compares pairs of sums and products, which
/// takes minutes for the code of a large predicate.
struct StrengthReductionGate : llvm::OptPassGate {
  static bool isNeeded(const llvm::Function &function) {
    constexpr int64_t kMostCandidates = 800;
    return llvm::count_if(instructions(function), [](auto &instruction) {
             return llvm::is_contained(
                 {llvm::Instruction::Add, llvm::Instruction::Mul},
                 instruction.getOpcode());
           }) > kMostCandidates;
  }

  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef pass, StringRef) const override {
    return pass != "slsr";
  }
};

} // namespace

FailureOr<std::string> Backend::emit(llvm::Module &module,
                                     llvm::CodeGenFileType type) {
  static StrengthReductionGate gate;
  if (llvm::any_of(module, StrengthReductionGate::isNeeded))
    context.setOptPassGate(gate);

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
      return emitError(loc, "LLVM cannot emit code for ")
             << config.triple.str();
    passes.run(module);
  }
  return std::string(code);
}

std::string Backend::print(const llvm::Module &module) {
  std::string text;
  llvm::raw_string_ostream(text) << module;
  return text;
}
