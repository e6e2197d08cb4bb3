//===- Subprocess.cpp - Running an assembler or a linker ------------------===//

#include "Subprocess.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
namespace fs = llvm::sys::fs;

std::string flashmsa::getEnv(StringRef name) {
  return llvm::sys::Process::GetEnv(name).value_or("");
}

Error ScratchFile::create(StringRef suffix, StringRef contents) {
  int descriptor = -1;
  if (std::error_code error =
          fs::createTemporaryFile("flashmsa", suffix, descriptor, path))
    return createStringError("cannot create a temporary file: " +
                             error.message());
  remover.setFile(path);
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  stream << contents;
  stream.close();
  std::error_code error = stream.error();
  stream.clear_error();
  return error ? llvm::createFileError(path, error) : Error::success();
}

Expected<std::string> ScratchFile::read() const {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return llvm::createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

Expected<std::string> flashmsa::execute(ArrayRef<StringRef> arguments) {
  ScratchFile logFile;
  if (Error error = logFile.create("log"))
    return error;
  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      arguments[0], arguments, /*Env=*/std::nullopt,
      {StringRef(), logFile.getPath(), logFile.getPath()},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);

  std::string log;
  if (Error error = logFile.read().moveInto(log))
    return error;
  if (status != 0)
    return createStringError("'" + arguments[0] +
                             "' failed: " + StringRef(log + problem).trim());
  return StringRef(log).trim().str();
}

Expected<ToolOutput> flashmsa::convert(ArrayRef<StringRef> arguments,
                                       StringRef input, StringRef from,
                                       StringRef to) {
  ScratchFile source, result;
  if (Error error = source.create(from, input))
    return error;
  if (Error error = result.create(to))
    return error;

  SmallVector<StringRef> all(arguments);
  all.append({"-o", result.getPath(), source.getPath()});
  ToolOutput output;
  if (Error error = execute(all).moveInto(output.log))
    return error;
  if (Error error = result.read().moveInto(output.code))
    return error;
  return output;
}

std::string flashmsa::getLibraryDirectory() {
  Dl_info info;
  SmallString<256> file;
  if (!dladdr(reinterpret_cast<void *>(&getLibraryDirectory), &info) ||
      llvm::sys::fs::real_path(info.dli_fname, file))
    return {};
  return llvm::sys::path::parent_path(file).str();
}
