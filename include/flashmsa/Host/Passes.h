//===- Passes.h - Lowering of the host function -----------------*- C++ -*-===//

#ifndef FLASHMSA_HOST_PASSES_H
#define FLASHMSA_HOST_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Host/Passes.h.inc"

} // namespace mlir::flashmsa

#endif // FLASHMSA_HOST_PASSES_H
