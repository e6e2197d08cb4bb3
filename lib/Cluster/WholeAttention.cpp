//===- WholeAttention.cpp - What attention on shards stands for -----------===//

#include "WholeAttention.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/xxhash.h"

namespace mlir::flashmsa::cluster {

Shard::Shard(ClusterEmitter &e, Expr plan, runtime::RowKind kind, Expr length)
    : e(e), plan(plan), kind(e.i64(llvm::to_underlying(kind))),
      start(ask(runtime::PlanSize::Start)), length(length),
      total(ask(runtime::PlanSize::Total)) {}

Expr Shard::ask(runtime::PlanSize size) const {
  return clamp(
      e.query("PlanSize", {plan, kind, e.i64(llvm::to_underlying(size))}), 0,
      kMaxExtent);
}

LogicalResult verifyShardable(AttentionOpInterface op) {
  for (Clause clause :
       {kPageTable, kKeyPositions, kQueryScale, kKeyScale, kValueScale})
    if (op.getClause(clause))
      return op.emitOpError()
             << "cannot have " << getKeyword(clause) << " on shards";
  if (getElementTypeOrSelf(op.getKey()).isFloat(8))
    return op.emitOpError("cannot have keys of FP8 on shards");
  if (isa<AttentionBackwardOp>(*op) && op->hasAttr(kPreciseAttrName))
    return op.emitOpError() << "cannot have " << kPreciseAttrName
                            << " on shards, where no op sees a whole row";
  if (bool(op.getClause(kQueryStarts)) != bool(op.getClause(kKeyStarts)))
    return op.emitOpError("needs both cu_seqlens_q and cu_seqlens_kv on "
                          "shards, or neither");
  return success();
}

bool hasRemainder(AttentionOpInterface op) {
  Value output = op.getOutput();
  return isa<AttentionOp>(*op)
             ? llvm::any_of(output.getUsers(), llvm::IsaPred<RoundOutputOp>)
             : isa_and_present<RestoreOutputOp>(output.getDefiningOp());
}

Expr mixIn(Expr hash, Expr word) {
  Emitter &e = hash.getEmitter();
  if (isa<FloatType>(word.getType()))
    word = e.make<arith::BitcastOp>(
        e.getIntegerType(word.getType().getIntOrFloatBitWidth()), word);
  constexpr int64_t kOdd = 0x2545F4914F6CDD1D;
  hash = (hash ^ ushr(hash, 29)) * kOdd + word.to(e.getI64Type());
  return (hash ^ ushr(hash, 32)) * kOdd;
}

/// A hash of the ops of `region`, and of the scalars and sizes that it takes
/// from above.
static Expr hashRegion(ClusterEmitter &e, Region &region) {
  std::string text;
  llvm::raw_string_ostream os(text);
  DenseMap<Value, size_t> numbers;
  auto print = [&](ValueRange values) {
    for (Value value : values)
      os << numbers.try_emplace(value, numbers.size()).first->second << ',';
  };
  print(region.getArguments());
  region.walk([&](Operation *op) {
    os << op->getName() << op->getAttrDictionary();
    print(op->getOperands());
    print(op->getResults());
  });

  Expr hash = e.i64(static_cast<int64_t>(llvm::xxh3_64bits(text)));
  SetVector<Value> captures;
  getUsedValuesDefinedAbove(region, captures);
  for (Value capture : captures)
    for (Expr word : capture.getType().isIntOrIndexOrFloat()
                         ? Exprs{e(capture)}
                         : e.sizesOf(capture))
      hash = mixIn(hash, word);
  return hash;
}

WholeAttention::WholeAttention(ClusterEmitter &e, AttentionOpInterface op,
                               Value handle, int64_t block, bool hasRemainder)
    : e(e), op(op), plan(e(handle)), block(block), query(op.getQuery()),
      key(op.getKey()), value(op.getValue()),
      queries(e, plan, runtime::RowKind::Queries, e.dim(query, kLength)),
      keys(e, plan, runtime::RowKind::Keys, e.dim(key, kLength)) {
  checkSizes(op);
  e.call("CheckShards", {plan, queries.length, keys.length});
  for (OpOperand &operand : op->getOpOperands().take_front(3)) {
    Exprs sizes = e.sizesOf(operand.get());
    sizes[kLength] = (operand.getOperandNumber() == 0 ? queries : keys).total;
    operand.set(e.empty(sizes, getElementTypeOrSelf(operand.get())));
  }
  ensureMask(e, op);
  expandMasks(op);
  absorbSequences(e, op);
  signature = e.makeSignature(
      runtime::Collective::Attention,
      {e.index(block),
       e.identify(getElementTypeOrSelf(query)) * (hasRemainder ? -1 : 1),
       e.dim(query, kBatch), e.dim(query, kHeads), e.dim(key, kHeads),
       e.dim(query, kDim), e.dim(value, kDim), hashRegion(e, op.getMask())});
}

} // namespace mlir::flashmsa::cluster
