//===- Call.h - Calling a compiled function ---------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_CALL_H
#define FLASHMSA_LIB_TOOLS_CALL_H

#include "Array.h"
#include "flashmsa-c/Simulator.h"
#include "flashmsa/Compiler/Target.h"
#include "flashmsa/Runtime/Device.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// A function with its arguments, results and workspace in the target's memory.
class Call {
public:
  /// Every byte of the results and the workspace starts as `fill`, but a result
  /// that updates an argument starts as a copy of it, and takes its place.
  static llvm::Expected<Call> prepare(FlashmsaFunction function,
                                      func::FuncOp source, Target target,
                                      ArrayRef<Array> arguments, uint8_t fill);

  /// Calls the function, and brings its results to the host.
  llvm::Error run();
  /// Calls a function whose target is simulated.
  llvm::Error simulate(FlashmsaSimulation &simulation);
  ArrayRef<Array> getResults() const { return results; }

  /// The milliseconds of each of 5 to 40 further calls, in rising order.
  llvm::Expected<SmallVector<float>> benchmark();

private:
  Call(FlashmsaFunction function, Target target)
      : function(function), target(target) {}

  /// The address of `array`, or of a copy on the GPU if that is the target.
  llvm::Expected<void *> place(const Array &array);
  llvm::Error addResults(func::FuncOp source, ArrayRef<Array> arguments,
                         uint8_t fill);
  llvm::Error addWorkspace(uint8_t fill);
  int32_t launch();

  FlashmsaFunction function;
  Target target;
  /// The arguments, then the results.
  std::vector<FlashmsaBuffer> buffers;
  std::vector<Array> results;
  /// Where each result is in the target's memory.
  std::vector<void *> resultData;
  std::optional<Array> hostWorkspace;
  void *workspace = nullptr;
  int64_t workspaceBytes = 0;
  std::vector<runtime::DeviceMemory> deviceMemory;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_CALL_H
