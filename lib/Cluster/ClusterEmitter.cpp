//===- ClusterEmitter.cpp - Loops and calls of the runtime ----------------===//

#include "ClusterEmitter.h"

#include "flashmsa/Support/RuntimeCall.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa::cluster {

Expr ClusterEmitter::load(Value shaped, ArrayRef<Expr> at) {
  return isa<TensorType>(shaped.getType())
             ? read(shaped, at)
             : make<memref::LoadOp>(shaped, toValues(at));
}

void ClusterEmitter::store(Expr value, Value buffer, ArrayRef<Expr> at) {
  memref::StoreOp::create(*this, value.to(getElementTypeOrSelf(buffer)), buffer,
                          toValues(at));
}

Expr ClusterEmitter::addAtomically(Expr value, Value buffer,
                                   ArrayRef<Expr> at) {
  return make<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi,
                                   value.to(getElementTypeOrSelf(buffer)),
                                   buffer, toValues(at));
}

void ClusterEmitter::clear(Value buffer) {
  Value zero = constant(getElementTypeOrSelf(buffer), 0);
  linalg::FillOp::create(*this, zero, buffer);
}

void ClusterEmitter::forEachWarp(Expr count, function_ref<void(Expr)> body) {
  lastingParallel(count, [&](ArrayRef<Expr> n) { body(n[0]); });
}

Expr ClusterEmitter::sumInLanes(Type type, Term begin, Expr end,
                                function_ref<Expr(Expr)> term) {
  Expr zero = constant(type, 0);
  auto add = [&](Expr n, ArrayRef<Expr> sum) -> Exprs {
    return {sum[0] + term(n)};
  };
  return parallelReduce(kLanes, {{zero, operator+}}, [&](Expr lane) {
    return forLoop(begin + lane, end, kLanes, zero, add);
  })[0];
}

Value ClusterEmitter::allocateOnHost(Expr size, Type element) {
  return memref::AllocaOp::create(
      *this, MemRefType::get(ShapedType::kDynamic, element), Value(size));
}

Expr ClusterEmitter::getAddress(Value buffer) {
  return make<memref::ExtractAlignedPointerAsIndexOp>(buffer);
}

Exprs ClusterEmitter::spellSignature(runtime::Collective collective,
                                     ArrayRef<Expr> fields) {
  Exprs words = {i64(llvm::to_underlying(collective))};
  words.append(fields.begin(), fields.end());
  words.resize(1 + runtime::Signature::kFields, i64(0));
  return words;
}

Expr ClusterEmitter::makeSignature(runtime::Collective collective,
                                   ArrayRef<Expr> fields) {
  Exprs words = spellSignature(collective, fields);
  Value buffer = allocateOnHost(index(std::ssize(words)), getI64Type());
  for (int64_t n : llvm::seq(std::ssize(words)))
    store(words[n], buffer, index(n));
  return getAddress(buffer);
}

Expr ClusterEmitter::identify(Type element) {
  return i64(cast<FloatType>(element).getFPMantissaWidth());
}

Expr ClusterEmitter::callRuntime(StringRef name, Type result,
                                 ArrayRef<Expr> arguments) {
  auto words = llvm::map_to_vector(
      arguments, [&](Expr x) -> Value { return x.to(getI64Type()); });
  return flashmsa::callRuntime(*this, ("flashmsaRt" + name).str(), result,
                               words);
}

void ClusterEmitter::call(StringRef name, ArrayRef<Expr> arguments) {
  callRuntime(name, getI32Type(), arguments);
}

void ClusterEmitter::callWithMemory(StringRef name, ArrayRef<Expr> arguments) {
  Exprs all(arguments);
  for (StringRef question : {kOnDeviceQuery, kStreamQuery})
    all.push_back(flashmsa::callRuntime(*this, question, getI64Type()));
  call(name, all);
}

Expr ClusterEmitter::query(StringRef name, ArrayRef<Expr> arguments) {
  return callRuntime(name, getI64Type(), arguments).to(getIndexType());
}

LogicalResult lowerHandles(func::FuncOp function, Type handle,
                           function_ref<bool(Operation *)> isUser) {
  if (function.isExternal())
    return success();
  WalkResult walked = function.walk([&](Operation *op) -> WalkResult {
    if (llvm::is_contained(op->getResultTypes(), handle) ||
        (llvm::is_contained(op->getOperandTypes(), handle) && !isUser(op)))
      return op->emitOpError()
             << "cannot take or give a " << handle
             << "; pass the function's argument straight to the op that needs "
                "it";
    return success();
  });
  if (walked.wasInterrupted())
    return failure();

  Builder b(function);
  for (BlockArgument argument : function.getArguments())
    if (argument.getType() == handle)
      argument.setType(b.getI64Type());
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  return success();
}

} // namespace mlir::flashmsa::cluster
