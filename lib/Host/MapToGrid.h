//===- MapToGrid.h - A parallel loop on a GPU's threads ---------*- C++ -*-===//

#ifndef FLASHMSA_LIB_HOST_MAPTOGRID_H
#define FLASHMSA_LIB_HOST_MAPTOGRID_H

#include "flashmsa/Support/Expr.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa {

/// The size of a one-dimensional grid.
struct Grid {
  Value blocks;
  int32_t threads;
};

/// Emits the size of a grid that suits `loop`.
Grid chooseGrid(Emitter &e, scf::ParallelOp loop);

/// Replaces `loop`, in a kernel with `threads` threads in each block, by the
/// share of it that one thread runs.
LogicalResult mapToGrid(scf::ParallelOp loop, int32_t threads);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_HOST_MAPTOGRID_H
