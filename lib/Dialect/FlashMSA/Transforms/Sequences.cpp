//===- Sequences.cpp - Where the sequences of attention lie ---------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flashmsa {

static Expr readEntry(Value list, Expr n) {
  Emitter &e = n.getEmitter();
  Expr entry = isa<TensorType>(list.getType())
                   ? e.make<tensor::ExtractOp>(list, Value(n))
                   : e.make<memref::LoadOp>(list, Value(n));
  return entry.to(e.getIndexType());
}

Sequences::Sequences(Emitter &e, AttentionOpInterface op,
                     function_ref<Value(Value)> convert) {
  auto get = [&](Clause clause) {
    Value tensor = op.getClause(clause);
    return tensor && convert ? convert(tensor) : tensor;
  };
  queries = {get(kQueryLengths), get(kQueryStarts), nullptr,
             e.dim(op.getQuery(), kLength)};
  keys = {get(kKeyLengths), get(kKeyStarts), get(kPageTable),
          e.dim(op.getKey(), kLength)};
  if (keys.pages)
    keys.capacity = keys.capacity * e.dim(keys.pages, 1);
  count = queries.starts ? e.dim(queries.starts, 0) - 1
                         : e.dim(op.getQuery(), kBatch);
  for (Expr *size : {&count, &queries.capacity, &keys.capacity})
    *size = clamp(*size, 0, kMaxExtent);
}

Expr Sequences::Side::getStart(Expr b) const {
  if (!starts)
    return b.getEmitter().index(0);
  return clamp(readEntry(starts, b), 0, capacity);
}

Expr Sequences::Side::getSpan(Expr b) const {
  if (!starts)
    return b.getEmitter()(capacity);
  Expr start = getStart(b);
  return max(getStart(b + 1) - start, 0);
}

Expr Sequences::Side::getLength(Expr b) const {
  Expr span = getSpan(b);
  return lengths ? clamp(readEntry(lengths, b), 0, span) : span;
}

} // namespace mlir::flashmsa
