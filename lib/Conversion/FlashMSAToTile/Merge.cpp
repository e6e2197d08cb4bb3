//===- Merge.cpp - A loop that joins results ------------------------------===//

#include "Merge.h"

#include "Buffers.h"
#include "Output.h"
#include "flashmsa/Conversion/FlashMSAToTile/OnlineSoftmax.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;
using Mean = OnlineSoftmax::Mean;

SmallVector<Value> flashmsa::emitMerge(Emitter &e, MergeOp op) {
  auto toBuffers = [&](ValueRange tensors) {
    return llvm::map_to_vector(tensors,
                               [&](Value x) { return toBuffer(e, x); });
  };
  SmallVector<Value> outputs = toBuffers(op.getOutputs()),
                     lses = toBuffers(op.getLses());
  Exprs sizes = getSizes(e, outputs.front());
  Exprs rows(ArrayRef(sizes).drop_back());
  // `getValue` gives the value of a part, by its number.
  auto join = [&](ArrayRef<Expr> at, function_ref<Expr(size_t)> getValue) {
    Mean mean = Mean::ofNothing(e);
    for (auto [n, lse] : llvm::enumerate(lses)) {
      Expr top = loadElement(lse, at.take_front(kDim));
      Mean part{select(eq(top, -INFINITY), 0, getValue(n)), top, e.f32(1)};
      mean = n == 0 ? part : OnlineSoftmax::join(mean, part);
    }
    return mean;
  };

  Output output = Output::allocate(e, op.getOutput(), sizes);
  auto joinRuns = [&](int64_t count, Expr isNeeded) {
    Exprs points = rows;
    points.push_back(select(isNeeded, udiv(sizes.back(), count), 0));
    e.parallel(points, [&](ArrayRef<Expr> point) {
      Exprs at(point), values;
      at.back() = at.back() * count;
      auto runs = llvm::map_to_vector(outputs, [&](Value part) {
        return loadRun(part, at, count, /*atOnce=*/true);
      });
      for (int64_t k : llvm::seq(count))
        values.push_back(
            join(at, [&](size_t n) { return runs[n][k]; }).getValue());
      output.storeRun(values, at, e.i1(count > 1), sizes.back());
    });
  };
  // With few features in each load, addresses take longer than memory.
  constexpr int64_t kFeatures = 8;
  Expr hasRuns = eq(urem(sizes.back(), kFeatures), 0) &
                 output.hasAlignedRuns(e, kFeatures);
  for (Value part : outputs)
    hasRuns = hasRuns & hasAlignedRuns(e, part, kFeatures);
  joinRuns(kFeatures, hasRuns);
  joinRuns(1, ~hasRuns);

  Value lse;
  if (!op.getLse().use_empty()) {
    lse = e.allocateResult(op.getLse().getType(), rows);
    e.parallel(rows, [&](ArrayRef<Expr> at) {
      storeElement(join(at, [&](size_t) { return e.f32(0); }).getLse(), lse,
                   at);
    });
  }
  output.buffers.push_back(lse);
  return output.buffers;
}
