//===- DeviceCode.cpp - From gpu.module to machine code -------------------===//

#include "DeviceCode.h"

#include "Backend.h"
#include "Extrema.h"
#include "Lld.h"
#include "flashmsa/Support/Chip.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Linker/Linker.h"

using namespace mlir;
using namespace mlir::flashmsa;

static LogicalResult verifyChip(gpu::GPUModuleOp module, StringRef chip) {
  if (getChip(module) == chip)
    return success();
  return module.emitError() << "this module was not lowered for " << chip;
}

/// Nothing is linked to kernels, so all that they call must be in `module`.
static LogicalResult verifySelfContained(gpu::GPUModuleOp source,
                                         const llvm::Module &module) {
  // The driver itself supplies these.
  constexpr StringRef kSystemCalls[] = {"vprintf", "__assertfail"};
  for (const llvm::Function &function : module) {
    if (!function.isDeclaration() || function.isIntrinsic() ||
        function.use_empty() || is_contained(kSystemCalls, function.getName()))
      continue;
    Location loc = source.getLoc();
    source.walk([&](LLVM::CallOp call) {
      if (call.getCallee() == function.getName())
        loc = call.getLoc();
    });
    return emitError(loc) << "GPU code calls '" << function.getName()
                          << "', which has no definition; device libraries "
                             "such as libdevice are not linked";
  }
  return success();
}

/// Translates and joins `modules`. A definition whose name is taken gets its
/// module's name as a prefix.
static std::unique_ptr<llvm::Module> link(Backend &backend,
                                          ArrayRef<gpu::GPUModuleOp> modules) {
  std::unique_ptr<llvm::Module> whole;
  for (gpu::GPUModuleOp source : modules) {
    std::unique_ptr<llvm::Module> part = backend.translate(source);
    if (!part || failed(verifySelfContained(source, *part)))
      return nullptr;
    if (!whole) {
      whole = std::move(part);
      continue;
    }
    for (llvm::GlobalValue &value : part->global_values())
      if (!value.isDeclaration() && whole->getNamedValue(value.getName()))
        value.setName(source.getName() + "_" + value.getName());
    if (llvm::Linker::linkModules(*whole, std::move(part)))
      return nullptr;
  }
  return whole;
}

FailureOr<std::string>
flashmsa::emitDeviceCode(ArrayRef<gpu::GPUModuleOp> modules,
                         const CompileOptions &options, Artifact artifact,
                         const Ptxas *ptxas) {
  StringRef chip = options.target.name;
  for (gpu::GPUModuleOp module : modules)
    if (failed(verifyChip(module, chip)))
      return failure();

  // The vectorisers stay off: they would pair up registers that the lowering
  // has laid out for the matrix instructions.
  bool isAmd = options.target.isAmd();
  Backend::Config config{
      llvm::Triple(isAmd ? "amdgcn-amd-amdhsa" : "nvptx64-nvidia-cuda"),
      chip.str(), isAmd ? "" : "+ptx87", llvm::OptimizationLevel::O3};
  Location loc = modules.front()->getLoc();
  FailureOr<std::string> code = Backend::run(
      loc, config, [&](Backend &backend) -> FailureOr<std::string> {
        std::unique_ptr<llvm::Module> module = link(backend, modules);
        if (!module)
          return failure();
        // Version 5, which ROCm 6.0 loads.
        if (isAmd)
          module->addModuleFlag(llvm::Module::Error,
                                "amdhsa_code_object_version", 500);
        backend.optimize(*module);
        if (artifact == Artifact::LLVM)
          return Backend::print(*module);
        return backend.emit(*module, artifact == Artifact::Hsaco
                                         ? llvm::CodeGenFileType::ObjectFile
                                         : llvm::CodeGenFileType::AssemblyFile);
      });
  if (succeeded(code) && !isAmd && artifact != Artifact::LLVM)
    code = guardExtrema(*code);
  if (failed(code) ||
      (artifact != Artifact::Cubin && artifact != Artifact::Hsaco))
    return code;

  llvm::Expected<ToolOutput> output =
      isAmd ? linkCodeObject(*code)
            : ptxas->assemble(*code, chip, options.verbose);
  if (!output)
    return emitError(loc, toString(output.takeError()));
  // Without -v, ptxas speaks only of trouble, such as a serialised wgmma.
  if (!output->log.empty())
    (options.verbose ? emitRemark(loc) : emitWarning(loc))
        << (isAmd ? "lld" : "ptxas") << " reports:\n"
        << output->log;
  return std::move(output->code);
}
