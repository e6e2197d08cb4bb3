//===- ToLLVM.h - Parts of --flashmsa-gpu-to-nvvm ---------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TARGET_NVIDIA_TOLLVM_H
#define FLASHMSA_LIB_TARGET_NVIDIA_TOLLVM_H

#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::flashmsa::hopper {

/// Leaves only the `math` ops that are single LLVM intrinsics which the NVPTX
/// back end can select.
LogicalResult expandMath(gpu::GPUModuleOp module);

/// Replaces the `hopper` ops with inline assembly and a shared global.
void lowerHopperOps(gpu::GPUModuleOp module);

Expr callIntrinsic(StringRef name, Type result, ArrayRef<Expr> arguments);

} // namespace mlir::flashmsa::hopper

#endif // FLASHMSA_LIB_TARGET_NVIDIA_TOLLVM_H
