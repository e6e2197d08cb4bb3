//===- Subprocess.h - Running an assembler or a linker ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_COMPILER_SUBPROCESS_H
#define FLASHMSA_LIB_COMPILER_SUBPROCESS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileUtilities.h"

#include <string>

namespace mlir::flashmsa {

/// Empty for a variable that is not set.
std::string getEnv(StringRef name);

/// The directory of the shared library that holds this code.
std::string getLibraryDirectory();

/// A temporary file, removed at the end of its scope.
class ScratchFile {
public:
  llvm::Error create(StringRef suffix, StringRef contents = "");
  llvm::Expected<std::string> read() const;
  StringRef getPath() const { return path; }

private:
  SmallString<128> path;
  llvm::FileRemover remover;
};

/// Runs the program `arguments[0]`, and returns what it printed.
llvm::Expected<std::string> execute(ArrayRef<StringRef> arguments);

struct ToolOutput {
  std::string code, log;
};

/// The same, with `-o`, an output file and a file of `input` as further
/// arguments. Those files get the two suffixes.
llvm::Expected<ToolOutput> convert(ArrayRef<StringRef> arguments,
                                   StringRef input, StringRef from,
                                   StringRef to);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_COMPILER_SUBPROCESS_H
