//===- Problem.cpp - The operands and sizes of an attention op ------------===//

#include "Problem.h"

#include "Buffers.h"

#include "flashmsa/Support/Check.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

MaskTerms::MaskTerms(AttentionOpInterface op) {
  if (op.getMask().empty())
    return;
  structure = std::make_unique<MaskStructure>(op.getMask().front());
  Arrangement wanted = getArrangement(op);
  for (Value term : structure->getTerms()) {
    if (wanted == Arrangement::Neighbours ||
        findArrangement(*structure, term) != wanted ||
        arrangement == Arrangement::Residues) {
      rest.push_back(term);
      continue;
    }
    arrangement = wanted;
    if (wanted == Arrangement::Residues)
      congruence = structure->getCongruence(term).value_or(congruence);
    else
      choice.push_back(term);
  }
  if (wanted != Arrangement::ListedKeys || !choice.empty())
    return;
  // All queries are then one block.
  llvm::erase_if(rest, [&](Value term) {
    bool isOfKeys = !dependsOn(term, Coordinate::Row) &&
                    dependsOn(term, Coordinate::Column);
    if (isOfKeys) {
      choice.push_back(term);
      arrangement = wanted;
    }
    return isOfKeys;
  });
}

bool MaskTerms::dependsOn(ArrayRef<Value> terms, Coordinate coordinate) const {
  return llvm::any_of(terms, [&](Value term) {
    return structure->dependsOn(term, coordinate);
  });
}

/// A query of class r meets the keys of the class for which the congruence
/// holds.
void Problem::foldResidues() {
  int64_t period = mask.congruence.period;
  Expr classes = e.index(period);
  // Only gradients have rows for a class of keys that has no queries.
  if (auto named = op->getAttrOfType<StringAttr>(kQueriesAttrName);
      isa<AttentionOp>(*op) && !(named && named == "long"))
    classes = clamp(queries.capacity, 1, period);
  require(
      queries.count * classes <= kMaxExtent,
      "the batch size times the mask's period is over 2^31; split the batch");
  queries.fold(period, classes, [](Expr, Expr r) { return r; });
  keys.fold(period, classes, [this, period](Expr b, Expr r) {
    Emitter &at = b.getEmitter();
    Expr zero = at.index(0);
    Exprs sides = mask.structure->emitValues(
        {mask.congruence.ahead, mask.congruence.behind}, {b, zero, zero, zero});
    for (Expr &side : sides)
      side = side.to(at.getIndexType()) % period;
    return urem(r + (sides[0] - sides[1] + 2 * period), period);
  });
}

Problem::Problem(tile::TileEmitter &e, AttentionOpInterface op, HeadDims dims)
    : e(e), op(op), mask(op), score(op.getScore()), weight(op.getWeight()),
      dims(dims), query(toBuffer(e, op.getQuery())),
      key(toBuffer(e, op.getKey())), value(toBuffer(e, op.getValue())),
      element(getElementTypeOrSelf(key)), elementBytes(getByteWidth(element)),
      heads(e.dim(query, kHeads)), kvHeads(e.dim(key, kHeads)),
      groupSize(clamp(udiv(heads, max(kvHeads, 1)), 1, kMaxExtent)),
      scale(op.getScale() ? e(op.getScale()) : e.f32(1 / std::sqrt(dims.key))),
      runsScalarCode(!score.empty() || weight || !mask.choice.empty() ||
                     llvm::any_of(mask.rest, [&](Value term) {
                       return !mask.structure->isLinear(term);
                     })) {
  Sequences sequences(e, op, [&](Value tensor) { return toBuffer(e, tensor); });
  queries = {sequences.queries, sequences.count};
  keys = {sequences.keys, sequences.count};
  if (mask.arrangement == Arrangement::Residues)
    foldResidues();
  for (Clause clause : {kSinks, kQueryScale, kKeyScale, kValueScale})
    if (Value table = op.getClause(clause))
      perHead[clause] = toBuffer(e, table);
}

Expr Problem::read(Clause clause, Expr b, Expr head) const {
  Value table = perHead.lookup(clause);
  if (!table)
    return {};
  // An axis of size 1 is broadcast.
  Exprs at = {queries.getSequence(b), head};
  if (cast<MemRefType>(table.getType()).getRank() == 1)
    at = {head};
  for (auto [axis, index] : llvm::enumerate(at))
    index = min(index, e.dim(table, static_cast<int64_t>(axis)) - 1);
  return loadElement(table, at);
}
