//===- Arrangements.cpp - Chooses which positions share a tile ------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_FITTILESPASS
#define GEN_PASS_DEF_FOLDRESIDUESPASS
#define GEN_PASS_DEF_GATHERPASS
#include "flashmsa/Dialect/FlashMSA/Transforms/Rewrites.h.inc"

static constexpr std::array<StringLiteral, 4> kArrangementNames = {
    "neighbours", "residues", "listed_keys", "listed_queries"};

/// With a longer period, most tiles are dead as they are.
constexpr int64_t kMaxPeriod = 512;

bool allows(AttentionOpInterface op, Arrangement arrangement) {
  if (arrangement == Arrangement::Neighbours)
    return true;
  auto queries = op->getAttrOfType<StringAttr>(kQueriesAttrName);
  if (arrangement == Arrangement::ListedQueries && queries &&
      queries == "short")
    return false;
  return !op.getMask().empty() &&
         op.getKey().getType().getElementTypeBitWidth() == 16 &&
         llvm::none_of(std::array{kQueryStarts, kKeyStarts, kPageTable,
                                  kQueryScale, kKeyScale, kValueScale},
                       [&](Clause x) { return bool(op.getClause(x)); });
}

Arrangement getArrangement(AttentionOpInterface op) {
  auto name = op->getAttrOfType<StringAttr>(kArrangementAttrName);
  for (auto [n, known] : llvm::enumerate(kArrangementNames))
    if (name && name == known && allows(op, static_cast<Arrangement>(n)))
      return static_cast<Arrangement>(n);
  return Arrangement::Neighbours;
}

void setArrangement(AttentionOpInterface op, Arrangement arrangement) {
  op->setAttr(
      kArrangementAttrName,
      StringAttr::get(op->getContext(),
                      kArrangementNames[llvm::to_underlying(arrangement)]));
}

static bool readsMatrix(const MaskStructure &mask, Value term) {
  return mask.readsTable(term, {Coordinate::Row, Coordinate::Column});
}

/// Whether `term` looks for one side in a list that belongs to the other: in a
/// loop, or with several tests for equality. One such test, as for documents,
/// keeps runs of neighbours.
static bool searchesList(const MaskStructure &mask, Value term) {
  int64_t tests = 0;
  for (Operation *op : mask.getSlice(term)) {
    if (op->getNumResults() == 0 || !mask.seesBothSides(op->getResult(0)))
      continue;
    if (auto test = dyn_cast<arith::CmpIOp>(op))
      tests += test.getPredicate() == arith::CmpIPredicate::eq;
    else if (isa<scf::ForOp, scf::WhileOp>(op))
      tests += 2;
  }
  return tests > 1 && mask.readsTable(term);
}

Arrangement findArrangement(MaskStructure &mask, Value term) {
  if (auto congruence = mask.getCongruence(term))
    return congruence->period <= kMaxPeriod ? Arrangement::Residues
                                            : Arrangement::Neighbours;
  bool byQueries =
      mask.getBlockSize(term, Coordinate::Row) >= kLeastListedBlock;
  bool byKeys =
      mask.getBlockSize(term, Coordinate::Column) >= kLeastListedBlock;
  if (byQueries == byKeys ||
      !(readsMatrix(mask, term) || searchesList(mask, term)))
    return Arrangement::Neighbours;
  return byQueries ? Arrangement::ListedKeys : Arrangement::ListedQueries;
}

/// Gives each op in `root` that has no arrangement the first of `wanted` that a
/// term of its mask suits. A negated term is likely to keep most pairs, so it
/// comes last.
static void arrange(Operation *root, ArrayRef<Arrangement> wanted) {
  root->walk([&](AttentionOpInterface op) {
    if (op.getMask().empty() || op->hasAttr(kArrangementAttrName))
      return;
    MaskStructure mask(op.getMask().front());
    for (bool negated : {false, true})
      for (Arrangement arrangement : wanted)
        for (Value term : mask.getTerms())
          if (isa_and_present<arith::XOrIOp>(term.getDefiningOp()) == negated &&
              allows(op, arrangement) &&
              findArrangement(mask, term) == arrangement)
            return setArrangement(op, arrangement);
  });
}

/// Whether `term` adds keys that a table picks for all queries to a band.
static bool addsKeysToBand(const MaskStructure &mask, Value term) {
  auto picksKeys = [&](Value flag) {
    return !mask.dependsOn(flag, Coordinate::Row) &&
           mask.readsTable(flag, Coordinate::Column);
  };
  return mask.hasBand() && llvm::any_of(mask.getAlternatives(term), picksKeys);
}

/// The least tile that matrix instructions run well on.
constexpr int64_t kFittedSide = 64;

static void fitTiles(AttentionOpInterface op) {
  if (op.getMask().empty() || op->hasAttr(kTileWidthAttrName) ||
      op->hasAttr(kArrangementAttrName) ||
      op.getKey().getType().getElementTypeBitWidth() != 16)
    return;
  MaskStructure mask(op.getMask().front());
  Attribute side = Builder(op).getI64IntegerAttr(kFittedSide);
  for (Value term : mask.getTerms()) {
    auto isSmall = [&](Coordinate coordinate) {
      int64_t size = mask.getBlockSize(term, coordinate);
      return size >= kLeastListedBlock && size < 2 * kFittedSide;
    };
    if (!isSmall(Coordinate::Row) || !isSmall(Coordinate::Column))
      continue;
    if (readsMatrix(mask, term) || searchesList(mask, term)) {
      op->setAttr(kTileHeightAttrName, side);
      op->setAttr(kTileWidthAttrName, side);
    } else if (isa<AttentionOp>(op) && addsKeysToBand(mask, term)) {
      // A global block of keys then fills its tile, for all of the rows.
      op->setAttr(kTileWidthAttrName, side);
    }
  }
}

namespace {

struct FoldResiduesPass : impl::FoldResiduesPassBase<FoldResiduesPass> {
  void runOnOperation() override {
    arrange(getOperation(), Arrangement::Residues);
  }
};

struct GatherPass : impl::GatherPassBase<GatherPass> {
  void runOnOperation() override {
    arrange(getOperation(),
            {Arrangement::ListedQueries, Arrangement::ListedKeys});
  }
};

struct FitTilesPass : impl::FitTilesPassBase<FitTilesPass> {
  void runOnOperation() override { getOperation()->walk(fitTiles); }
};

} // namespace

} // namespace mlir::flashmsa
