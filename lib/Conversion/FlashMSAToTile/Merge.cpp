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
  // Gives a mean for each of the values that `load` takes from a part.
  auto join = [&](ArrayRef<Expr> at, function_ref<Exprs(Value)> load) {
    SmallVector<Mean> means;
    for (auto [part, lse] : llvm::zip(outputs, lses)) {
      Expr top = loadElement(lse, at.take_front(kDim));
      for (auto [n, value] : llvm::enumerate(load(part))) {
        Mean own{select(eq(top, -INFINITY), 0, value), top, e.f32(1)};
        if (n == means.size())
          means.push_back(own);
        else
          means[n] = OnlineSoftmax::join(means[n], own);
      }
    }
    return means;
  };

  Output output = Output::allocate(e, op.getOutput(), sizes);
  auto joinRuns = [&](int64_t count, Expr isNeeded) {
    Exprs points = rows;
    points.push_back(select(isNeeded, udiv(sizes.back(), count), 0));
    e.parallel(points, [&](ArrayRef<Expr> point) {
      Exprs at(point), values;
      at.back() = at.back() * count;
      auto load = [&](Value part) {
        return loadRun(part, at, count, /*atOnce=*/true);
      };
      for (Mean mean : join(at, load))
        values.push_back(mean.getValue());
      output.storeRun(values, at, /*atOnce=*/e.i1(true), sizes.back());
    });
  };
  // With few features in each load, addresses take longer than memory.
  constexpr int64_t kFeatures = 8;
  Expr hasRuns = output.hasAlignedRuns(e, kFeatures);
  for (Value part : outputs)
    hasRuns = hasRuns & hasAlignedRuns(e, part, kFeatures);
  joinRuns(kFeatures, hasRuns);
  joinRuns(1, ~hasRuns);

  Value lse;
  if (!op.getLse().use_empty()) {
    lse = e.allocateResult(op.getLse().getType(), rows);
    e.parallel(rows, [&](ArrayRef<Expr> at) {
      auto any = [&](Value) { return Exprs{e.f32(0)}; };
      storeElement(join(at, any).front().getLse(), lse, at);
    });
  }
  output.buffers.push_back(lse);
  return output.buffers;
}
