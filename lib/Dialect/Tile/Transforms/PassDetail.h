//===- PassDetail.h - What the tile passes have in common -------*- C++ -*-===//

#ifndef FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PASSDETAIL_H
#define FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PASSDETAIL_H

#include "flashmsa/Analysis/TiledAxis.h"
#include "flashmsa/Dialect/Tile/IR/TileEmitter.h"
#include "flashmsa/Dialect/Tile/Transforms/Passes.h"
#include "flashmsa/Support/RuntimeCall.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa::tile {

/// Calls `transform`, which may replace its op, on each `Op` in `root` until
/// one fails.
template <typename Op>
LogicalResult transformEach(Operation *root,
                            function_ref<LogicalResult(Op)> transform) {
  return failure(root->walk([&](Op op) -> WalkResult { return transform(op); })
                     .wasInterrupted());
}

inline TiledAxis getRows(Emitter &e, GridOp grid) {
  return {e(grid.getBatches()), e(grid.getRows()),
          static_cast<int64_t>(grid.getHeight()), grid.getSpan()};
}

inline TiledAxis getRows(Emitter &e, StreamOp stream) {
  return {e(stream.getParentOp().getBatches()), e(stream.getRows()),
          static_cast<int64_t>(stream.getHeight()), stream.getRowSpan()};
}

inline TiledAxis getColumns(Emitter &e, StreamOp stream) {
  return {e(stream.getParentOp().getBatches()), e(stream.getColumns()),
          static_cast<int64_t>(stream.getWidth()), stream.getColumnSpan()};
}

inline Expr countProcessors(Emitter &e) {
  return callRuntime(e, "flashmsaRtMultiprocessorCount", e.getI64Type())
      .to(e.getIndexType());
}

inline FailureOr<ScheduleAttr> requireSchedule(KernelOp kernel) {
  if (ScheduleAttr schedule = kernel.getScheduleAttr())
    return schedule;
  return kernel.emitOpError("has no schedule; run a target's scheduling pass, "
                            "such as --hopper-schedule");
}

} // namespace mlir::flashmsa::tile

#endif // FLASHMSA_LIB_DIALECT_TILE_TRANSFORMS_PASSDETAIL_H
