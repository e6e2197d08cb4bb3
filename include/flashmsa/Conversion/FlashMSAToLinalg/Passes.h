//===- Passes.h - The plain reference ---------------------------*- C++ -*-===//

#ifndef FLASHMSA_CONVERSION_FLASHMSATOLINALG_PASSES_H
#define FLASHMSA_CONVERSION_FLASHMSATOLINALG_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::flashmsa {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h.inc"

} // namespace mlir::flashmsa

#endif // FLASHMSA_CONVERSION_FLASHMSATOLINALG_PASSES_H
