//===- Ptxas.cpp - NVIDIA's assembler -------------------------------------===//

#include "Ptxas.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/VersionTuple.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

//===----------------------------------------------------------------------===//
// Running it
//===----------------------------------------------------------------------===//

namespace {
/// A temporary file, removed at the end of its scope.
class ScratchFile {
public:
  Error create(StringRef suffix, StringRef contents = "") {
    int descriptor = -1;
    if (std::error_code error =
            fs::createTemporaryFile("flashmsa", suffix, descriptor, path))
      return createStringError("cannot create a temporary file for ptxas: " +
                               error.message());
    remover.setFile(path);
    llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
    stream << contents;
    stream.close();
    std::error_code error = stream.error();
    stream.clear_error();
    return error ? llvm::createFileError(path, error) : Error::success();
  }

  Expected<std::string> read() const {
    auto buffer = llvm::MemoryBuffer::getFile(path);
    if (!buffer)
      return llvm::createFileError(path, buffer.getError());
    return (*buffer)->getBuffer().str();
  }

  StringRef getPath() const { return path; }

private:
  SmallString<128> path;
  llvm::FileRemover remover;
};
} // namespace

/// Runs the program `arguments[0]`, and returns what it printed.
static Expected<std::string> execute(ArrayRef<StringRef> arguments) {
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

Expected<Ptxas::Output> Ptxas::assemble(StringRef ptx, StringRef chip,
                                        bool verbose) const {
  ScratchFile input, cubin;
  if (Error error = input.create("ptx", ptx))
    return error;
  if (Error error = cubin.create("cubin"))
    return error;

  SmallVector<StringRef> arguments{path, "--gpu-name",    chip,
                                   "-o", cubin.getPath(), input.getPath()};
  if (verbose)
    arguments.push_back("--verbose");
  Output output;
  if (Error error = execute(arguments).moveInto(output.log))
    return error;
  if (Error error = cubin.read().moveInto(output.cubin))
    return error;
  return output;
}

//===----------------------------------------------------------------------===//
// Finding it
//===----------------------------------------------------------------------===//

static std::string getEnv(StringRef name) {
  return llvm::sys::Process::GetEnv(name).value_or("");
}

/// The directory of the shared library that holds this code.
static std::string getLibraryDirectory() {
  Dl_info info;
  SmallString<256> file;
  if (!dladdr(reinterpret_cast<void *>(&getLibraryDirectory), &info) ||
      fs::real_path(info.dli_fname, file))
    return {};
  return path::parent_path(file).str();
}

/// The directories that may hold ptxas, best first.
static SmallVector<std::string> getSearchPath() {
  SmallVector<std::string> directories;
  auto addPackages = [&](const Twine &packages) {
    directories.push_back((packages + "/nvidia/cu13/bin").str());
  };
  auto addEnvironment = [&](const Twine &root) {
    std::error_code error;
    for (fs::directory_iterator entry(root + "/lib", error), end;
         !error && entry != end; entry.increment(error))
      if (path::filename(entry->path()).starts_with("python3"))
        addPackages(entry->path() + "/site-packages");
  };

  if (std::string library = getLibraryDirectory(); !library.empty()) {
    // A bundle or an installation, a Python package, a checkout's build tree.
    StringRef prefix = path::parent_path(library);
    directories.push_back((prefix + "/bin").str());
    addPackages(prefix);
    if (fs::exists(prefix + "/CMakeCache.txt"))
      addEnvironment(path::parent_path(prefix) + "/.venv");
  }
  if (std::string active = getEnv("VIRTUAL_ENV"); !active.empty())
    addEnvironment(active);
  std::string programs = getEnv("PATH");
  for (StringRef directory : llvm::split(programs, llvm::sys::EnvPathSeparator))
    if (!directory.empty())
      directories.push_back(directory.str());
  if (std::string toolkit = getEnv("CUDA_HOME"); !toolkit.empty())
    directories.push_back(toolkit + "/bin");
  return directories;
}

Expected<Ptxas> Ptxas::open(StringRef path, Target target) {
  if (!fs::can_execute(path))
    return createStringError("'" + path + "' is not a program");
  Expected<std::string> banner = execute({path, "--version"});
  if (!banner)
    return banner.takeError();

  // "Cuda compilation tools, release 13.3, V13.3.73"
  StringRef text = StringRef(*banner).split(", V").second.split('\n').first;
  llvm::VersionTuple version;
  if (version.tryParse(text))
    return createStringError("'" + path + "' does not report a ptxas version");
  if (version < target.minPtxasVersion)
    return createStringError("'" + path + "' is version " + text);
  return Ptxas(path.str(), text.str());
}

Expected<Ptxas> Ptxas::find(Target target, StringRef path) {
  SmallVector<std::string> candidates;
  if (std::string chosen = path.empty() ? getEnv("FLASHMSA_PTXAS") : path.str();
      !chosen.empty()) {
    candidates.push_back(chosen);
  } else {
    for (const std::string &directory : getSearchPath())
      if (std::string file = directory + "/ptxas";
          fs::exists(file) && !llvm::is_contained(candidates, file))
        candidates.push_back(file);
  }

  SmallVector<std::string> problems;
  for (const std::string &candidate : candidates) {
    Expected<Ptxas> ptxas = open(candidate, target);
    if (ptxas)
      return ptxas;
    problems.push_back(toString(ptxas.takeError()));
  }
  std::string version = target.minPtxasVersion.getAsString();
  return createStringError(
      target.name + " needs ptxas " + version + " or newer, but " +
      (problems.empty() ? "none was found" : llvm::join(problems, ", and ")) +
      ". Get one with `pip install 'nvidia-cuda-nvcc>=" + version +
      "'` in a virtual environment, or set FLASHMSA_PTXAS to its path");
}
