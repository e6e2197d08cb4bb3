//===- Raise.cpp - The --flashmsa-raise pass ------------------------------===//

#include "Softmax.h"

#include "flashmsa/Conversion/LinalgToFlashMSA/Passes.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/TensorEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_RAISEPASS
#include "flashmsa/Conversion/LinalgToFlashMSA/Passes.h.inc"

static RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

namespace {

/// [batch..., m, k] times [batch..., k, n], or its transpose.
struct Product {
  static std::optional<Product> match(Operation *op);

  Value lhs, rhs, result;
  bool isTransposed;
};

} // namespace

static bool multipliesAndAdds(Block &body) {
  Value sum = body.getTerminator()->getOperand(0);
  auto add = sum.getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), body.getArgument(2)))
    return false;
  auto multiply =
      stripCasts(add->getOperand(add.getLhs() == body.getArgument(2)))
          .getDefiningOp<arith::MulFOp>();
  return multiply &&
         std::ranges::is_permutation(
             std::array{stripCasts(multiply.getLhs()),
                        stripCasts(multiply.getRhs())},
             std::array<Value, 2>{body.getArgument(0), body.getArgument(1)});
}

std::optional<Product> Product::match(Operation *any) {
  auto op = dyn_cast_if_present<linalg::LinalgOp>(any);
  if (!op || !op.hasPureTensorSemantics() || op.getNumDpsInputs() != 2 ||
      op.getNumDpsInits() != 1 || op.getNumReductionLoops() != 1 ||
      !multipliesAndAdds(*op.getBlock()))
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  SmallVector<AffineExpr> axes(maps[2].getResults());
  if (axes.size() < 2 || axes.size() > 4 ||
      axes.size() + 1 != op.getNumLoops() ||
      !maps[2].isProjectedPermutation() || maps[2].isFunctionOfDim(reduced[0]))
    return std::nullopt;

  Elements elements(op.getLoc(), std::ssize(axes));
  if (!matchPattern(elements.get(op.getDpsInits()[0], elements.getPosition()),
                    m_AnyZeroFloat()))
    return std::nullopt;

  AffineExpr n = axes.pop_back_val(), m = axes.pop_back_val();
  AffineExpr k = getAffineDimExpr(reduced[0], op.getContext());
  auto has = [&](size_t operand, AffineExpr rows, AffineExpr columns) {
    SmallVector<AffineExpr> wanted = axes;
    wanted.append({rows, columns});
    return maps[operand].getResults() == ArrayRef(wanted);
  };
  for (size_t lhs : {0, 1})
    if (has(lhs, m, k) && (has(1 - lhs, k, n) || has(1 - lhs, n, k)))
      return Product{op->getOperand(lhs), op->getOperand(1 - lhs),
                     op->getResult(0), has(1 - lhs, n, k)};
  return std::nullopt;
}

/// What `tensor` is before a `Reshape` between [b, h, m, n] and [b·h, m, n].
template <typename Reshape>
static Value stripBatchReshape(Value tensor) {
  auto reshape = tensor.getDefiningOp<Reshape>();
  SmallVector<ReassociationIndices> batches = {{0, 1}, {2}, {3}};
  return reshape && reshape.getReassociationIndices() == ArrayRef(batches)
             ? reshape.getSrc()
             : tensor;
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

namespace {

class Raising {
public:
  explicit Raising(const Product &second)
      : second(second),
        weights(stripBatchReshape<tensor::CollapseShapeOp>(second.lhs)),
        elements(second.result.getLoc(), getTensorType(weights).getRank()) {}

  bool match();
  void rewrite();

private:
  bool findFirstProduct();
  bool suitsTheOp() const;
  bool hasOtherUses();
  void takeMasks();
  void takeScale();

  Value emitOperand(TensorEmitter &e, Value matrices, bool transposes);
  Value emitSlice(OpBuilder &builder, Value value, IRMapping &mapping);

  Product first{}, second;
  Value weights;
  Elements elements;
  /// Values of `elements`: one of the first product, and what is made of it.
  Value product, score, factor;
  bool dividesByFactor = false;
  /// Each flag, and the value that it has for a live pair.
  SmallVector<std::pair<Value, bool>> conditions;
};

} // namespace

bool Raising::findFirstProduct() {
  ValueRange position = elements.getPosition();
  for (Operation *op : elements.getSlice(score)) {
    auto read = dyn_cast<tensor::ExtractOp>(op);
    if (!read)
      continue;
    // An axis of size 1 may have been looked through.
    SmallVector<Value> tensors = {read.getTensor()};
    for (Operation *user : read.getTensor().getUsers())
      if (isa<tensor::ExpandShapeOp>(user))
        tensors.push_back(user->getResult(0));
    for (Value tensor : tensors) {
      std::optional<Product> found = Product::match(
          stripBatchReshape<tensor::ExpandShapeOp>(tensor).getDefiningOp());
      if (found &&
          getTensorType(tensor).getShape() ==
              getTensorType(weights).getShape() &&
          elements.get(tensor, position) == read) {
        first = *found;
        product = read;
        return true;
      }
    }
  }
  return false;
}

bool Raising::suitsTheOp() const {
  Type element = getTensorType(first.lhs).getElementType();
  Type result = getTensorType(second.result).getElementType();
  auto isHeadDim = [](Value x) {
    int64_t size = getTensorType(x).getShape().back();
    return size >= 1 && size <= kMaxHeadDim;
  };
  return (element.isF16() || element.isBF16() || element.isF32()) &&
         (result == element || result.isF32()) &&
         getTensorType(first.rhs).getElementType() == element &&
         getTensorType(second.rhs).getElementType() == element &&
         getTensorType(weights).getElementTypeBitWidth() >= 16 &&
         product.getType().getIntOrFloatBitWidth() >= 16 &&
         isHeadDim(first.lhs) && isHeadDim(second.result);
}

/// Whether the matrix of scores would still have to be computed.
bool Raising::hasOtherUses() {
  Operation *end = second.result.getDefiningOp();
  SetVector<Operation *> users(llvm::from_range, first.result.getUsers());
  for (size_t n = 0; n < users.size(); ++n) {
    Operation *op = users[n];
    // The ops of `elements` have no parent.
    if (op == end || isa<tensor::DimOp>(op) || !op->getParentOp())
      continue;
    if (op->getBlock() != end->getBlock() || !wouldOpBeTriviallyDead(op))
      return true;
    users.insert_range(op->getUsers());
  }
  users.insert(first.result.getDefiningOp());
  return llvm::any_of(elements.getSlice(score, product), [&](Operation *op) {
    auto read = dyn_cast<tensor::ExtractOp>(op);
    return read && users.contains(read.getTensor().getDefiningOp());
  });
}

bool Raising::match() {
  score = findScore(elements, weights);
  return score && findFirstProduct() && suitsTheOp() && !hasOtherUses();
}

/// Moves the last choices of −∞ from the score to the conditions.
void Raising::takeMasks() {
  // Gives what `value` is for a live pair, if it is −∞ for the others.
  auto split = [&](Value value, function_ref<bool(Value)> accepts) -> Value {
    auto choice = stripCasts(value).getDefiningOp<arith::SelectOp>();
    if (!choice || elements.dependsOn(choice.getCondition(), product))
      return {};
    bool liveIf = isMinusInfinity(choice.getFalseValue());
    Value live = liveIf ? choice.getTrueValue() : choice.getFalseValue();
    if (!(liveIf || isMinusInfinity(choice.getTrueValue())) || !accepts(live))
      return {};
    conditions.emplace_back(choice.getCondition(), liveIf);
    return live;
  };
  auto isZero = [](Value x) {
    return matchPattern(stripCasts(x), m_AnyZeroFloat());
  };
  auto take = [&]() -> Value {
    auto sum = stripCasts(score).getDefiningOp<arith::AddFOp>();
    if (!sum)
      return split(score, [](Value) { return true; });
    for (unsigned n : {0, 1})
      if (split(sum->getOperand(n), isZero))
        return sum->getOperand(1 - n);
    return {};
  };
  while (Value rest = take())
    score = rest;
}

void Raising::takeScale() {
  Operation *op = stripCasts(score).getDefiningOp();
  if (!isa_and_present<arith::MulFOp, arith::DivFOp>(op))
    return;
  for (unsigned n : llvm::seq(isa<arith::MulFOp>(op) ? 2 : 1)) {
    Value other = op->getOperand(1 - n);
    if (stripCasts(op->getOperand(n)) != product ||
        elements.dependsOn(other, product) ||
        elements.dependsOn(other, elements.getPosition()))
      continue;
    factor = other;
    dividesByFactor = isa<arith::DivFOp>(op);
    score = product;
    return;
  }
}

/// Gives `matrices` the batch axes of the op, and swaps its last two axes if
/// `transposes`.
Value Raising::emitOperand(TensorEmitter &e, Value matrices, bool transposes) {
  int64_t rank = getTensorType(matrices).getRank();
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(e, e.getLoc(), matrices);
  if (rank == 3 && getTensorType(weights).getRank() == 4) {
    sizes.erase(sizes.begin());
    for (int64_t axis : {kHeads, kBatch})
      sizes.insert(sizes.begin(),
                   tensor::getMixedSize(e, e.getLoc(), weights, axis));
  }
  sizes.insert(sizes.begin(), 4 - sizes.size(), e.getIndexAttr(1));
  Type element = getTensorType(matrices).getElementType();
  SmallVector<int64_t> shape = decomposeMixedValues(sizes).first;
  if (rank < 4)
    matrices = e.make<tensor::ExpandShapeOp>(
        RankedTensorType::get(shape, element), matrices,
        rank == 3 ? SmallVector<ReassociationIndices>{{0, 1}, {2}, {3}}
                  : SmallVector<ReassociationIndices>{{0, 1, 2}, {3}},
        sizes);
  if (!transposes)
    return matrices;
  std::swap(sizes[kLength], sizes[kDim]);
  return linalg::TransposeOp::create(e, matrices,
                                     tensor::EmptyOp::create(e, sizes, element),
                                     ArrayRef<int64_t>{0, 1, 3, 2})
      ->getResult(0);
}

Value Raising::emitSlice(OpBuilder &builder, Value value, IRMapping &mapping) {
  for (Operation *op : elements.getSlice(value, product))
    if (!mapping.contains(op->getResult(0)))
      builder.clone(*op, mapping);
  return mapping.lookupOrDefault(value);
}

void Raising::rewrite() {
  takeMasks();
  takeScale();
  TensorEmitter e(second.result.getDefiningOp());
  Value q = emitOperand(e, first.lhs, false);
  Value k = emitOperand(e, first.rhs, !first.isTransposed);
  Value v = emitOperand(e, second.rhs, second.isTransposed);
  IRMapping outside;
  Expr scale = factor ? toF32(e(emitSlice(e, factor, outside))) : e.f32(1);
  if (dividesByFactor)
    scale = 1 / scale;

  RankedTensorType wanted = getTensorType(second.result);
  auto op = AttentionOp::create(e, q, k, v, scale);
  op.getOutput().setType(
      op.getOutput().getType().clone(wanted.getElementType()));
  auto mapPosition = [&](ValueRange arguments) {
    IRMapping mapping;
    ValueRange position = elements.getPosition();
    mapping.map(position, arguments.take_back(position.size()));
    return mapping;
  };
  if (!conditions.empty())
    op.buildMask(e, [&](ValueRange pair) {
      IRMapping mapping = mapPosition(pair);
      Expr keeps = e.i1(true);
      for (auto [flag, liveIf] : conditions) {
        Expr holds = e(emitSlice(e, flag, mapping));
        keeps = (liveIf ? holds : ~holds) & keeps;
      }
      return keeps;
    });
  if (stripCasts(score) != product)
    op.buildScore(e, [&](ValueRange arguments) {
      IRMapping mapping = mapPosition(arguments);
      mapping.map(product, e(arguments[0]).to(product.getType()));
      return toF32(e(emitSlice(e, score, mapping)));
    });

  Value output = op.getOutput();
  if (wanted.getRank() < 4)
    output = tensor::CollapseShapeOp::create(
        e, output,
        wanted.getRank() == 3
            ? SmallVector<ReassociationIndices>{{0, 1}, {2}, {3}}
            : SmallVector<ReassociationIndices>{{0, 1, 2}, {3}});
  second.result.replaceAllUsesWith(e.make<tensor::CastOp>(wanted, output));
}

namespace {

struct RaisePass : impl::RaisePassBase<RaisePass> {
  void runOnOperation() override {
    bool hasRaised = false;
    getOperation()->walk([&](linalg::LinalgOp op) {
      std::optional<Product> second = Product::match(op);
      if (!second)
        return;
      if (Raising raising(*second); raising.match()) {
        raising.rewrite();
        hasRaised = true;
      }
    });
    if (!hasRaised)
      return markAllAnalysesPreserved();

    // Only their sizes keep the scores alive. Reshapes and transposes of the
    // operands now come in pairs.
    MLIRContext *context = &getContext();
    RewritePatternSet patterns(context);
    memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
    linalg::TransposeOp::getCanonicalizationPatterns(patterns, context);
    tensor::ExpandShapeOp::getCanonicalizationPatterns(patterns, context);
    GreedyRewriteConfig config;
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal);
    if (failed(
            applyPatternsGreedily(getOperation(), std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace

} // namespace mlir::flashmsa
