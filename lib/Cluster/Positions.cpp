//===- Positions.cpp - Changing what an op's regions see ------------------===//

#include "Positions.h"

#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"

namespace mlir::flashmsa::cluster {

void remap(ClusterEmitter &e, AttentionOpInterface op,
           function_ref<Pair(Expr, Expr, Expr)> map) {
  OpBuilder::InsertionGuard guard(e);
  for (Region &region : op->getRegions()) {
    if (region.empty())
      continue;
    Exprs old = e.wrap(op.getPosition(region));
    auto uses = llvm::map_to_vector(old, [](Value argument) {
      return llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    });
    e.setInsertionPointToStart(&region.front());
    Pair pair = map(old[0], old[2], old[3]);
    for (auto [list, value] :
         llvm::zip_equal(uses, Exprs{pair.b, old[1], pair.i, pair.j}))
      for (OpOperand *use : list)
        use->set(value);

    if (&region == &op.getMask()) {
      Operation *yield = region.front().getTerminator();
      e.setInsertionPoint(yield);
      yield->setOperand(0, pair.takesPart & e(yield->getOperand(0)));
    }
  }
}

void ensureMask(ClusterEmitter &e, AttentionOpInterface op) {
  if (!op.getMask().empty())
    return;
  OpBuilder::InsertionGuard guard(e);
  SmallVector<Type> types(4, e.getIndexType());
  e.createBlock(&op.getMask(), {}, types,
                SmallVector<Location>(types.size(), e.getLoc()));
  YieldOp::create(e, e.i1(true));
}

/// For each packed row, the first sequence that ends after it, or their number.
static Value findSequences(ClusterEmitter &e, const Sequences &sequences) {
  const Sequences::Side &rows = sequences.queries;
  auto search = [&](ArrayRef<Expr>) {
    Expr row = e.position(0);
    auto hasEnded = [&](Expr b) { return rows.getStart(b + 1) <= row; };
    return e.partitionPoint(sequences.count, hasEnded).to(e.getI32Type());
  };
  return e.generic("i", {}, {e.empty(rows.capacity, e.getI32Type()), "i"},
                   search);
}

void absorbSequences(ClusterEmitter &e, AttentionOpInterface op) {
  constexpr std::array kAbsorbed = {kQueryLengths, kKeyLengths, kQueryStarts,
                                    kKeyStarts};
  if (llvm::none_of(kAbsorbed, [&](Clause x) { return bool(op.getClause(x)); }))
    return;
  Sequences sequences(e, op);
  Value owners =
      sequences.queries.starts ? findSequences(e, sequences) : nullptr;
  remap(e, op, [&](Expr b, Expr i, Expr j) -> Pair {
    if (owners)
      b = e.loadIndex(owners, i);
    i = i - sequences.queries.getStart(b);
    j = j - sequences.keys.getStart(b);
    return {b, i, j,
            (i >= 0) & (i < sequences.queries.getLength(b)) & (j >= 0) &
                (j < sequences.keys.getLength(b))};
  });
  for (Clause clause : kAbsorbed)
    op.eraseClause(clause);
}

} // namespace mlir::flashmsa::cluster
