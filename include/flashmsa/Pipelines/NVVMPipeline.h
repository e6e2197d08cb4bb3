//===- NVVMPipeline.h - The whole pipeline for NVIDIA GPUs ------*- C++ -*-===//

#ifndef FLASHMSA_PIPELINES_NVVMPIPELINE_H
#define FLASHMSA_PIPELINES_NVVMPIPELINE_H

#include "flashmsa/Conversion/FlashMSAToTile/Passes.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

namespace mlir::flashmsa {

struct NVVMOptions {
  std::string chip = "sm_90a";
  bool inlineAsm = true;
  bool overlapLaunches = true;
  bool rewriteMasks = true;
  FlashMSATileOptions tile;
  hopper::HopperScheduleOptions schedule;
  bool electArrivals = true;
};

void buildNVVMPipeline(OpPassManager &pm, const NVVMOptions &options);

/// Registers --flashmsa-to-nvvm, and the passes that it adds to the shared
/// ones.
void registerNVVMPipeline();

} // namespace mlir::flashmsa

#endif // FLASHMSA_PIPELINES_NVVMPIPELINE_H
