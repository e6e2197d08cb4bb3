//===- Common.h - What msa-compile and msa-run share ------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_COMMON_H
#define FLASHMSA_LIB_TOOLS_COMMON_H

#include "flashmsa/Compiler/Source.h"

#include "llvm/Support/CommandLine.h"

namespace mlir::flashmsa {

/// The flags that say what to compile, and how. A tool adds its own by
/// deriving from this.
struct CompilerFlags {
  llvm::cl::OptionCategory category{"flashmsa options"};
  llvm::cl::opt<std::string> input{
      llvm::cl::Positional, llvm::cl::Required,
      llvm::cl::desc("<file.mlir, or - for standard input>"),
      llvm::cl::cat(category)};
  llvm::cl::opt<std::string> pipelineOptions{
      "options", llvm::cl::desc("Further options of the target's pipeline"),
      llvm::cl::value_desc("\"name=value ...\""), llvm::cl::cat(category)};
  llvm::cl::opt<std::string> ptxas{
      "ptxas", llvm::cl::desc("NVIDIA's assembler (default: search for it)"),
      llvm::cl::value_desc("path"), llvm::cl::cat(category)};
  llvm::cl::opt<bool> verbose{
      "verbose",
      llvm::cl::desc("Print the registers and spills of each kernel"),
      llvm::cl::cat(category)};

  CompileOptions getOptions(Target target) const {
    return {target, pipelineOptions, ptxas, verbose};
  }
};

llvm::Expected<std::unique_ptr<Source>> parseFile(StringRef path);

/// Parses the command line into `flags`, calls `body`, prints its error and
/// returns an exit code.
int runTool(int argc, char **argv, StringRef overview, CompilerFlags &flags,
            function_ref<llvm::Error()> body);

/// Reads a file, or standard input for "-".
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readFile(StringRef path);

/// Writes a file, or standard output for "-". A failure leaves no part behind.
llvm::Error writeFile(StringRef path, ArrayRef<StringRef> parts);

/// This thread's `flashmsaLastError`, unless `status` is a success.
llvm::Error toError(int32_t status);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_COMMON_H
