//===- Passes.h - Passes on tile programs -----------------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_TRANSFORMS_PASSES_H
#define FLASHMSA_DIALECT_TILE_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa::tile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_DIALECT_TILE_TRANSFORMS_PASSES_H
