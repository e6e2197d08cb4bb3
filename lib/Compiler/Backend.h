//===- Backend.h - LLVM's optimiser and code generators ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_COMPILER_BACKEND_H
#define FLASHMSA_LIB_COMPILER_BACKEND_H

#include "mlir/IR/Operation.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/OptimizationLevel.h"
#include "llvm/Support/CodeGen.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::flashmsa {

/// Registers the host's and the GPUs' code generators with LLVM.
void initializeLLVM();

/// A target machine and an LLVM context, whose errors become diagnostics.
class Backend {
public:
  struct Config {
    llvm::Triple triple;
    std::string cpu;
    std::string features;
    llvm::OptimizationLevel level;
    bool vectorize = false;
  };

  /// Calls `job` with a new back end. Where LLVM would end the process, as for
  /// an instruction that it cannot select, this reports an error at `loc`.
  static FailureOr<std::string>
  run(Location loc, const Config &config,
      function_ref<FailureOr<std::string>(Backend &)> job);

  /// Translates a module of the LLVM dialect. Returns null on failure.
  std::unique_ptr<llvm::Module> translate(Operation *module);

  void optimize(llvm::Module &module);
  FailureOr<std::string> emit(llvm::Module &module, llvm::CodeGenFileType type);
  static std::string print(const llvm::Module &module);

private:
  Backend(Location loc, const Config &config, const llvm::Target &target);

  Location loc;
  const Config &config;
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  bool hasError = false;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_COMPILER_BACKEND_H
