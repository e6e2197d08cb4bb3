//===- Buffers.cpp - The border between tensors and tile programs ---------===//

#include "Buffers.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;

Value flashmsa::toBuffer(Emitter &e, Value tensor) {
  if (!isa<TensorType>(tensor.getType()))
    return tensor;
  if (auto made = tensor.getDefiningOp<bufferization::ToTensorOp>())
    return made.getBuffer();
  return bufferization::ToBufferOp::create(e, withAnyStrides(tensor.getType()),
                                           tensor, /*read_only=*/true);
}

void flashmsa::replace(Emitter &e, ValueRange tensors, ValueRange buffers) {
  for (auto [tensor, buffer] : llvm::zip(tensors, buffers))
    if (buffer)
      tensor.replaceAllUsesWith(e.toTensor(buffer, tensor.getType()));
}

/// Makes the `n`th `wrt` operand of `op` a buffer, in the score region too.
static void bufferizeWrt(AttentionOpInterface op, unsigned n, Value buffer) {
  op->setOperand(op.getWrt().getBeginOperandIndex() + n, buffer);
  BlockArgument table = op.getWrtArguments()[n];
  table.setType(buffer.getType());
  for (Operation *user : llvm::to_vector(table.getUsers())) {
    Emitter e(user);
    auto extract = dyn_cast<tensor::ExtractOp>(user);
    user->getResult(0).replaceAllUsesWith(
        extract ? e.make<memref::LoadOp>(table, extract.getIndices())
                : e(table));
    user->erase();
  }
}

Exprs flashmsa::getSizes(Emitter &e, Value buffer) {
  Exprs sizes;
  if (auto type = dyn_cast<MemRefType>(buffer.getType()))
    for (int64_t axis : llvm::seq(type.getRank()))
      sizes.push_back(e.dim(buffer, axis));
  return sizes;
}

Expr flashmsa::hasAlignedRuns(Emitter &e, Value buffer, int64_t count) {
  auto layout = memref::ExtractStridedMetadataOp::create(e, buffer);
  Expr steps = e(layout.getOffset());
  for (Value stride : layout.getStrides().drop_back())
    steps = steps | e(stride);
  int64_t bytes = getByteWidth(buffer.getType());
  Expr address = e.make<memref::ExtractAlignedPointerAsIndexOp>(buffer);
  return eq(urem(getSizes(e, buffer).back(), count), 0) &
         eq(e(layout.getStrides().back()), 1) &
         eq(urem(address | steps * bytes, count * bytes), 0);
}

/// `buffer`, with a type that says that its last stride is 1.
static Value viewRows(Emitter &e, Value buffer) {
  auto layout = memref::ExtractStridedMetadataOp::create(e, buffer);
  SmallVector<OpFoldResult> strides = layout.getConstifiedMixedStrides();
  strides.back() = e.getIndexAttr(1);
  return memref::ReinterpretCastOp::create(
      e, layout.getBaseBuffer(), layout.getConstifiedMixedOffset(),
      layout.getConstifiedMixedSizes(), strides);
}

Expr flashmsa::loadVector(Value buffer, ArrayRef<Expr> at, int64_t count) {
  Emitter &e = at.front().getEmitter();
  auto load = vector::LoadOp::create(
      e, VectorType::get({count}, getElementTypeOrSelf(buffer)), buffer,
      toValues(at));
  load.setAlignment(count * getByteWidth(buffer.getType()));
  return e(load);
}

Exprs flashmsa::loadRun(Value buffer, ArrayRef<Expr> at, int64_t count,
                        bool atOnce) {
  if (!atOnce || count == 1)
    return llvm::map_to_vector<4>(llvm::seq(count), [&](int64_t n) {
      Exprs element(at);
      element.back() = element.back() + n;
      return loadElement(buffer, element);
    });
  Emitter &e = at.front().getEmitter();
  Expr load = loadVector(viewRows(e, buffer), at, count);
  return llvm::map_to_vector<4>(llvm::seq(count), [&](int64_t n) {
    return e.make<vector::ExtractOp>(load, n).to(e.getF32Type());
  });
}

static void storeAtOnce(ArrayRef<Expr> values, Value buffer,
                        ArrayRef<Expr> at) {
  if (values.size() == 1)
    return storeElement(values.front(), buffer, at);
  Emitter &e = at.front().getEmitter();
  Type element = getElementTypeOrSelf(buffer);
  Value run = vector::FromElementsOp::create(
      e, VectorType::get({std::ssize(values)}, element),
      llvm::map_to_vector(values,
                          [&](Expr x) -> Value { return x.to(element); }));
  vector::StoreOp::create(e, run, viewRows(e, buffer), toValues(at))
      .setAlignment(values.size() * getByteWidth(buffer.getType()));
}

void flashmsa::storeRun(ArrayRef<Expr> values, Value buffer, ArrayRef<Expr> at,
                        Expr atOnce, Expr end) {
  Emitter &e = atOnce.getEmitter();
  e.when(atOnce, [&] { storeAtOnce(values, buffer, at); });
  e.when(~atOnce, [&] {
    Exprs element(at);
    for (Expr value : values) {
      e.when(element.back() < end,
             [&] { storeElement(value, buffer, element); });
      element.back() = element.back() + 1;
    }
  });
}

Expr flashmsa::loadElement(Value buffer, ArrayRef<Expr> at) {
  Emitter &e = at.front().getEmitter();
  return e.make<memref::LoadOp>(buffer, toValues(at)).to(e.getF32Type());
}

void flashmsa::storeElement(Expr value, Value buffer, ArrayRef<Expr> at) {
  memref::StoreOp::create(value.getEmitter(),
                          value.to(getElementTypeOrSelf(buffer)), buffer,
                          toValues(at));
}

Expr flashmsa::loadWord(Value buffer, ArrayRef<Expr> at) {
  return at.front().getEmitter().make<memref::LoadOp>(buffer, toValues(at));
}

void flashmsa::storeWord(Expr word, Value buffer, ArrayRef<Expr> at) {
  Emitter &e = word.getEmitter();
  memref::StoreOp::create(e, word.to(e.getI32Type()), buffer, toValues(at));
}

void flashmsa::forEachElement(Emitter &e, Value buffer,
                              function_ref<void(ArrayRef<Expr>)> body) {
  // A leading axis gives rank 0 a loop too.
  Exprs extents = {e.index(1)};
  extents.append(getSizes(e, buffer));
  e.parallel(extents, [&](ArrayRef<Expr> at) { body(at.drop_front()); });
}

LogicalResult flashmsa::bufferizeTables(AttentionOpInterface op) {
  if (llvm::any_of(kPositionClauses,
                   [&](Clause clause) { return bool(op.getClause(clause)); }))
    return op.emitOpError(
        "has offsets, which cannot be tiled; run --flashmsa-expand-masks");
  Emitter outside(op);
  DenseMap<Value, Value> buffers;
  auto getBuffer = [&](Value tensor) {
    Value &buffer = buffers[tensor];
    return buffer ? buffer : buffer = toBuffer(outside, tensor);
  };

  for (auto [n, table] : llvm::enumerate(op.getWrtArguments()))
    if (isa<TensorType>(table.getType()) &&
        llvm::all_of(
            table.getUsers(),
            llvm::IsaPred<tensor::ExtractOp, bufferization::ToBufferOp>))
      bufferizeWrt(op, n, getBuffer(op.getWrt()[n]));

  WalkResult walked = op->walk([&](Operation *inner) -> WalkResult {
    if (inner == op || isa<YieldOp>(inner))
      return success();
    if (inner->hasTrait<NamedMask>())
      return inner->emitOpError("must be expanded before tiling; run "
                                "--flashmsa-expand-masks");
    if (llvm::none_of(inner->getOperandTypes(), llvm::IsaPred<TensorType>))
      return success();
    Value table = inner->getOperand(0);
    if (op->isAncestor(table.getParentBlock()->getParentOp()) ||
        !isa<tensor::ExtractOp, tensor::DimOp, bufferization::ToBufferOp>(
            inner))
      return inner->emitOpError("cannot be tiled: a region may only read "
                                "elements and sizes of tensors from outside");

    Emitter e(inner);
    Value replacement;
    if (auto extract = dyn_cast<tensor::ExtractOp>(inner))
      replacement =
          memref::LoadOp::create(e, getBuffer(table), extract.getIndices());
    else if (auto dim = dyn_cast<tensor::DimOp>(inner))
      replacement = memref::DimOp::create(e, getBuffer(table), dim.getIndex());
    else
      replacement = outside.clone(*inner)->getResult(0);
    inner->getResult(0).replaceAllUsesWith(replacement);
    inner->erase();
    return success();
  });
  return failure(walked.wasInterrupted());
}
