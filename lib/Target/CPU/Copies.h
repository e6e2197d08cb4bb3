//===- Copies.h - Tiles between buffers and the stack -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TARGET_CPU_COPIES_H
#define FLASHMSA_LIB_TARGET_CPU_COPIES_H

#include "Lanes.h"

namespace mlir::flashmsa::cpu {

/// The rows that a gather or a scatter names.
struct RowIndices {
  Buffer exists;
  SmallVector<Buffer> indices;
};

/// The f32 that a store as `element` and a load would make of `value`.
Expr roundTo(LaneEmitter &e, Expr value, Type element);

void load(LaneEmitter &e, tile::LoadOp op, const Buffer &to);
void gather(LaneEmitter &e, Value from, const RowIndices &rows,
            const Buffer &to);
void store(LaneEmitter &e, tile::StoreOp op, const Buffer &from);
void scatter(LaneEmitter &e, const Buffer &from, Value to,
             const RowIndices &rows);

} // namespace mlir::flashmsa::cpu

#endif // FLASHMSA_LIB_TARGET_CPU_COPIES_H
