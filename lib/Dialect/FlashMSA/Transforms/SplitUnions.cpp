//===- SplitUnions.cpp - An op for each unlike part of a mask -------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h"

#include "flashmsa/Support/TensorEmitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_SPLITUNIONSPASS
#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h.inc"

namespace {

/// Each part reads all queries and writes a whole result.
constexpr size_t kMaxParts = 4;
constexpr int64_t kNarrowWidth = 32;

/// The pairs that meet `common`, and one of `alternatives`.
struct Union {
  struct Part {
    SmallVector<Value> alternatives;
    bool isNarrow = false;
  };
  SmallVector<Value> common;
  /// The thin parts come last, so that no term of theirs slows the first.
  SmallVector<Part> parts;
};

} // namespace

static bool isThin(AttentionOpInterface op, MaskStructure &mask, Value flag) {
  return llvm::any_of(mask.getTerms(flag), [&](Value term) {
    Arrangement arrangement = findArrangement(mask, term);
    return arrangement != Arrangement::Neighbours && allows(op, arrangement);
  });
}

/// Whether a table makes single keys visible to all queries.
static bool isGlobalColumn(MaskStructure &mask, Value flag) {
  return mask.dependsOn(flag, Coordinate::Column) &&
         !mask.dependsOn(flag, Coordinate::Row) &&
         mask.getBlockSize(flag, Coordinate::Column) < kLeastListedBlock &&
         mask.readsTable(flag);
}

static std::optional<Union> findUnion(AttentionOpInterface op,
                                      MaskStructure &mask) {
  if (isThin(op, mask, mask.getResult()))
    return std::nullopt;
  bool narrows = allows(op, Arrangement::ListedKeys) && mask.hasBand();
  for (Value term : mask.getTerms()) {
    Union::Part plain, global{{}, /*isNarrow=*/true};
    Union found{mask.getTerms(), {}};
    llvm::erase(found.common, term);
    // Documents leave a query only the few global keys of its own.
    bool isConfined = llvm::any_of(found.common, [&](Value other) {
      return mask.seesBothSides(other) && mask.readsTable(other);
    });
    for (Value alternative : mask.getAlternatives(term)) {
      if (isThin(op, mask, alternative))
        found.parts.push_back({{alternative}});
      else if (narrows && !isConfined && isGlobalColumn(mask, alternative))
        global.alternatives.push_back(alternative);
      else
        plain.alternatives.push_back(alternative);
    }
    for (const Union::Part &part : {global, plain})
      if (!part.alternatives.empty())
        found.parts.insert(found.parts.begin(), part);
    if (found.parts.size() > 1 && found.parts.size() <= kMaxParts)
      return found;
  }
  return std::nullopt;
}

/// A copy of `op` for the pairs of part `n` that are in no part before it.
/// Sinks go with the first.
static AttentionOpInterface emitPart(Emitter &e, AttentionOpInterface op,
                                     const Union &whole, size_t n) {
  IRMapping mapping;
  Operation *copy = e.clone(*op, mapping);
  if (auto backward = dyn_cast<AttentionBackwardOp>(copy);
      backward && n > 0 && backward.getSinksGrad()) {
    OperationState state(op.getLoc(), op->getName(), op->getOperands(),
                         TypeRange(op->getResultTypes()).drop_back(),
                         op->getAttrDictionary().getValue());
    for (Region &region : copy->getRegions())
      state.addRegion()->takeBody(region);
    std::exchange(copy, e.create(state))->erase();
  }
  auto part = cast<AttentionOpInterface>(copy);
  if (n > 0)
    part.eraseClause(kSinks);
  if (whole.parts[n].isNarrow) {
    setArrangement(part, Arrangement::ListedKeys);
    part->setAttr(kTileWidthAttrName, e.getI64IntegerAttr(kNarrowWidth));
  }

  Operation *yield = part.getMask().front().getTerminator();
  Emitter inMask(yield);
  auto emitEither = [&](const Union::Part &which) {
    Expr either = inMask.i1(false);
    for (Expr alternative : inMask.wrap(which.alternatives, mapping))
      either = alternative | either;
    return either;
  };
  Expr keeps = emitEither(whole.parts[n]);
  for (Expr term : inMask.wrap(whole.common, mapping))
    keeps = keeps & term;
  for (const Union::Part &earlier : ArrayRef(whole.parts).take_front(n))
    keeps = keeps & ~emitEither(earlier);
  yield->setOperand(0, keeps);
  return part;
}

static void split(AttentionOpInterface op) {
  // Each part has a copy of the mask, and a large one is slow to compile.
  constexpr unsigned kMostOps = 256;
  if (op.getMask().empty() || op->hasAttr(kArrangementAttrName) ||
      llvm::hasNItemsOrMore(op.getMask().front(), kMostOps))
    return;
  // No part would see all of a row's weights.
  if (auto backward = dyn_cast<AttentionBackwardOp>(*op);
      backward && backward.isPrecise())
    return;
  MaskStructure mask(op.getMask().front());
  std::optional<Union> whole = findUnion(op, mask);
  if (!whole)
    return;

  TensorEmitter e(op);
  // For each result, that of each part which has it.
  SmallVector<SmallVector<Value>> results(op->getNumResults());
  for (size_t n : llvm::seq(whole->parts.size()))
    for (OpResult result : emitPart(e, op, *whole, n)->getResults())
      results[result.getResultNumber()].push_back(result);

  if (isa<AttentionOp>(*op)) {
    op->replaceAllUsesWith(MergeOp::create(e, op.getOutput().getType(),
                                           op.getLse().getType(), results[0],
                                           results[1]));
  } else {
    for (auto [result, terms] : llvm::zip(op->getResults(), results))
      result.replaceAllUsesWith(
          terms.size() == 1
              ? terms.front()
              : e.map(terms, result.getType(), [](ArrayRef<Expr> x) {
                  Expr sum = toF32(x[0]);
                  for (Expr term : x.drop_front())
                    sum = sum + toF32(term);
                  return sum.to(x[0].getType());
                }));
  }
  op.erase();
}

namespace {
struct SplitUnionsPass : impl::SplitUnionsPassBase<SplitUnionsPass> {
  void runOnOperation() override { getOperation()->walk(split); }
};
} // namespace

} // namespace mlir::flashmsa
