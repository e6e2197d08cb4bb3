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
  auto join = [&](ArrayRef<Expr> at) {
    Mean mean = Mean::ofNothing(e);
    for (auto [output, lse] : llvm::zip(outputs, lses)) {
      Expr top = loadElement(lse, at.take_front(kDim));
      Expr value = at.size() > kDim ? loadElement(output, at) : e.f32(0);
      Mean part{select(eq(top, -INFINITY), 0, value), top, e.f32(1)};
      mean =
          &output == outputs.begin() ? part : OnlineSoftmax::join(mean, part);
    }
    return mean;
  };

  Output output = Output::allocate(e, op.getOutput(), sizes);
  Value lse;
  // A point takes several features, which share their weights and whose loads
  // overlap. Past the end it repeats the last.
  constexpr int64_t kAtOnce = 4;
  Exprs points = rows;
  points.push_back(ceilDiv(sizes.back(), kAtOnce));
  e.parallel(points, [&](ArrayRef<Expr> point) {
    SmallVector<std::pair<Expr, Exprs>> values;
    for (int64_t n : llvm::seq(kAtOnce)) {
      Exprs at(point);
      at.back() = min(at.back() + n * points.back(), sizes.back() - 1);
      values.emplace_back(join(at).getValue(), at);
    }
    for (const auto &[value, at] : values)
      output.store(value, at);
  });
  if (!op.getLse().use_empty()) {
    lse = e.allocateResult(op.getLse().getType(), rows);
    e.parallel(rows, [&](ArrayRef<Expr> at) {
      storeElement(join(at).getLse(), lse, at);
    });
  }
  output.buffers.push_back(lse);
  return output.buffers;
}
