//===- Pipelining.h - The parts of --tile-pipeline --------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PIPELINING_H
#define FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PIPELINING_H

#include "PassDetail.h"

namespace mlir::flashmsa::tile {

/// Starts a copy of `dot`, and returns its future.
Value issue(Emitter &e, DotOp dot, const IRMapping &mapping);

bool isDoWhile(scf::WhileOp loop);

/// If a step of `loop` has two dots, issues the last with the next step's
/// first.
bool rotate(scf::WhileOp loop, bool turns);

/// Whether a read takes so many registers that its step has none to spare.
inline bool fillsRegisters(ReadOp read) {
  return read.getType().getNumElements() > 64;
}

/// If a step ends with dots that add to its state, issues those before the next
/// step's products, in one turn.
bool lagSums(scf::WhileOp loop);

/// If a step has a dot of a tile that all warps write, and adds that to memory,
/// moves both to the next step.
void deferSharedDot(scf::WhileOp loop);

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PIPELINING_H
