//===- EntryPoints.h - The functions that callers see -----------*- C++ -*-===//
//
// An entry point is a public function. Two queries are derived from each, which
// tell a caller what to allocate for it.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_LIB_HOST_ENTRYPOINTS_H
#define FLASHMSA_LIB_HOST_ENTRYPOINTS_H

#include "flashmsa-c/Runtime.h"
#include "flashmsa/Support/Symbols.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::flashmsa {

/// What the names of the runtime's functions start with.
constexpr StringLiteral kRuntimePrefix = "flashmsaRt";

/// Unit attributes of a query, and of the arguments that passes add.
constexpr StringLiteral kQueryAttr = "flashmsa.query";
constexpr StringLiteral kResultAttr = "flashmsa.result";
constexpr StringLiteral kWorkspaceAttr = "flashmsa.workspace";

SmallVector<func::FuncOp> getEntryPoints(ModuleOp module);

/// Checks that the C interface can express the name and type of `function`.
LogicalResult verifyEntryPoint(func::FuncOp function);

std::optional<FlashmsaElementType> getElementTypeCode(Type element);

/// The bytes that each element takes in memory.
int64_t getElementBytes(MemRefType type);

/// Appends an argument that has the unit attribute `role`.
Value appendArgument(func::FuncOp function, Type type, StringRef role);

/// Adds a query with the arguments of `function`, an empty body, and `results`
/// indices as its results.
FailureOr<func::FuncOp> createQuery(func::FuncOp function, StringRef suffix,
                                    size_t results);

/// Whether `buffer` is a view of the host's stack or of a global. In a function
/// for a GPU, every other buffer is in device memory.
bool isHostMemory(Value buffer);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_HOST_ENTRYPOINTS_H
