//===- Passes.h - Lowering for NVIDIA GPUs ----------------------*- C++ -*-===//

#ifndef FLASHMSA_TARGET_NVIDIA_PASSES_H
#define FLASHMSA_TARGET_NVIDIA_PASSES_H

#include "flashmsa/Dialect/Tile/IR/Footprint.h"

#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa::hopper {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Target/NVIDIA/Passes.h.inc"

/// The widest `tile.match` that sm_90a lowers.
constexpr unsigned kMatchedColumns = 128;

/// The fastest stream that fits sm_90a's registers and shared memory.
tile::ShapeChoice chooseShape(const tile::Footprint &footprint);

} // namespace mlir::flashmsa::hopper

#endif // FLASHMSA_TARGET_NVIDIA_PASSES_H
