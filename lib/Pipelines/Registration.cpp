//===- Registration.cpp - Everything that the tools know ------------------===//

#include "flashmsa/Pipelines/Registration.h"

#include "UpstreamRegistration.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Pipelines/Pipelines.h"

using namespace mlir;

void flashmsa::registerDialects(DialectRegistry &registry) {
  registerUpstreamDialects(registry);
  registry.insert<FlashMSADialect>();
}

void flashmsa::registerPasses() {
  registerUpstreamPasses();
  registerSharedPipelines();
}
