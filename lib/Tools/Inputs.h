//===- Inputs.h - The arguments of a run ------------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_INPUTS_H
#define FLASHMSA_LIB_TOOLS_INPUTS_H

#include "Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// Makes the arguments of `function`. `inputs` is empty, or has for each of
/// them a .npy file, a literal, "random" or "random:<shape>". `sizes` go to
/// `SizeChooser`.
llvm::Expected<std::vector<Array>> makeInputs(func::FuncOp function,
                                              ArrayRef<std::string> inputs,
                                              ArrayRef<std::string> sizes,
                                              uint64_t seed);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_INPUTS_H
