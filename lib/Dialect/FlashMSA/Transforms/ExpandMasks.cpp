//===- ExpandMasks.cpp - Named masks as plain arithmetic ------------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_EXPANDMASKSPASS
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h.inc"

namespace {

/// No two positions are this far apart, so larger parameters mean the same.
constexpr int64_t kMaxParameter = int64_t{1} << 32;

/// The definition of each named mask, for the pair of positions `p` and `j`.
struct Definitions {
  Emitter &e;
  Expr b, h, p, j, kvLength;

  Expr operator()(CausalOp) { return j <= p; }

  Expr operator()(WindowOp op) {
    Expr left = parameter(op, 0), right = parameter(op, 1);
    return (j >= p - left) & (j <= p + right);
  }

  Expr operator()(GlobalTokensOp op) {
    Expr first = parameter(op, 0);
    return (p < first) | (j < first);
  }

  Expr operator()(GlobalTokensAtOp op) {
    return contains(op.getPositions(), p) | contains(op.getPositions(), j);
  }

  Expr operator()(PrefixOp op) { return (j <= p) | (j < parameter(op, 0)); }

  Expr operator()(DilatedOp op) {
    Expr step = parameter(op, 0), left = parameter(op, 1);
    return (j <= p) & (j >= p - left) & eq((p - j) % step, 0);
  }

  Expr operator()(StridedOp op) {
    Expr step = parameter(op, 0), distance = p - j;
    return (j <= p) & ((distance < step) | eq(distance % step, 0));
  }

  Expr operator()(RandomBlocksOp op) {
    Expr size = parameter(op, 0), count = parameter(op, 1);
    Expr blocks = max((kvLength + size - 1) / size, 1);
    Expr runs = clamp(count, 1, blocks);
    auto startOf = [&](Expr run) { return run * blocks / runs; };

    Expr block = floorDiv(j, size);
    Expr run = ((block + 1) * runs - 1) / blocks;
    Expr start = startOf(run), length = max(startOf(run + 1) - start, 1);
    Expr random = hash({unclamped(op, 2), floorDiv(p, size), run});
    return eq(block, start + random % length) & (count > 0);
  }

  Expr operator()(DocumentsOp op) {
    return eq(read(op.getIds(), {b, p}), read(op.getIds(), {b, j}));
  }

  Expr operator()(BlocksOp op) {
    Expr size = parameter(op, 0);
    return read(op.getTable(), {b, h, floorDiv(p, size), floorDiv(j, size)});
  }

  template <typename Op>
  Expr unclamped(Op op, unsigned n) {
    return e(
        getValueOrCreateConstantIndexOp(e, e.getLoc(), op.getParameters()[n]));
  }

  template <typename Op>
  Expr parameter(Op op, unsigned n) {
    return clamp(unclamped(op, n), Op::getParameterList()[n].least,
                 kMaxParameter);
  }

  /// Reads `table` at as many of the last `indices` as it has axes. Regions
  /// clamp their reads, which broadcasts an axis of size 1.
  Expr read(TypedValue<RankedTensorType> table, ArrayRef<Expr> indices) {
    return e.make<tensor::ExtractOp>(
        table, toValues(indices.take_back(table.getType().getRank())));
  }

  Expr contains(TypedValue<RankedTensorType> list, Expr position) {
    auto step = [&](Expr n, ArrayRef<Expr> found) -> Exprs {
      return {found[0] | eq(read(list, n).to(e.getIndexType()), position)};
    };
    return e.forLoop(0, e.dim(list, 0), 1, e.i1(false), step)[0];
  }

  /// 31 random bits, from one step of SplitMix64 for each of `words`.
  Expr hash(ArrayRef<Expr> words) {
    Expr x = e.i64(0);
    for (Expr word : words) {
      x = x + word.to(e.getI64Type()) + 0x9e3779b97f4a7c15;
      x = (x ^ ushr(x, 30)) * 0xbf58476d1ce4e5b9;
      x = (x ^ ushr(x, 27)) * 0x94d049bb133111eb;
      x = x ^ ushr(x, 31);
    }
    return ushr(x, 33).to(e.getIndexType());
  }
};

} // namespace

/// Moves the arithmetic among `ops` that is the same for all pairs out of
/// `attention`. Reads stay, because only the regions clamp them.
static void hoistUniform(iterator_range<Block::iterator> ops,
                         AttentionOpInterface attention) {
  auto isInside = [&](Value value) {
    return attention->isAncestor(value.getParentRegion()->getParentOp());
  };
  for (Operation &op : llvm::make_early_inc_range(ops))
    if (!isa<tensor::ExtractOp, scf::ForOp>(op) &&
        llvm::none_of(op.getOperands(), isInside))
      op.moveBefore(attention);
}

/// The value of `offset` for the sequence `b`; 0 if there is none. The bound
/// tells the analysis that sums of positions cannot wrap.
static Expr getOffset(Value offset, Expr b) {
  constexpr int64_t kBound = int64_t{1} << 48;
  Emitter &e = b.getEmitter();
  if (!offset)
    return e.index(0);
  Expr value =
      offset.getType().isIndex()
          ? e(offset)
          : e.make<tensor::ExtractOp>(offset, Value(b)).to(e.getIndexType());
  return clamp(value, -kBound, kBound);
}

/// Makes the regions add the offsets themselves.
static void absorbOffsets(AttentionOpInterface op) {
  for (auto [kind, offset] : llvm::enumerate(op.getOffsets())) {
    if (!offset)
      continue;
    Emitter e(op);
    if (!offset.getType().isIndex())
      require(eq(e.dim(offset, kBatch), e.dim(op.getQuery(), kBatch)),
              op->getName().getStringRef() + ": " + kOffsetKeywords[kind] +
                  " and the query differ in batch size");
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      Exprs position = e.wrap(op.getPosition(region));
      Expr index = position[1 + kind];
      auto uses = llvm::to_vector(llvm::make_pointer_range(index.getUses()));
      e.setInsertionPointToStart(&region.front());
      Expr shifted = index + getOffset(offset, position[0]);
      for (OpOperand *use : uses)
        use->set(shifted);
    }
  }
  op.eraseOffsets();
}

void expandMasks(AttentionOpInterface attention) {
  Emitter e(attention);
  Offsets offsets = attention.getOffsets();
  Expr qLength, kvLength;
  auto expand = [&](auto mask, Region &region) {
    if (!kvLength) {
      kvLength = e.dim(attention.getKey(), kLength);
      qLength = e.dim(attention.getQuery(), kLength);
    }
    e.setLoc(mask.getLoc());
    e.setInsertionPointAfter(mask);
    Block::iterator end = e.getInsertionPoint();
    Exprs pair = e.wrap(attention.getPosition(region));
    Expr p = e(mask.getQuery()), j = e(mask.getKey()), keysEnd = kvLength;
    if (offsets[kKeyOffset])
      keysEnd = keysEnd + getOffset(offsets[kKeyOffset], pair[0]);
    if (!offsets[kQueryOffset])
      p = p + (keysEnd - qLength);
    mask.replaceAllUsesWith(
        Definitions{e, pair[0], pair[1], p, j, keysEnd}(mask));
    hoistUniform({std::next(mask->getIterator()), end}, attention);
  };

  SmallVector<Operation *> masks;
  attention.walk([&](Operation *op) {
    if (op->hasTrait<NamedMask>() &&
        op->getParentOfType<AttentionOpInterface>() == attention)
      masks.push_back(op);
  });
  for (Operation *op : masks) {
    bool inMask = attention.getMask().isAncestor(op->getParentRegion());
    Region &region = inMask ? attention.getMask() : attention.getScore();
    TypeSwitch<Operation *>(op)
        .Case<CausalOp, WindowOp, GlobalTokensOp, GlobalTokensAtOp, PrefixOp,
              DilatedOp, StridedOp, RandomBlocksOp, DocumentsOp, BlocksOp>(
            [&](auto mask) { expand(mask, region); });
    op->erase();
  }
  absorbOffsets(attention);
}

namespace {
struct ExpandMasksPass : impl::ExpandMasksPassBase<ExpandMasksPass> {
  void runOnOperation() override { getOperation()->walk(expandMasks); }
};
} // namespace

} // namespace mlir::flashmsa
