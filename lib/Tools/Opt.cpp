//===- Opt.cpp - msa-opt --------------------------------------------------===//

#include "flashmsa-c/Tools.h"
#include "flashmsa/Pipelines/Registration.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int flashmsaOptMain(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::flashmsa::registerDialects(registry);
  mlir::flashmsa::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "flashmsa optimizer driver\n", registry));
}
