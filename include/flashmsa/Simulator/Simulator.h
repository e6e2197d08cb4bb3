//===- Simulator.h - Running GPU code on the host ---------------*- C++ -*-===//

#ifndef FLASHMSA_SIMULATOR_SIMULATOR_H
#define FLASHMSA_SIMULATOR_SIMULATOR_H

#include "flashmsa-c/Simulator.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::flashmsa::simulator {

/// Turns the kernels of a lowered program into host functions that call the
/// simulator, and points its host functions at the simulated runtime.
LogicalResult moveKernelsToHost(ModuleOp module);

using SymbolCallback = function_ref<void(StringRef name, const void *address)>;

/// Lists what such a program must be linked to.
void forEachSymbol(SymbolCallback define);

/// See `flashmsaSimulate`.
int32_t simulate(const FlashmsaFunction &function,
                 ArrayRef<FlashmsaBuffer> buffers,
                 FlashmsaSimulation &simulation);

} // namespace mlir::flashmsa::simulator

#endif // FLASHMSA_SIMULATOR_SIMULATOR_H
