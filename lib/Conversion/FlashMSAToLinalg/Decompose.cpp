//===- Decompose.cpp - Attention and merge as plain linalg ----------------===//
//
// This is the oracle for the tiled kernels, so it shares no mathematics with
// them.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <limits>

namespace mlir::flashmsa {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "flashmsa/Conversion/FlashMSAToLinalg/Passes.h.inc"

namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// A tensor, with a letter for the loop that runs along each of its axes.
struct Indexed {
  Value tensor;
  StringRef axes;
};

/// Emits `linalg.generic` ops in index notation.
class TensorEmitter : public Emitter {
public:
  using Emitter::Emitter;

  /// Runs `loops`, outermost first, and sets each element of `output` to `body`
  /// of the elements of `inputs` and its own. Loops that `output` lacks reduce.
  Value generic(StringRef loops, ArrayRef<Indexed> inputs, Indexed output,
                function_ref<Expr(ArrayRef<Expr>)> body) {
    auto getMap = [&](StringRef axes) {
      auto dims = llvm::map_to_vector(axes, [&](char axis) {
        return static_cast<unsigned>(loops.find(axis));
      });
      return AffineMap::getMultiDimMapWithTargets(loops.size(), dims,
                                                  getContext());
    };
    SmallVector<Value> tensors;
    SmallVector<AffineMap> maps;
    for (const Indexed &input : inputs) {
      tensors.push_back(input.tensor);
      maps.push_back(getMap(input.axes));
    }
    maps.push_back(getMap(output.axes));
    auto iterators = llvm::map_to_vector(loops, [&](char loop) {
      return output.axes.contains(loop) ? utils::IteratorType::parallel
                                        : utils::IteratorType::reduction;
    });
    auto build = [&](OpBuilder &builder, Location, ValueRange elements) {
      InsertionGuard guard(*this);
      setInsertionPointToEnd(builder.getInsertionBlock());
      linalg::YieldOp::create(*this, Value(body(wrap(elements))));
    };
    return linalg::GenericOp::create(*this, output.tensor.getType(), tensors,
                                     output.tensor, maps, iterators, build)
        .getResult(0);
  }

  /// The position along loop `n` of the enclosing generic op.
  Expr position(unsigned n) { return make<linalg::IndexOp>(n); }

  Expr read(Value tensor, ArrayRef<Expr> indices) {
    return make<tensor::ExtractOp>(tensor, toValues(indices));
  }

  Value empty(ArrayRef<Expr> sizes, Type element) {
    return tensor::EmptyOp::create(*this, getAsOpFoldResult(toValues(sizes)),
                                   element);
  }

  /// A tensor of the type of `result`, whose dynamic sizes are among `sizes`.
  Value emptyLike(TypedValue<RankedTensorType> result, ArrayRef<Expr> sizes) {
    SmallVector<Value> dynamic;
    for (auto [known, size] : llvm::zip(result.getType().getShape(), sizes))
      if (ShapedType::isDynamic(known))
        dynamic.push_back(size);
    return tensor::EmptyOp::create(*this, result.getType(), dynamic);
  }

  Value filled(ArrayRef<Expr> sizes, double value) {
    return linalg::FillOp::create(*this, Value(constant(getF64Type(), value)),
                                  empty(sizes, getF64Type()))
        .getResult(0);
  }

  Exprs sizesOf(Value data) {
    return {dim(data, kBatch), dim(data, kHeads), dim(data, kLength),
            dim(data, kDim)};
  }

  /// A contiguous copy of `data` in f32, so that inner loops vectorise.
  Value pack(Value data) {
    return generic("bhnd", {{data, "bhnd"}},
                   {empty(sizesOf(data), getF32Type()), "bhnd"},
                   [&](ArrayRef<Expr> x) { return x[0].to(getF32Type()); });
  }
};

} // namespace

static Expr toF32(Expr x) { return x.to(x.getEmitter().getF32Type()); }
static Expr toF64(Expr x) { return x.to(x.getEmitter().getF64Type()); }

template <typename MathOp>
static Expr inF32(Expr x) {
  return toF64(x.getEmitter().make<MathOp>(toF32(x)));
}

/// The maximum, or NaN if either is NaN.
static Expr maximum(Expr a, Expr b) {
  return a.getEmitter().make<arith::MaximumFOp>(a, b);
}

/// The softmax's numerator for `logit`, where the greatest logit is `top`.
static Expr weigh(Expr logit, Expr top) {
  return select(eq(logit, kMasked), 0.0, inF32<math::ExpOp>(logit - top));
}

/// Adds a weighted value. With no weight, even a NaN adds nothing.
static Expr accumulate(Expr sum, Expr weight, Expr value) {
  return select(eq(weight, 0.0), sum, sum + weight * toF64(value));
}

static Expr normalize(Expr sum, Expr total, Type element) {
  return toF32(select(eq(total, 0.0), 0.0, sum / total)).to(element);
}

static Expr logSumExp(Expr top, Expr total) {
  return toF32(top + inF32<math::LogOp>(total));
}

static void decompose(AttentionOp op) {
  TensorEmitter e(op);
  Type f64 = e.getF64Type();
  Value q = e.pack(op.getQuery()), k = e.pack(op.getKey()),
        v = e.pack(op.getValue());
  Expr batch = e.dim(op.getQuery(), kBatch),
       heads = e.dim(op.getQuery(), kHeads),
       rows = e.dim(op.getQuery(), kLength), dim = e.dim(op.getQuery(), kDim),
       columns = e.dim(op.getKey(), kLength),
       valueDim = e.dim(op.getValue(), kDim);
  Expr group = max(heads / max(e.dim(op.getKey(), kHeads), 1), 1);
  Expr scale = op.getScale() ? toF64(e(op.getScale()))
                             : 1.0 / e.make<math::SqrtOp>(dim.to(f64));

  auto score = [&](Expr b, Expr h, Expr i, Expr j) {
    Expr kvHead = h / group;
    auto addProduct = [&](Expr d, ArrayRef<Expr> sum) -> Exprs {
      Expr product =
          toF64(e.read(q, {b, h, i, d})) * toF64(e.read(k, {b, kvHead, j, d}));
      return {e.make<arith::AddFOp>(sum[0], product,
                                    arith::FastMathFlags::reassoc)};
    };
    Expr s = scale * e.forLoop(0, dim, 1, e.constant(f64, 0), addProduct)[0];
    if (op.getScore().empty())
      return s;
    return toF64(
        e.inlineBlock(op.getScore().front(), {toF32(s), b, h, i, j})[0]);
  };
  Value scores = e.generic(
      "bhij", {}, {e.empty({batch, heads, rows, columns}, f64), "bhij"},
      [&](ArrayRef<Expr>) {
        Expr b = e.position(0), h = e.position(1), i = e.position(2),
             j = e.position(3);
        if (op.getMask().empty())
          return score(b, h, i, j);
        return e.ifElse(
            e.inlineBlock(op.getMask().front(), {b, h, i, j})[0],
            [&] { return Exprs{score(b, h, i, j)}; },
            [&] { return Exprs{e.constant(f64, kMasked)}; })[0];
      });

  Value tops = e.generic("bhij", {{scores, "bhij"}},
                         {e.filled({batch, heads, rows}, kMasked), "bhi"},
                         [](ArrayRef<Expr> x) { return maximum(x[0], x[1]); });
  Value weights = e.generic("bhij", {{tops, "bhi"}}, {scores, "bhij"},
                            [](ArrayRef<Expr> x) { return weigh(x[1], x[0]); });
  Value totals = e.generic("bhij", {{weights, "bhij"}},
                           {e.filled({batch, heads, rows}, 0), "bhi"},
                           [](ArrayRef<Expr> x) { return x[0] + x[1]; });
  Exprs sizes = {batch, heads, rows, valueDim};
  Value sums = e.generic("bhijd", {{weights, "bhij"}},
                         {e.filled(sizes, 0), "bhid"}, [&](ArrayRef<Expr> x) {
                           Expr b = e.position(0), h = e.position(1),
                                j = e.position(3), d = e.position(4);
                           return accumulate(x[1], x[0],
                                             e.read(v, {b, h / group, j, d}));
                         });

  Value output = e.generic(
      "bhid", {{sums, "bhid"}, {totals, "bhi"}},
      {e.emptyLike(op.getOutput(), sizes), "bhid"},
      [](ArrayRef<Expr> x) { return normalize(x[0], x[1], x[2].getType()); });
  Value lse = e.generic("bhi", {{tops, "bhi"}, {totals, "bhi"}},
                        {e.emptyLike(op.getLse(), sizes), "bhi"},
                        [](ArrayRef<Expr> x) { return logSumExp(x[0], x[1]); });
  op->replaceAllUsesWith(ValueRange{output, lse});
  op.erase();
}

namespace {

/// The softmax over the log-sum-exps that the parts of a merge have in one row.
struct Shares {
  Expr top, total;
  Exprs weights;

  explicit Shares(ArrayRef<Expr> lses) {
    Emitter &e = lses.front().getEmitter();
    top = e.constant(e.getF64Type(), kMasked);
    for (Expr lse : lses)
      top = maximum(top, toF64(lse));
    total = e.constant(e.getF64Type(), 0);
    for (Expr lse : lses)
      total = total + weights.emplace_back(weigh(toF64(lse), top));
  }
};

} // namespace

static void decompose(MergeOp op) {
  TensorEmitter e(op);
  size_t parts = op.getOutputs().size();
  Exprs sizes = e.sizesOf(op.getOutputs().front());

  SmallVector<Indexed> inputs;
  for (Value lse : op.getLses())
    inputs.push_back({lse, "bhi"});
  Value lse = e.generic("bhi", inputs, {e.emptyLike(op.getLse(), sizes), "bhi"},
                        [&](ArrayRef<Expr> x) {
                          Shares shares(x.take_front(parts));
                          return logSumExp(shares.top, shares.total);
                        });

  for (Value part : op.getOutputs())
    inputs.push_back({part, "bhid"});
  Value output = e.generic(
      "bhid", inputs, {e.emptyLike(op.getOutput(), sizes), "bhid"},
      [&](ArrayRef<Expr> x) {
        Shares shares(x.take_front(parts));
        Expr sum = e.constant(e.getF64Type(), 0);
        for (auto [weight, value] : llvm::zip(shares.weights, x.slice(parts)))
          sum = accumulate(sum, weight, value);
        return normalize(sum, shares.total, x.back().getType());
      });
  op->replaceAllUsesWith(ValueRange{output, lse});
  op.erase();
}

namespace {
struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([](MergeOp op) {
      checkSizes(op);
      decompose(op);
    });
    getOperation()->walk<WalkOrder::PreOrder>([&](AttentionOp op) {
      if (keepTileable && !op.getQuery().getType().getElementType().isF32())
        return WalkResult::skip();
      expandMasks(op);
      checkSizes(op);
      if (succeeded(guardRegions(op)))
        decompose(op);
      else
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::flashmsa
