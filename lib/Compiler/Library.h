//===- Library.h - What makes an object usable from C -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_COMPILER_LIBRARY_H
#define FLASHMSA_LIB_COMPILER_LIBRARY_H

#include "flashmsa/Compiler/Source.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// Declares the functions that `source` gives a library once it is `lowered`:
/// its public ones, and those that plan for them.
OwningOpRef<ModuleOp> declareExports(ModuleOp source, ModuleOp lowered);

/// A C header for `functions`, which needs no other header of ours.
llvm::Expected<std::string> writeHeader(ArrayRef<func::FuncOp> functions,
                                        ArrayRef<Target> targets);

/// Links `object` and the runtime into a shared library, with $CXX or c++.
llvm::Expected<std::string> linkShared(StringRef object,
                                       ArrayRef<std::string> exported);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_COMPILER_LIBRARY_H
