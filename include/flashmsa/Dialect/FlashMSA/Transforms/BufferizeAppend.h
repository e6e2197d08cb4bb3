//===- BufferizeAppend.h - Appending to a cache, in place -------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_BUFFERIZEAPPEND_H
#define FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_BUFFERIZEAPPEND_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::flashmsa {

/// Lets upstream's bufferization write `flashmsa.append` as checks of its sizes
/// and one parallel loop.
void registerAppendBufferization(DialectRegistry &registry);

} // namespace mlir::flashmsa

#endif // FLASHMSA_DIALECT_FLASHMSA_TRANSFORMS_BUFFERIZEAPPEND_H
