//===- Common.cpp - What msa-compile and msa-run share --------------------===//

#include "Common.h"

#include "flashmsa-c/Runtime.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/ToolOutputFile.h"
#include "llvm/Support/WithColor.h"

#include <cstdlib>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::Error;
using llvm::Expected;

Expected<std::unique_ptr<Source>> flashmsa::parseFile(StringRef path) {
  auto buffer = readFile(path);
  if (!buffer)
    return buffer.takeError();
  return Source::parse(**buffer);
}

int flashmsa::runTool(int argc, char **argv, StringRef overview,
                      CompilerFlags &flags, function_ref<Error()> body) {
  llvm::cl::HideUnrelatedOptions(flags.category);
  llvm::cl::ParseCommandLineOptions(argc, argv, overview);

  Error error = body();
  llvm::outs().flush();
  if (!error)
    return EXIT_SUCCESS;
  if (!error.isA<DiagnosticError>())
    llvm::WithColor::error(llvm::errs(), llvm::sys::path::filename(argv[0]));
  llvm::errs() << toString(std::move(error)) << "\n";
  return EXIT_FAILURE;
}

Expected<std::unique_ptr<llvm::MemoryBuffer>>
flashmsa::readFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!buffer)
    return llvm::createStringError("cannot read '" + path +
                                   "': " + buffer.getError().message());
  return std::move(*buffer);
}

Error flashmsa::writeFile(StringRef path, ArrayRef<StringRef> parts) {
  std::error_code error;
  llvm::ToolOutputFile file(path, error, llvm::sys::fs::OF_None);
  if (!error) {
    for (StringRef part : parts)
      file.os() << part;
    file.os().flush();
    error = file.os().error();
    file.os().clear_error();
  }
  if (error)
    return llvm::createStringError("cannot write '" + path +
                                   "': " + error.message());
  file.keep();
  return Error::success();
}

Error flashmsa::toError(int32_t status) {
  if (status == FLASHMSA_SUCCESS)
    return Error::success();
  return llvm::createStringError(Twine(flashmsaLastError()));
}
