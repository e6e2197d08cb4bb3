//===- Forward.cpp - The forward pass as a tile program -------------------===//

#include "Forward.h"

#include "Buffers.h"
#include "Inversion.h"
#include "Output.h"
#include "Parts.h"
#include "Scores.h"
#include "flashmsa/Conversion/FlashMSAToTile/OnlineSoftmax.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;
using State = OnlineSoftmax::State;
using Mean = OnlineSoftmax::Mean;

namespace {

struct Forward {
  void emitKernel(Held held, Lengths lengths = {}, Loops::Options options = {});
  void emitRound(Loops &loops, Type element, HeadDims dims);
  void emitLong(Lengths lengths = {});
  void join(Inversion &inversion, const Inversion::Run &run, Value restLse,
            Value partLses, Expr hasRuns);
  Mean attend(Loops &loops, Type element, HeadDims dims);
  OnlineSoftmax::Range getRange(Type element) const;

  const Problem &p;
  ChooseShape chooseShape;
  unsigned slack;
  bool isPrecise;
  Output output;
  Placement::Result lse;
};

} // namespace

/// Divides each row by a power of two that brings it into the range of f16, and
/// multiplies `scale` by it. A bf16 row loses nothing within 2²⁸ of its
/// greatest.
static Expr fitToF16(tile::TileEmitter &e, Expr tile, Expr &scale) {
  constexpr int64_t kExponent = 0x7f800000, kOne = 0x3f800000;
  Expr wide = tile.to(e.getF32Type());
  Expr greatest =
      max(e.reduce(tile::Reduction::Max, abs(wide)), 0x1p-30) * 0x1p-14;
  tile::Shape column = tile::getShape(greatest.getType());
  Expr bits = e.make<arith::BitcastOp>(e.getTileType(column, e.getI32Type()),
                                       greatest) &
              kExponent;
  auto toFloat = [&](Expr x) {
    return e.make<arith::BitcastOp>(greatest.getType(), x);
  };
  scale = scale * toFloat(bits);
  return (wide * toFloat(2 * kOne - bits)).to(e.getF16Type());
}

OnlineSoftmax::Range Forward::getRange(Type element) const {
  // FP8 ends just above 2^8.8, or 2^7.9 in f8E4M3FNUZ, and small weights need
  // all that lies below.
  if (isa<Float8E4M3FNType, Float8E4M3FNUZType>(element))
    return {std::min<double>(slack, 0.8),
            isa<Float8E4M3FNType>(element) ? 8 : 7};
  if (element.isF32())
    return {.slack = static_cast<double>(slack), .mostOffset = 16};
  // A weight region's factor needs the range that slack would take from f16.
  OnlineSoftmax::Range range{p.weight && element.isF16() ? 0.0 : slack};
  // The peak's weight is 1, which 16 bits hold. Rounding any other that
  // dominates its row would put an error in the output that no remainder has.
  if (isPrecise)
    return {.slack = std::min(range.slack, 2.0), .mostOffset = 64};
  return range;
}

/// Gives the mean of the values for one held tile, from dots of `element`.
Mean Forward::attend(Loops &loops, Type element, HeadDims dims) {
  tile::TileEmitter &e = p.e;
  Expr batch = loops.corner.batch, kvHead = loops.getKvHead();
  auto forHeads = [&](Clause clause) {
    auto read = [&](Expr head) { return p.read(clause, batch, head); };
    return p.perHead.contains(clause) ? loops.forHeads(read) : Expr();
  };
  auto times = [](Expr x, Expr factor) { return factor ? x * factor : x; };

  Expr scale = times(p.scale, p.read(kKeyScale, batch, kvHead));
  scale = times(scale, forHeads(kQueryScale));
  Type given = getElementTypeOrSelf(p.query);
  Expr q = given != element && !given.isBF16()
               ? loops.gather(p.query, dims.key).to(element)
               : loops.load(p.query, dims.key);
  if (given.isBF16() && element.isF16())
    q = fitToF16(e, q, scale);
  Scores scores(p, scale);
  OnlineSoftmax softmax(e, scores.getUnit(), getRange(element));

  Address keys = p.keys.forLoad(batch, kvHead, e.index(0));
  auto step = [&](const Pairs &pairs, ArrayRef<Expr> state) {
    Address at = pairs.locate(keys, kvHead);
    Expr k = e.load(p.key, at, {loops.shape.columns, dims.key}, element);
    Expr s = scores.apply(e.dot(q, tile::transposed(k)), pairs);
    auto prepare = [&](Expr w) { return scores.reweigh(w, pairs).to(element); };
    auto v = [&] {
      return e.load(p.value, at, {loops.shape.columns, dims.value}, element);
    };
    return softmax.update(State::from(state), s, prepare, v).toList();
  };
  Expr sink = forHeads(kSinks);
  if (sink && loops.ledger)
    sink = select(eq(loops.part, 0), sink, -INFINITY);
  State first = softmax.start({loops.shape.rows, dims.value}, sink);
  Mean mean = softmax.finish(State::from(loops.stream(first.toList(), step)));
  mean.weighted = times(mean.weighted, p.read(kValueScale, batch, kvHead));
  return mean;
}

void Forward::emitKernel(Held held, Lengths lengths, Loops::Options options) {
  // Keys and values of FP8 are widened, unless the queries are of FP8 too and
  // there is time to be won.
  bool hasDots = isa<Float8E4M3FNType>(p.element) ||
                 (isa<Float8E4M3FNUZType>(p.element) && p.hasFnuzDots);
  bool isNarrow = getElementTypeOrSelf(p.query) == p.element && hasDots &&
                  held == Held::Queries && !p.weight;
  Type element =
      p.elementBytes == 1 && !isNarrow ? p.e.getF16Type() : p.element;
  int64_t operandBytes = getByteWidth(element);
  HeadDims dims = p.dims.padded(32 / operandBytes);
  tile::Shape shape = chooseShape({.held = {dims.key},
                                   .streamed = {dims.key, dims.value},
                                   .storedBytes = p.elementBytes,
                                   .operandBytes = operandBytes,
                                   .operand = element,
                                   .accumulated = dims.value,
                                   .runsScalarCode = p.runsScalarCode,
                                   .isShort = held == Held::Groups})
                          .shape;
  // A bias by position favours recent keys. With those first, the greatest
  // score comes early, and the output is seldom rescaled.
  options.descends =
      !p.score.empty() && !p.score.getArguments().back().use_empty();
  Loops::forEachRound({p, held, lengths}, shape, std::move(options),
                      [&](Loops &loops) { emitRound(loops, element, dims); });
}

void Forward::emitRound(Loops &loops, Type element, HeadDims dims) {
  Parts parts(loops, {dims.value, 1, 1});
  auto finish = [&](Mean mean, Parts::Store store) {
    output.split(mean.getValue(), [&](Expr x, Value to) { store(x, {to}); });
    if (lse.buffer)
      store(mean.getLse(), lse);
  };

  int64_t bytes = (p.dims.key + p.dims.value) * p.elementBytes;
  loops.forEachHeldTile(bytes, [&](Corner) {
    Mean mean = attend(loops, element, dims);
    parts.keepOr(mean.toList(), [&] {
      finish(mean, [&](Expr tile, Placement::Result result) {
        loops.store(tile, result);
      });
    });
  });
  parts.join(
      Mean::ofNothing(p.e).toList(),
      [](ArrayRef<Expr> a, ArrayRef<Expr> b) {
        return OnlineSoftmax::join(Mean::from(a), Mean::from(b)).toList();
      },
      [&](ArrayRef<Expr> all, Parts::Store store) {
        finish(Mean::from(all), store);
      });
}

/// Joins a query's parts to what the usual kernel has left in the output.
void Forward::join(Inversion &inversion, const Inversion::Run &run,
                   Value restLse, Value partLses, Expr hasRuns) {
  constexpr int64_t kFeatures = Inversion::kFeatures;
  tile::TileEmitter &e = p.e;
  Exprs query = {run.batch, run.head, run.query};

  // The state is the top, the total, and each feature's weighted sum.
  Expr restTop = loadElement(restLse, query);
  Expr hasRest = ne(restTop, -INFINITY);
  Exprs state = {restTop, hasRest.to(e.getF32Type())};
  state.append(e.ifElse(
      hasRest,
      [&] {
        return llvm::map_to_vector<4>(llvm::seq(kFeatures), [&](int64_t n) {
          return output.load(run.locate(n, p.dims.value));
        });
      },
      [&] { return Exprs(kFeatures, e.f32(0)); }));

  auto step = [&](ArrayRef<Inversion::Part> parts, ArrayRef<Expr> before) {
    Exprs next(before);
    for (const Inversion::Part &part : parts) {
      Expr top =
          select(part.exists, loadElement(partLses, part.row), -INFINITY);
      Mean mean;
      for (auto [n, value] : llvm::enumerate(part.features)) {
        mean = OnlineSoftmax::join({next[2 + n], next[0], next[1]},
                                   {value, top, e.f32(1)});
        next[2 + n] = mean.weighted;
      }
      next[0] = mean.top;
      next[1] = mean.total;
    }
    return next;
  };
  state = inversion.fold(run, state, step);

  Exprs values;
  for (Expr weighted : llvm::drop_begin(state, 2))
    values.push_back(Mean{weighted, state[0], state[1]}.getValue());
  output.storeRun(values, run.locate(0, p.dims.value), hasRuns,
                  e.index(p.dims.value));
  if (lse.buffer)
    e.when(eq(run.feature, 0), [&] {
      storeElement(Mean{{}, state[0], state[1]}.getLse(), lse.buffer, query);
    });
}

/// An inversion takes up where the usual kernel has left off.
void Forward::emitLong(Lengths lengths) {
  tile::TileEmitter &e = p.e;
  HeadDims dims = p.dims.padded();
  std::optional<tile::Shape> shape =
      Inversion::chooseShape(p, chooseShape,
                             {.held = {dims.key, dims.value},
                              .streamed = {dims.key},
                              .accumulated = dims.value,
                              .runsScalarCode = true});
  if (!shape)
    return emitKernel(Held::Queries, lengths);
  Inversion inversion(p, *shape, dims.value,
                      output.isWide() ? e.getF32Type() : p.element,
                      lengths.least);
  Forward rest = *this;
  rest.lse = {e.allocate({p.queries.count, p.heads, p.queries.capacity}, {},
                         e.getF32Type()),
              -INFINITY};
  rest.emitKernel(Held::Queries, lengths, {.keeps = [&](const Pair &pair) {
                    return inversion.leaves(pair);
                  }});

  Value partLses = inversion.allocateForParts();
  Scores scores(p, p.scale);
  auto step = [&](Expr k, Expr v, const Pairs &pairs, Inversion::Leave leave) {
    OnlineSoftmax softmax(e, scores.getUnit(), getRange(p.element));
    Expr q = e.load(p.query, pairs.locate({}, pairs.head),
                    {shape->columns, dims.key});
    Expr s = scores.apply(e.dot(q, tile::transposed(k)), pairs);
    Mean mean = softmax.finish(softmax.update(
        softmax.start({shape->columns, dims.value}, /*sink=*/{}), s,
        [&](Expr w) { return scores.reweigh(w, pairs).to(p.element); },
        [&] { return v; }));
    Address at = leave(mean.getValue());
    e.store(mean.getLse(), partLses, at);
  };
  Expr hasRuns = output.hasAlignedRuns(e, Inversion::kFeatures);
  inversion.forEachRound([&](Inversion::Heads heads) {
    inversion.emitKernel(heads, dims.key * p.elementBytes, step);
    inversion.forEachRun(heads, p.dims.value, [&](const Inversion::Run &run) {
      join(inversion, run, rest.lse.buffer, partLses, hasRuns);
    });
  });
}

SmallVector<Value> flashmsa::emitForward(AttentionOp op, const Problem &p,
                                         ChooseShape chooseShape,
                                         unsigned slack) {
  tile::TileEmitter &e = p.e;
  Exprs sizes = getSizes(e, p.query);
  sizes.back() = e.index(p.dims.value);
  Forward forward{p,
                  chooseShape,
                  slack,
                  op->hasAttr(kPreciseAttrName),
                  Output::allocate(e, op.getOutput(), sizes),
                  {}};
  SmallVector<Placement::Result> results;
  for (Value buffer : forward.output.buffers)
    results.push_back({buffer});
  if (!op.getLse().use_empty()) {
    sizes.pop_back();
    forward.lse = {e.allocateResult(op.getLse().getType(), sizes), -INFINITY};
    results.push_back(forward.lse);
  }

  // Packed queries choose sequence by sequence, which costs a point of the
  // short kernel's grid for each tile that they could fill.
  int64_t most = p.queries.isPacked() ? 16 : 64;
  auto named = op->getAttrOfType<StringAttr>(kQueriesAttrName);
  std::optional<int64_t> known = getConstantIntValue(p.queries.capacity);
  if (named ? named == "short" : known && *known <= most) {
    forward.emitKernel(Held::Groups);
  } else if (named ||
             (p.queries.isPacked() ? p.keys.isPacked() : known.has_value())) {
    forward.emitLong();
  } else {
    forward.emitLong({most + 1, kMaxExtent});
    forward.emitKernel(Held::Groups, {0, most});
  }
  p.queries.clearUnowned(results);
  return llvm::map_to_vector(results, [](auto x) { return x.buffer; });
}
