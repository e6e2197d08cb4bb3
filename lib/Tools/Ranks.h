//===- Ranks.h - msa-run as one rank of many --------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_RANKS_H
#define FLASHMSA_LIB_TOOLS_RANKS_H

#include "Array.h"
#include "flashmsa-c/Cluster.h"
#include "flashmsa/Compiler/Program.h"
#include "flashmsa/Compiler/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa {

/// This process among those that `mpiexec` started, or alone.
class Ranks {
public:
  /// Joins the others only if `function` takes a communicator or a plan. It
  /// then has its calls inlined.
  static llvm::Expected<Ranks> join(func::FuncOp function, double seconds);

  /// `text` with this rank's number for each `{rank}`.
  std::string expand(StringRef text) const;

  /// As `flashmsa::makeInputs`, with no `inputs` for communicators and plans.
  /// Random vectors and shards differ between the ranks, and the rest does not.
  llvm::Expected<std::vector<Array>> makeInputs(ArrayRef<std::string> inputs,
                                                ArrayRef<std::string> sizes,
                                                uint64_t seed);

  /// Runs the planning function, if the function has one.
  static llvm::Error plan(Program &program, func::FuncOp function,
                          Target target, ArrayRef<Array> arguments);

  /// Prints what this rank has sent, if it has joined any.
  void report(raw_ostream &os) const;

private:
  explicit Ranks(func::FuncOp function) : function(function) {}

  llvm::Expected<int64_t> makeHandle(BlockArgument argument,
                                     ArrayRef<Array> arguments);

  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T *)>;

  func::FuncOp function;
  Owned<FlashmsaCommunicator> communicator{nullptr,
                                           flashmsaCommunicatorDestroy};
  std::vector<Owned<FlashmsaPlan>> plans;
  int64_t rank = 0, ranks = 1;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_RANKS_H
