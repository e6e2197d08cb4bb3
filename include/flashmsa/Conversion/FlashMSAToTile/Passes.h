//===- Passes.h - From attention to tile programs ---------------*- C++ -*-===//

#ifndef FLASHMSA_CONVERSION_FLASHMSATOTILE_PASSES_H
#define FLASHMSA_CONVERSION_FLASHMSATOTILE_PASSES_H

#include "flashmsa/Dialect/Tile/IR/Footprint.h"

#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Conversion/FlashMSAToTile/Passes.h.inc"

/// `--flashmsa-tile`, with a target's choice of the extents left at 0.
std::unique_ptr<Pass> createFlashMSATile(const FlashMSATileOptions &options,
                                         tile::ShapeChooser chooseShape);

} // namespace mlir::flashmsa

#endif // FLASHMSA_CONVERSION_FLASHMSATOTILE_PASSES_H
