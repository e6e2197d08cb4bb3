//===- Opt.cpp - msa-opt --------------------------------------------------===//

#include "flashmsa-c/Tools.h"
#include "flashmsa/Compiler/Source.h"
#include "flashmsa/Pipelines/Registration.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

/// The text of the file at `path` if it starts with a byte-order mark, which
/// upstream's reader rejects, and otherwise null.
static std::unique_ptr<llvm::MemoryBuffer> readIfMarked(StringRef path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return nullptr;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path);
  if (!file)
    return nullptr;
  auto text = flashmsa::stripByteOrderMark(*file);
  if (text->getBufferSize() == file->getBufferSize())
    return nullptr;
  return text;
}

static LogicalResult optimize(int argc, char **argv) {
  DialectRegistry registry;
  flashmsa::registerDialects(registry);
  flashmsa::registerPasses();
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "flashmsa optimizer driver\n", registry);

  std::unique_ptr<llvm::MemoryBuffer> text = readIfMarked(inputPath);
  if (!text)
    return MlirOptMain(argc, argv, inputPath, outputPath, registry);

  std::string problem;
  auto output = openOutputFile(outputPath, &problem);
  if (!output) {
    llvm::errs() << problem << "\n";
    return failure();
  }
  if (failed(MlirOptMain(output->os(), std::move(text), registry,
                         MlirOptMainConfig::createFromCLOptions())))
    return failure();
  output->keep();
  return success();
}

int flashmsaOptMain(int argc, char **argv) {
  return asMainReturnCode(optimize(argc, argv));
}
