//===- Pipelines.h - The stages that all targets share ----------*- C++ -*-===//
//
// Every pipeline runs these in the order in which they are declared, with its
// own passes between them.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_PIPELINES_PIPELINES_H
#define FLASHMSA_PIPELINES_PIPELINES_H

#include <memory>

namespace mlir {
class OpPassManager;
class Pass;

namespace flashmsa {

/// From the user's functions to guarded, bufferized ones. With `keepTileable`,
/// attention in 16 bits or FP8 stays, on tensors; all else is in `linalg`.
/// `rewriteMasks` takes thin masks to forms that only some targets can lower.
/// With `anyType`, attention in f32 stays too, and none that tiling would
/// refuse.
void buildFrontPipeline(OpPassManager &pm, bool keepTileable,
                        bool rewriteMasks = false, bool anyType = false);

/// Canonicalizes, and gives functions outputs that the caller owns. No tensor
/// may be left.
void buildOutputPipeline(OpPassManager &pm);

/// After the front: `tiling`, the outputs, and then all that a tile program
/// needs before a target schedules it. `matchedColumns` is for
/// --tile-fuse-masks.
void buildTilePipeline(OpPassManager &pm, std::unique_ptr<Pass> tiling,
                       unsigned matchedColumns = 0);

/// For a GPU: places temporaries and constants in the workspace, and moves the
/// remaining loops into a gpu.module.
void buildOffloadPipeline(OpPassManager &pm);

/// Lowers all that is outside gpu.modules to the LLVM dialect, with the C
/// interface of flashmsa-c/Runtime.h. Temporaries must be in the workspace.
void buildHostToLLVMPipeline(OpPassManager &pm);

/// Canonicalizes, and removes common subexpressions.
void addSimplification(OpPassManager &pm);

/// The whole pipeline for plain attention on one thread of the CPU.
void buildReferencePipeline(OpPassManager &pm);

/// Registers the passes that the pipelines above use, and the pipelines.
void registerSharedPipelines();

} // namespace flashmsa
} // namespace mlir

#endif // FLASHMSA_PIPELINES_PIPELINES_H
