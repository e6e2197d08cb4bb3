//===- Npy.h - NumPy's file format ------------------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_NPY_H
#define FLASHMSA_LIB_TOOLS_NPY_H

#include "Array.h"

namespace mlir::flashmsa {

/// Reads a .npy file of booleans, integers or floats, converting to `type`, or
/// with `widen` to f64. Plain bytes are the bits of `type`.
llvm::Expected<Array> readNpy(StringRef path, FlashmsaElementType type,
                              bool widen = false);

/// The same for the contents of a file.
llvm::Expected<Array> parseNpy(StringRef file, FlashmsaElementType type,
                               bool widen = false);

/// Writes a .npy file. NumPy has no bf16, so that is written as f32. Nor has
/// it FP8, which is written as plain bytes.
llvm::Error writeNpy(StringRef path, const Array &array);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_NPY_H
