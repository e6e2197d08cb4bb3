//===- Program.h - Compiled code in this process ----------------*- C++ -*-===//

#ifndef FLASHMSA_COMPILER_PROGRAM_H
#define FLASHMSA_COMPILER_PROGRAM_H

#include "flashmsa-c/Compiler.h"

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir::flashmsa {

/// An object from `Source::compile`, linked to the runtime and the C library.
class Program {
public:
  static llvm::Expected<std::unique_ptr<Program>> load(StringRef object);

  /// Unloads the kernels too.
  ~Program();

  llvm::Expected<FlashmsaFunction> lookup(StringRef name);

private:
  Program();

  /// Why linking failed, which the JIT reports apart from the failure.
  std::string linkErrors;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  void (*unload)() = nullptr;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_COMPILER_PROGRAM_H
