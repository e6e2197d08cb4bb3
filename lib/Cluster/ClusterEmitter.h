//===- ClusterEmitter.h - Loops and calls of the runtime --------*- C++ -*-===//

#ifndef FLASHMSA_LIB_CLUSTER_CLUSTEREMITTER_H
#define FLASHMSA_LIB_CLUSTER_CLUSTEREMITTER_H

#include "flashmsa/Runtime/Protocol.h"
#include "flashmsa/Support/TensorEmitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flashmsa::cluster {

/// On a GPU, so many threads share a reduction within a parallel loop.
constexpr int64_t kLanes = 32;

class ClusterEmitter : public TensorEmitter {
public:
  using TensorEmitter::TensorEmitter;

  /// Reads a tensor or a buffer.
  Expr load(Value shaped, ArrayRef<Expr> at);
  Expr loadIndex(Value shaped, ArrayRef<Expr> at) {
    return load(shaped, at).to(getIndexType());
  }
  /// Converts `value` to the buffer's element type.
  void store(Expr value, Value buffer, ArrayRef<Expr> at);
  /// Returns what was there before.
  Expr addAtomically(Expr value, Value buffer, ArrayRef<Expr> at);
  void clear(Value buffer);

  void repeat(Expr count, function_ref<void(Expr)> body) {
    forRange(0, count, 1, body);
  }
  /// A parallel loop whose body may share loops of its own among the lanes.
  void forEachWarp(Expr count, function_ref<void(Expr)> body);
  /// The sum of the integers of `type` that `term` gives from `begin` up to
  /// `end`, shared among the lanes.
  Expr sumInLanes(Type type, Term begin, Expr end,
                  function_ref<Expr(Expr)> term);

  Value allocateOnHost(Expr size, Type element);

  /// Of a contiguous buffer, as an index.
  Expr getAddress(Value buffer);
  /// The words of a `runtime::Signature`, and the address of one.
  Exprs spellSignature(runtime::Collective collective, ArrayRef<Expr> fields);
  Expr makeSignature(runtime::Collective collective, ArrayRef<Expr> fields);
  /// A number that differs between the float types.
  Expr identify(Type element);

  /// Calls flashmsaRt`name` of Protocol.h. The second form appends where the
  /// function's buffers are.
  void call(StringRef name, ArrayRef<Expr> arguments);
  void callWithMemory(StringRef name, ArrayRef<Expr> arguments);
  /// The same for a query, whose result becomes an index.
  Expr query(StringRef name, ArrayRef<Expr> arguments);

private:
  Expr callRuntime(StringRef name, Type result, ArrayRef<Expr> arguments);
};

/// Makes the arguments of `function` that have the type `handle` i64. Fails if
/// another op than one that `isUser` takes such a handle, or if any op gives
/// one.
LogicalResult lowerHandles(func::FuncOp function, Type handle,
                           function_ref<bool(Operation *)> isUser);

} // namespace mlir::flashmsa::cluster

#endif // FLASHMSA_LIB_CLUSTER_CLUSTEREMITTER_H
