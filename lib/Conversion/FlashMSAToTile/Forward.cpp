//===- Forward.cpp - The forward pass as a tile program -------------------===//

#include "Forward.h"

#include "Buffers.h"
#include "OnlineSoftmax.h"
#include "Parts.h"
#include "Scores.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;
using State = OnlineSoftmax::State;
using Mean = OnlineSoftmax::Mean;

namespace {

struct Forward {
  void emitKernel(Held held, Loops::Lengths lengths = Loops::kAnyLength);
  Mean attend(Loops &loops);

  const Problem &p;
  ChooseShape chooseShape;
  unsigned slack;
  Placement::Result output, lse;
};

} // namespace

/// Gives the mean of the values for one held tile.
Mean Forward::attend(Loops &loops) {
  tile::TileEmitter &e = p.e;
  HeadDims dims = p.dims.padded();
  Expr batch = loops.corner.batch, kvHead = loops.getKvHead();
  auto forHeads = [&](Clause clause) {
    auto read = [&](Expr head) { return p.read(clause, batch, head); };
    return p.perHead.contains(clause) ? loops.forHeads(read) : Expr();
  };
  auto times = [](Expr x, Expr factor) { return factor ? x * factor : x; };

  Expr scale = times(p.scale, p.read(kKeyScale, batch, kvHead));
  Scores scores(p, times(scale, forHeads(kQueryScale)));
  OnlineSoftmax softmax(e, scores.getUnit(), slack);
  Expr q = loops.load(p.query, dims.key);

  auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) {
    Address at = p.keys.forLoad(batch, kvHead, pairs.firstColumn);
    Expr k = e.load(p.key, at, {loops.shape.columns, dims.key});
    Expr s = scores.apply(e.dot(q, tile::transposed(k)), pairs);
    auto prepare = [&](Expr w) {
      return scores.reweigh(w, pairs).to(p.element);
    };
    auto v = [&] {
      return e.load(p.value, at, {loops.shape.columns, dims.value});
    };
    return softmax.update(State::from(state), s, prepare, v).toList();
  };
  Expr sink = forHeads(kSinks);
  if (sink)
    sink = select(eq(loops.part, 0), sink, -INFINITY);
  State first = softmax.start({loops.shape.rows, dims.value}, sink);
  Mean mean = softmax.finish(State::from(loops.stream(first.toList(), step)));
  mean.output = times(mean.output, p.read(kValueScale, batch, kvHead));
  return mean;
}

void Forward::emitKernel(Held held, Loops::Lengths lengths) {
  HeadDims dims = p.dims.padded();
  tile::Shape shape = chooseShape({.held = {dims.key},
                                   .streamed = {dims.key, dims.value},
                                   .accumulated = dims.value,
                                   .runsScalarCode = p.runsScalarCode,
                                   .isShort = held == Held::Groups})
                          .shape;
  Loops loops(p, held, shape, /*splits=*/true, lengths);
  Parts parts(loops, {dims.value, 1, 1});
  auto finish = [&](Mean mean, Parts::Store store) {
    store(mean.output, output);
    if (lse.buffer)
      store(mean.getLse(), lse);
  };

  int64_t bytes = (p.dims.key + p.dims.value) * p.elementBytes;
  loops.forEachHeldTile(bytes, [&](Corner) {
    Mean mean = attend(loops);
    parts.keepOr(mean.toList(), [&] {
      finish(mean, [&](Expr tile, Placement::Result result) {
        loops.store(tile, result);
      });
    });
  });
  parts.join(
      Mean::ofNothing(p.e).toList(),
      [](ArrayRef<Expr> before, ArrayRef<Expr> part, Expr isThere) {
        Mean next = Mean::from(part);
        next.total = select(isThere, next.total, 0);
        return OnlineSoftmax::join(Mean::from(before), next).toList();
      },
      [&](ArrayRef<Expr> all, Parts::Store store) {
        finish(Mean::from(all), store);
      });
}

SmallVector<Value> flashmsa::emitForward(AttentionOp op, const Problem &p,
                                         ChooseShape chooseShape,
                                         unsigned slack) {
  tile::TileEmitter &e = p.e;
  Exprs sizes = getSizes(e, p.query);
  sizes.back() = e.index(p.dims.value);
  // A weight region's factor needs the range that slack would take from f16.
  Forward forward{p,
                  chooseShape,
                  p.weight && p.element.isF16() ? 0 : slack,
                  {allocateResult(e, op.getOutput().getType(), sizes)},
                  {}};
  SmallVector<Placement::Result> results = {forward.output};
  if (!op.getLse().use_empty()) {
    sizes.pop_back();
    forward.lse = {allocateResult(e, op.getLse().getType(), sizes), -INFINITY};
    results.push_back(forward.lse);
  }

  // Packed queries choose sequence by sequence, which costs a point of the
  // short kernel's grid for each tile that they could fill.
  int64_t most = p.queries.isPacked() ? 16 : 64;
  auto named = op->getAttrOfType<StringAttr>("flashmsa.queries");
  std::optional<int64_t> known = getConstantIntValue(p.queries.capacity);
  if (named ? named == "short" : known && *known <= most) {
    forward.emitKernel(Held::Groups);
  } else if (named ||
             (p.queries.isPacked() ? p.keys.isPacked() : known.has_value())) {
    forward.emitKernel(Held::Queries);
  } else {
    forward.emitKernel(Held::Queries, {most + 1, kMaxExtent});
    forward.emitKernel(Held::Groups, {0, most});
  }
  p.queries.clearUnowned(results);
  return {forward.output.buffer, forward.lse.buffer};
}
