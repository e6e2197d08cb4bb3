//===- Clauses.cpp - The optional operands of attention -------------------===//
//
// Constraints 2 and 11 of AttentionOps.td.
//
//===----------------------------------------------------------------------===//

#include "Clauses.h"

namespace mlir::flashmsa {

using enum ClauseAxis;

static bool isCount(Type type) {
  return type.isIndex() || type.isSignlessInteger(32) ||
         type.isSignlessInteger(64);
}

static bool isLogit(Type type) {
  return isa<Float16Type, BFloat16Type, Float32Type>(type);
}

static bool isFactor(Type type) { return type.isF32(); }

namespace {

struct ClauseForm {
  StringRef keyword;
  SmallVector<ClauseAxis> axes;
  bool (*isElement)(Type);
  StringRef spelling;
};

/// A static or dynamic size, and what errors say that it is a size of.
struct KnownSize {
  StringRef source;
  int64_t size;
};

} // namespace

static const ClauseForm &getForm(Clause clause) {
  constexpr StringRef kOffsets = "an index, or [batch] of index, i32 or i64",
                      kLengths = "[sequences] of index, i32 or i64",
                      kStarts = "[sequences + 1] of index, i32 or i64",
                      kScales = "[sequences, heads] of f32";
  static const std::array<ClauseForm, kClauses.size()> kForms = {{
      {"head_offset", {}, isCount, "an index"},
      {"q_offset", {Sequences}, isCount, kOffsets},
      {"kv_offset", {Sequences}, isCount, kOffsets},
      {"q_lengths", {Sequences}, isCount, kLengths},
      {"kv_lengths", {Sequences}, isCount, kLengths},
      {"cu_seqlens_q", {Boundaries}, isCount, kStarts},
      {"cu_seqlens_kv", {Boundaries}, isCount, kStarts},
      {"page_table",
       {Sequences, Pages},
       isCount,
       "[sequences, pages] of index, i32 or i64"},
      {"kv_positions",
       {Sequences, KeyHeads, Capacity},
       isCount,
       "[sequences, kv_heads, capacity] or [sequences, capacity] of index, i32 "
       "or i64"},
      {"sinks", {QueryHeads}, isLogit, "[q_heads] of f16, bf16 or f32"},
      {"q_scale", {Sequences, QueryHeads}, isFactor, kScales},
      {"k_scale", {Sequences, KeyHeads}, isFactor, kScales},
      {"v_scale", {Sequences, KeyHeads}, isFactor, kScales},
  }};
  return kForms[clause];
}

StringRef getKeyword(Clause clause) { return getForm(clause).keyword; }

SmallVector<ClauseAxis> getAxes(Clause clause, int64_t rank) {
  if (clause == kKeyPositions && rank == 2)
    return {Sequences, Capacity};
  return getForm(clause).axes;
}

static LogicalResult verifyClauseType(Operation *op, Clause clause, Type type) {
  const ClauseForm &form = getForm(clause);
  if (clause <= kKeyOffset && type.isIndex())
    return success();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (tensor && tensor.getRank() > 0 &&
      std::ssize(getAxes(clause, tensor.getRank())) == tensor.getRank() &&
      form.isElement(tensor.getElementType()))
    return success();
  return op->emitOpError() << form.keyword << " has type " << type
                           << "; make it " << form.spelling;
}

static LogicalResult verifyCombination(AttentionOpInterface op) {
  for (auto [one, other] :
       {std::pair(kPageTable, kKeyStarts), {kKeyPositions, kKeyOffset}})
    if (op.getClause(one) && op.getClause(other))
      return op.emitOpError() << "has both " << getKeyword(one) << " and "
                              << getKeyword(other) << "; give one of them";
  if (op.getClause(kKeyPositions) && !op.getClause(kQueryOffset))
    return op.emitOpError("has kv_positions but no q_offset; give the "
                          "position of the first query too");
  return success();
}

static LogicalResult verifyPages(AttentionOpInterface op, ShapedType table) {
  int64_t size = op.getKey().getType().getDimSize(kLength);
  if (ShapedType::isStatic(size) && !llvm::isPowerOf2_64(size))
    return op.emitOpError()
           << "has pages of " << size << " keys; make that a power of two";
  if (table.getDimSize(1) > kMaxExtent / std::max<int64_t>(size, 1))
    return op.emitOpError() << "has a page_table whose rows hold more than "
                            << kMaxExtent << " keys";
  if (op.getKey().getType().getDimSize(kBatch) == 0 &&
      table.getDimSize(0) > 0 && table.getDimSize(1) > 0)
    return op.emitOpError("has a page_table with entries, but no pages");
  return success();
}

namespace {

/// Checks that all static sizes along an axis agree.
class ClauseSizes {
public:
  explicit ClauseSizes(Operation *op) : op(op) {}

  LogicalResult agree(ClauseAxis axis, KnownSize given) {
    if (ShapedType::isDynamic(given.size))
      return success();
    if (axis == Boundaries && given.size == 0)
      return op->emitOpError() << given.source << " is empty; give it an entry "
                               << "for each sequence, and one more";
    if (axis == Boundaries)
      return agree(Sequences, {given.source, given.size - 1});
    KnownSize first = sizes.try_emplace(axis, given).first->second;
    if (first.size == given.size)
      return success();
    return op->emitOpError() << given.source << " has "
                             << getAxisName(axis == Sequences  ? kBatch
                                            : axis == Capacity ? kLength
                                                               : kHeads)
                             << " " << given.size << " but " << first.source
                             << " has " << first.size << "; make them equal";
  }

private:
  Operation *op;
  DenseMap<ClauseAxis, KnownSize> sizes;
};

} // namespace

static LogicalResult verifyClauseSizes(AttentionOpInterface op) {
  ShapedType q = op.getQuery().getType(), k = op.getKey().getType();
  SmallVector<std::pair<ClauseAxis, KnownSize>> all = {
      {QueryHeads, {"the query", q.getDimSize(kHeads)}},
      {KeyHeads, {"the key", k.getDimSize(kHeads)}}};

  int64_t capacity = k.getDimSize(kLength);
  Value pages = op.getClause(kPageTable);
  if (pages) {
    auto table = cast<ShapedType>(pages.getType());
    if (failed(verifyPages(op, table)))
      return failure();
    capacity = ShapedType::isDynamic(capacity) || table.isDynamicDim(1)
                   ? ShapedType::kDynamic
                   : capacity * table.getDimSize(1);
  }
  all.push_back({Capacity, {"the key", capacity}});

  for (auto [name, type, starts] :
       {std::tuple("the query", q, kQueryStarts), {"the key", k, kKeyStarts}}) {
    int64_t batch = type.getDimSize(kBatch);
    if (op.getClause(starts) && ShapedType::isStatic(batch) && batch != 1)
      return op.emitOpError() << name << " is packed, but has batch size "
                              << batch << "; make it [1, heads, total, dim]";
    if (!op.getClause(starts) && !(pages && starts == kKeyStarts))
      all.push_back({Sequences, {name, batch}});
  }

  for (Clause clause : kClauses) {
    Value value = op.getClause(clause);
    auto type = value ? dyn_cast<ShapedType>(value.getType()) : nullptr;
    if (!type)
      continue;
    for (auto [axis, size] :
         llvm::zip(getAxes(clause, type.getRank()), type.getShape()))
      if (size != 1 || !broadcasts(clause))
        all.push_back({axis, {getKeyword(clause), size}});
  }
  ClauseSizes sizes(op);
  return success(llvm::all_of(all, [&](auto entry) {
    return succeeded(sizes.agree(entry.first, entry.second));
  }));
}

LogicalResult verifyClauses(AttentionOpInterface op, size_t given) {
  if (given != static_cast<size_t>(llvm::popcount(op.getOffsetKinds())))
    return op.emitOpError("needs one operand for each of its offsets and other "
                          "clauses, and at most an f32 scale beside them");
  for (Clause clause : kClauses)
    if (Value value = op.getClause(clause);
        value && failed(verifyClauseType(op, clause, value.getType())))
      return failure();
  return failure(failed(verifyCombination(op)) ||
                 failed(verifyClauseSizes(op)));
}

} // namespace mlir::flashmsa
