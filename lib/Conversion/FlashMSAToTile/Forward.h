//===- Forward.h - The forward pass as a tile program -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/Tile/IR/Footprint.h"

namespace mlir::flashmsa {

struct HeadDims {
  int64_t key, value;
};

tile::Footprint getForwardFootprint(AttentionOp op, HeadDims dims);

/// Replaces `op`, whose regions read buffers, with a kernel that takes `shape`
/// pairs of queries and keys at a time.
void emitForward(AttentionOp op, HeadDims dims, tile::Shape shape,
                 unsigned slack);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_FORWARD_H
