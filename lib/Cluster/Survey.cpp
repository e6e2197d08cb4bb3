//===- Survey.cpp - The function that makes plans -------------------------===//
//
// It asks the mask analysis, as a kernel would, which tiles of this rank's
// queries are live, and hands the answers to the runtime's planner.
//
//===----------------------------------------------------------------------===//

#include "Survey.h"

#include "flashmsa/Analysis/TilePlan.h"
#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Support/Inputs.h"
#include "flashmsa/Support/Symbols.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::flashmsa::cluster {

/// Adds a hash of the contents of `table` to `sums[at]`.
static void hashTable(ClusterEmitter &e, Value table, Expr seed, Value sums,
                      Expr at) {
  constexpr int64_t kRun = 2048;
  Exprs sizes = e.sizesOf(table);
  Expr count = e.index(1);
  for (Expr size : sizes)
    count = count * size;
  auto hashElement = [&](Expr n) {
    Expr hash = mixIn(seed, n);
    Exprs indices(sizes.size());
    for (size_t axis : llvm::reverse(llvm::seq(sizes.size()))) {
      indices[axis] = urem(n, sizes[axis]);
      n = udiv(n, sizes[axis]);
    }
    return mixIn(hash, e.load(table, indices));
  };
  e.parallel(ceilDiv(count, kRun), [&](ArrayRef<Expr> run) {
    Expr first = run[0] * kRun;
    e.addAtomically(e.sumInLanes(e.getI64Type(), first,
                                 min(first + kRun, count), hashElement),
                    sums, at);
  });
}

/// A bit for each live tile in one group of a row of tiles.
static Expr findLiveTiles(TilePlan &plan, Expr batch, Expr head, Expr row,
                          Interval tiles) {
  Emitter &e = batch.getEmitter();
  Type i32 = e.getI32Type();
  Verdict group = plan.emitVerdict(batch, head, row, tiles);
  auto oneByOne = [&] {
    return e.forLoop(
        tiles.low, tiles.high + 1, 1, e.i32(0),
        [&](Expr n, ArrayRef<Expr> word) -> Exprs {
          Expr live = plan.emitVerdict(batch, head, row, {n, n}).some;
          return {word[0] | live.to(i32) << (n - tiles.low).to(i32)};
        });
  };
  auto allOrNone = [&]() -> Exprs {
    Expr missing = TilePlan::kGroup - 1 - (tiles.high - tiles.low);
    return {select(group.some, ushr(e.i32(-1), missing.to(i32)), 0)};
  };
  return e.ifElse(group.some & ~group.all, oneByOne, allOrNone)[0];
}

static LogicalResult survey(WholeAttention whole) {
  ClusterEmitter &e = whole.e;
  AttentionOpInterface op = whole.op;
  const Shard &queries = whole.queries;
  SetVector<Value> captures;
  getUsedValuesDefinedAbove(op.getMask(), captures);

  // Tiles lie as they do in the whole sequence.
  Expr origin = udiv(queries.start, whole.block) * whole.block;
  Expr rows =
      select(queries.length > 0, queries.start - origin + queries.length, 0);
  remap(e, op, [&](Expr b, Expr i, Expr j) -> Pair {
    return {b, origin + i, j, origin + i >= queries.start};
  });
  if (failed(guardRegions(op)))
    return failure();
  Expr batches = e.dim(whole.query, kBatch), heads = e.dim(whole.query, kHeads);
  Tiling tiling{heads,
                {batches, rows, whole.block},
                {batches, whole.keys.total, whole.block}};
  MaskStructure analysis(op.getMask().front());
  std::unique_ptr<TilePlan> plan = TilePlan::create(analysis, tiling);

  Expr pieces = tiling.rows.getMostTiles();
  Expr blocks = tiling.columns.getMostTiles();
  Expr words = ceilDiv(blocks, TilePlan::kGroup);
  Value tiles = e.allocate(pieces + 1, {}, e.getI64Type());
  Value live = e.allocate({pieces, words}, {}, e.getI32Type());
  e.clear(tiles);
  e.clear(live);

  // Along an axis that the mask ignores, one point stands for all.
  Expr weight = e.index(1);
  auto collapse = [&](Expr size, Coordinate axis) {
    if (analysis.dependsOn(analysis.getResult(), axis))
      return size;
    weight = weight * size;
    return min(size, 1);
  };
  Exprs extents = {collapse(batches, Coordinate::Batch),
                   collapse(heads, Coordinate::Head), pieces, words};
  e.parallel(extents, [&](ArrayRef<Expr> at) {
    Expr first = at[3] * TilePlan::kGroup;
    Expr word =
        findLiveTiles(*plan, at[0], at[1], at[2],
                      {first, min(first + TilePlan::kGroup, blocks) - 1});
    e.when(ne(word, 0), [&] {
      memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::ori, word, live,
                                  toValues(at.take_back(2)));
      Expr count = countBits(word).to(e.getIndexType());
      e.addAtomically(count * weight, tiles, at[2]);
    });
  });

  for (auto [n, capture] : llvm::enumerate(captures))
    if (isa<ShapedType>(capture.getType()))
      hashTable(e, capture, e.i64(static_cast<int64_t>(n) + 1), tiles, pieces);
  e.callWithMemory("MakePlan", {whole.plan, whole.signature,
                                e.getAddress(tiles), e.getAddress(live)});
  return success();
}

/// Copies `op` to `builder`, after what it needs and `copies` lacks. Returns
/// null if that takes more than the function's arguments and pure ops.
static Operation *copyWithInputs(Operation *op, OpBuilder &builder,
                                 IRMapping &copies) {
  for (Value input : getInputs(op)) {
    if (copies.contains(input))
      continue;
    Operation *source = input.getDefiningOp();
    if (!source || !isMemoryEffectFree(source) ||
        (isa<AttentionOpInterface>(source) &&
         source->getParentOfType<ShardedOp>()) ||
        !copyWithInputs(source, builder, copies))
      return nullptr;
  }
  return builder.clone(*op, copies);
}

/// The tensors whose contents a plan for `op` depends on. Its signature covers
/// only their sizes.
static SmallVector<Value> getTables(AttentionOpInterface op) {
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(op.getMask(), inputs);
  for (Clause clause : kClauses)
    if (Value given = op.getClause(clause); given && clause != kSinks)
      inputs.insert(given);
  return llvm::filter_to_vector(
      inputs, [](Value x) { return isa<ShapedType>(x.getType()); });
}

LogicalResult derivePlanning(func::FuncOp function,
                             ArrayRef<AttentionOpInterface> ops) {
  FailureOr<func::FuncOp> planning =
      deriveFunction(function, kPlanSuffix, /*results=*/{});
  if (failed(planning))
    return failure();
  planning->setVisibility(function.getVisibility());
  auto builder = OpBuilder::atBlockEnd(planning->addEntryBlock());
  builder.setInsertionPoint(func::ReturnOp::create(builder, function.getLoc()));

  DenseMap<Value, AttentionOpInterface> planned;
  for (AttentionOpInterface op : ops) {
    auto sharded = op->getParentOfType<ShardedOp>();
    Value plan = sharded.getPlanMutable().get();
    if (auto [first, isNew] = planned.try_emplace(plan, op); !isNew) {
      if (getTables(op) != getTables(first->second))
        emitWarning(
            op.getLoc(),
            "this op's plan is made for other tensors, and suits it "
            "only if their contents are equal; give it a plan of its own")
                .attachNote(first->second.getLoc())
            << "the plan is made for this op";
      continue;
    }
    IRMapping copies;
    copies.map(function.getArguments(), planning->getArguments());
    Operation *copy = copyWithInputs(op, builder, copies);
    if (!copy)
      return op.emitOpError("is the first to use its plan, so what it takes "
                            "cannot come from a loop or from other ranks");
    ClusterEmitter e(copy);
    if (failed(survey({e, cast<AttentionOpInterface>(copy), copies.lookup(plan),
                       sharded.getBlockAttr().getInt(), hasRemainder(op)})))
      return failure();
    copy->erase();
  }
  return success();
}

} // namespace mlir::flashmsa::cluster
