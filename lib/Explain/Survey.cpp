//===- Survey.cpp - Loops that count what kernels would do ----------------===//

#include "Findings.h"

#include "flashmsa/Analysis/TilePlan.h"
#include "flashmsa/Host/Updates.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::flashmsa;
using tile::GridOp;
using tile::StreamOp;

void Findings::beginRow(Findings *self, int64_t matrix, int64_t row,
                        int64_t tiles, int64_t heads) {
  self->tiles += tiles * heads;
  if (self->mapped < 0 && tiles > 0)
    self->mapped = matrix;
  self->isMapping = matrix == self->mapped &&
                    (self->continues || row == std::ssize(self->map));
  if (self->isMapping)
    self->map.emplace_back(tiles);
}

void Findings::visit(Findings *self, int64_t column, int64_t isFull,
                     int64_t pairs, int64_t heads) {
  (isFull ? self->full : self->partial) += heads;
  self->livePairs += pairs * heads;
  if (self->isMapping)
    self->map.back()[column] = isFull ? Full : Partial;
}

template <typename... Numbers>
static void emitCall(Emitter &e, void (*function)(Findings *, Numbers...),
                     Findings &findings, ArrayRef<Expr> numbers) {
  auto getAddress = [&](auto *pointer) -> Value {
    return LLVM::IntToPtrOp::create(e,
                                    LLVM::LLVMPointerType::get(e.getContext()),
                                    e.i64(reinterpret_cast<intptr_t>(pointer)));
  };
  SmallVector<Value> operands = {getAddress(function), getAddress(&findings)};
  for (Expr number : numbers)
    operands.push_back(number.to(e.getI64Type()));
  SmallVector<Type> types(ValueRange(operands).drop_front().getTypes());
  LLVM::CallOp::create(e,
                       LLVM::LLVMFunctionType::get(
                           LLVM::LLVMVoidType::get(e.getContext()), types),
                       operands);
}

/// Copies the scalar ops of `block` whose operands are at hand, up to `end`.
static void copyScalars(Emitter &e, Operation *end, IRMapping &mapping) {
  auto kernel = end->getParentOfType<tile::KernelOp>();
  auto isAtHand = [&](Value x) {
    return mapping.contains(x) ||
           !kernel.getRegion().isAncestor(x.getParentRegion());
  };
  for (Operation &op :
       llvm::make_range(end->getBlock()->begin(), end->getIterator()))
    if (!isa<tile::TileDialect>(op.getDialect()) && op.getNumRegions() == 0 &&
        wouldOpBeTriviallyDead(&op) && llvm::all_of(op.getOperands(), isAtHand))
      e.clone(op, mapping);
}

static void emitSurvey(StreamOp stream, Findings &findings) {
  GridOp grid = stream.getParentOp();
  Emitter e(grid->getParentOp());
  IRMapping outer;
  copyScalars(e, grid, outer);
  auto get = [&](Value x) { return e(outer.lookupOrDefault(x)); };
  Expr batches = get(grid.getBatches()), repeats = get(stream.getRepeats());
  TiledAxis rows(batches, get(stream.getRows()), findings.height,
                 stream.getRowSpan());
  TiledAxis columns(batches, get(stream.getColumns()), findings.width,
                    stream.getColumnSpan());
  Region &mask = stream.getMask(), &verdict = stream.getVerdict();
  IRRewriter rewriter(stream);
  for (Region *region : {&mask, &verdict})
    (void)runRegionDCE(rewriter, *region);
  Expr all = get(grid.getHeads()) * repeats;
  bool areAlike = verdict.getArgument(0).use_empty() &&
                  (mask.empty() || mask.getArgument(1).use_empty());
  Expr heads = areAlike ? min(all, 1) : all,
       alike = areAlike ? all : e.index(1);

  auto surveyRow = [&](Expr b, Expr head, Expr row) {
    IRMapping point = outer;
    point.map(grid.getBody().getArguments(),
              toValues({b, udiv(head, repeats), row}));
    copyScalars(e, stream, point);
    Expr matrix = b * all + head, tiles = columns.getTiles(b);
    emitCall(e, Findings::beginRow, findings, {matrix, row, tiles, alike});

    e.forRange(0, tiles, 1, [&](Expr column) {
      Expr first = column - urem(column, TilePlan::kGroup);
      Expr inGroup = e.inlineBlock(
          verdict.front(),
          {head, first, min(first + TilePlan::kGroup, tiles) - 1}, point)[0];
      Exprs flags =
          e.inlineBlock(verdict.front(), {head, column, column}, point);
      e.when(inGroup & flags[0], [&] {
        Interval i = rows.getPositions(b, {row, row});
        Interval j = columns.getPositions(b, {column, column});
        auto sum = [&](Interval range, function_ref<Expr(Expr)> term) {
          return e.forLoop(range.low, range.high + 1, 1, e.index(0),
                           [&](Expr n, ArrayRef<Expr> x) -> Exprs {
                             return {x[0] + term(n)};
                           })[0];
        };
        auto countAll = [&]() -> Exprs {
          return {(i.high - i.low + 1) * (j.high - j.low + 1)};
        };
        auto countLive = [&]() -> Exprs {
          return {sum(i, [&](Expr r) {
            return sum(j, [&](Expr c) {
              return e.inlineBlock(mask.front(), {b, head, r, c}, point)[0].to(
                  e.getIndexType());
            });
          })};
        };
        Exprs pairs =
            mask.empty() ? countAll() : e.ifElse(flags[1], countAll, countLive);
        emitCall(e, Findings::visit, findings,
                 {column, flags[1], pairs[0], alike});
      });
    });
  };
  e.forRange(0, batches, 1, [&](Expr b) {
    e.forRange(0, heads, 1, [&](Expr head) {
      e.forRange(0, rows.getTiles(b), 1,
                 [&](Expr row) { surveyRow(b, head, row); });
    });
  });
}

//===----------------------------------------------------------------------===//
// Dropping the rest
//===----------------------------------------------------------------------===//

static Value getAllocation(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return buffer;
}

/// The allocations on which the ops in `root` have the effect `Effect`.
template <typename Effect>
static SmallVector<Value> getAccessed(Operation *root) {
  SmallVector<Value> buffers;
  root->walk([&](MemoryEffectOpInterface op) {
    SmallVector<MemoryEffects::EffectInstance> effects;
    op.getEffects(effects);
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (isa<Effect>(effect.getEffect()) && effect.getValue())
        buffers.push_back(getAllocation(effect.getValue()));
  });
  return buffers;
}

/// From the last op of `block` to the first, erases those that write only what
/// is not `needed`.
static LogicalResult dropUnneeded(Block &block, DenseSet<Value> &needed) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    bool holdsKernel = op.walk([](tile::KernelOp) {
                           return WalkResult::interrupt();
                         }).wasInterrupted();
    SmallVector<Value> written = getAccessed<MemoryEffects::Write>(&op);
    bool isNeeded =
        llvm::any_of(written, [&](Value x) { return needed.contains(x); });
    if (holdsKernel && !isa<tile::KernelOp>(op)) {
      for (Region &region : op.getRegions())
        if (!region.empty() && failed(dropUnneeded(region.front(), needed)))
          return failure();
    } else if (holdsKernel && isNeeded) {
      return op.emitError("cannot explain a mask that depends on the result of "
                          "attention; pass that as an argument");
    } else if (holdsKernel || isOpTriviallyDead(&op) ||
               (!written.empty() && !isNeeded && op.use_empty())) {
      op.erase();
    } else {
      needed.insert_range(getAccessed<MemoryEffects::Read>(&op));
    }
  }
  return success();
}

LogicalResult flashmsa::survey(ModuleOp module,
                               std::deque<Findings> &findings) {
  auto next = findings.begin();
  module.walk([&](StreamOp stream) { emitSurvey(stream, *next++); });
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    function.front().getTerminator()->setOperands({});
    function.setType(FunctionType::get(module.getContext(),
                                       function.getArgumentTypes(), {}));
    function.removeResAttrsAttr();
    for (unsigned n : llvm::seq(function.getNumArguments()))
      function.removeArgAttr(n, kUpdatedByAttr);
    if (DenseSet<Value> needed; failed(dropUnneeded(function.front(), needed)))
      return failure();
  }
  return success();
}
