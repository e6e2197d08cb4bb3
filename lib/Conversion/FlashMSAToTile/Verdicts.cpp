//===- Verdicts.cpp - The --flashmsa-verdicts pass ------------------------===//

#include "Buffers.h"

#include "flashmsa/Analysis/TilePlan.h"
#include "flashmsa/Conversion/FlashMSAToTile/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa {
#define GEN_PASS_DEF_FLASHMSAVERDICTS
#include "flashmsa/Conversion/FlashMSAToTile/Passes.h.inc"
} // namespace mlir::flashmsa

using namespace mlir;
using namespace mlir::flashmsa;

namespace {

struct VerdictsPass : flashmsa::impl::FlashMSAVerdictsBase<VerdictsPass> {
  using Base::Base;

  Value emitVerdicts(AttentionOp op) {
    Emitter e(op);
    Expr batches = e.dim(op.getQuery(), kBatch);
    Tiling tiling{e.dim(op.getQuery(), kHeads),
                  {batches, e.dim(op.getQuery(), kLength), rows},
                  {batches, e.dim(op.getKey(), kLength), columns}};
    MaskStructure analysis(op.getMask().front());
    auto plan = TilePlan::create(analysis, tiling, refine);

    Type i8 = e.getI8Type();
    auto type = RankedTensorType::get(
        SmallVector<int64_t>(4, ShapedType::kDynamic), i8);
    Exprs extents = {batches, tiling.heads, tiling.rows.getMostTiles(),
                     tiling.columns.getMostTiles()};
    Value verdicts = e.allocateResult(type, extents);
    e.parallel(extents, [&](ArrayRef<Expr> at) {
      // A kernel asks about a group before it asks about a tile in it.
      Expr first = at[3] - urem(at[3], TilePlan::kGroup);
      Interval group{first, min(first + TilePlan::kGroup, extents[3]) - 1};
      Expr live = plan->emitVerdict(at[0], at[1], at[2], group).some;
      Verdict verdict = plan->emitVerdict(at[0], at[1], at[2], {at[3], at[3]});
      Expr code = select(live & verdict.some, verdict.all.to(i8) + 1, 0);
      memref::StoreOp::create(e, code, verdicts, toValues(at));
    });
    return e.toTensor(verdicts, type);
  }

  LogicalResult rewrite(func::FuncOp function) {
    if (!function.getBody().hasOneBlock())
      return success();
    Operation *end = function.front().getTerminator();
    for (OpOperand &result : end->getOpOperands()) {
      auto op = result.get().getDefiningOp<AttentionOp>();
      if (!op)
        continue;
      // Canonicalisation drops a mask that is always true.
      if (Emitter e(op); op.getMask().empty())
        op.buildMask(e, [&](auto) -> Value { return e.i1(true); });
      if (failed(bufferizeTables(op)))
        return failure();
      result.set(emitVerdicts(op));
    }
    function.setType(FunctionType::get(
        &getContext(), function.getArgumentTypes(), end->getOperandTypes()));
    return success();
  }

  void runOnOperation() override {
    if (rows == 0 || columns == 0) {
      getOperation().emitError("rows and columns must be positive");
      return signalPassFailure();
    }
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(rewrite(function)))
        return signalPassFailure();
  }
};

} // namespace
