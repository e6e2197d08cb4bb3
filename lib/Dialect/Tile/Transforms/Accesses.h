//===- Accesses.h - Tiles between registers and a buffer --------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_ACCESSES_H
#define FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_ACCESSES_H

#include "mlir/Transforms/DialectConversion.h"

namespace mlir::flashmsa::tile {

/// Patterns for gathers, scatters, and stores that are not staged.
void populateAccessPatterns(const TypeConverter &converter,
                            RewritePatternSet &patterns);

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_ACCESSES_H
