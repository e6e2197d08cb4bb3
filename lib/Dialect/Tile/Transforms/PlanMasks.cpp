//===- PlanMasks.cpp - Gives streams their verdicts -----------------------===//

#include "PassDetail.h"

#include "flashmsa/Analysis/TilePlan.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILEPLANMASKS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

/// A plan may be computed ahead of the kernel, so what it needs must exist
/// there. Constants can be copied out. A stream that has a verdict needs no
/// plan, but may be asked ahead.
static LogicalResult makeAvailableAhead(StreamOp stream, KernelOp kernel) {
  SmallVector<OpOperand *> uses = {&stream.getRowsMutable(),
                                   &stream.getColumnsMutable(),
                                   &stream.getRepeatsMutable(),
                                   &stream.getParentOp().getBatchesMutable(),
                                   &stream.getParentOp().getHeadsMutable(),
                                   &stream.getParentOp().getRowsMutable()};
  Region &verdict = stream.getVerdict();
  for (Region *region :
       {verdict.empty() ? &stream.getMask() : &verdict, &stream.getRowSpan(),
        &stream.getColumnSpan(), &stream.getParentOp().getSpan()})
    visitUsedValuesDefinedAbove(*region, *region,
                                [&](OpOperand *use) { uses.push_back(use); });
  OpBuilder ahead(kernel);
  for (OpOperand *use : uses) {
    Value value = use->get();
    bool isPoint = !verdict.empty() && isa<BlockArgument>(value);
    if (isPoint || !kernel.getRegion().isAncestor(value.getParentRegion()))
      continue;
    if (!matchPattern(value, m_Constant()))
      return stream.emitOpError("cannot be planned: its mask or its extents "
                                "use a value from inside the kernel");
    use->set(ahead.clone(*value.getDefiningOp())->getResult(0));
  }
  return success();
}

static void defineVerdict(StreamOp stream, KernelOp kernel) {
  GridOp grid = stream.getParentOp();
  TileEmitter e(kernel);
  Tiling tiling{e(grid.getHeads()) * e(stream.getRepeats()), getRows(e, stream),
                getColumns(e, stream)};
  std::optional<MaskStructure> analysis;
  std::unique_ptr<TilePlan> plan;
  if (!stream.getMask().empty())
    plan = TilePlan::create(analysis.emplace(stream.getMask().front()), tiling);

  Exprs point = e.wrap(grid.getBody().getArguments());
  e.define(stream.getVerdict(), 3, [&](ArrayRef<Expr> x) -> Exprs {
    Verdict verdict =
        plan ? plan->emitVerdict(point[0], x[0], point[2], {x[1], x[2]})
             : Verdict{e.i1(true), e.i1(true)};
    if (!tiling.rows.isUniform())
      verdict.some = verdict.some & (point[2] < tiling.rows.getTiles(point[0]));
    Expr whole =
        x[2] < udiv(tiling.columns.getLength(point[0]), tiling.columns.size);
    return {verdict.some, verdict.all & whole};
  });

  bool costVaries =
      tiling.rows.isPacked() ||
      (plan && analysis->dependsOn(analysis->getResult(), Coordinate::Row));
  if (costVaries && grid.getCost().empty())
    e.define(grid.getCost(), 4, [&](ArrayRef<Expr> x) -> Exprs {
      if (!plan)
        return {tiling.columns.getTiles(x[0]).to(e.getI32Type())};
      return {
          plan->emitCost(x[0], x[1] * e(stream.getRepeats()), {x[2], x[3]})};
    });
}

static LogicalResult planMask(StreamOp stream) {
  auto kernel = stream->getParentOfType<KernelOp>();
  if (failed(makeAvailableAhead(stream, kernel)))
    return failure();
  if (stream.getVerdict().empty())
    defineVerdict(stream, kernel);
  if (stream.getPartialOnly()) {
    Operation *yield = stream.getVerdict().front().getTerminator();
    Emitter e(yield);
    Exprs flags = e.wrap(yield->getOperands());
    yield->setOperands({flags[0] & ~flags[1], e.i1(false)});
    stream.setPartialOnly(false);
  }
  return success();
}

namespace {

struct PlanMasks : tile::impl::TilePlanMasksBase<PlanMasks> {
  void runOnOperation() override {
    if (failed(transformEach<StreamOp>(getOperation(), planMask)))
      signalPassFailure();
  }
};

} // namespace
