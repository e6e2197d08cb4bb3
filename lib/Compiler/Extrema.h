//===- Extrema.h - Minima and maxima that ptxas gets right ------*- C++ -*-===//

#ifndef FLASHMSA_LIB_COMPILER_EXTREMA_H
#define FLASHMSA_LIB_COMPILER_EXTREMA_H

#include "mlir/Support/LLVM.h"

#include <string>

namespace mlir::flashmsa {

/// For sm_90 and sm_100, ptxas joins `max(max(a, -b), c)` on signed integers of
/// 16 or 32 bits into one instruction, and loses the negation; minima likewise.
/// This writes each as a comparison and a selection, which ptxas turns back
/// only if no operand is negated. It takes PTX, because instruction selection
/// makes such nests out of comparisons with one bound.
std::string guardExtrema(StringRef ptx);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_COMPILER_EXTREMA_H
