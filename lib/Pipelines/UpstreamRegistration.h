//===- UpstreamRegistration.h - The parts of MLIR that we ship --*- C++ -*-===//

#ifndef FLASHMSA_LIB_PIPELINES_UPSTREAMREGISTRATION_H
#define FLASHMSA_LIB_PIPELINES_UPSTREAMREGISTRATION_H

namespace mlir {
class DialectRegistry;

namespace flashmsa {
void registerUpstreamDialects(DialectRegistry &registry);
void registerUpstreamPasses();
} // namespace flashmsa
} // namespace mlir

#endif // FLASHMSA_LIB_PIPELINES_UPSTREAMREGISTRATION_H
