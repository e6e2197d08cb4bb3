//===- ShardAttention.cpp - Attention on shards ---------------------------===//
//
// Every live pair is computed by one of two ops, on one rank:
//
//   near  the rank's own queries and keys, while blocks travel;
//   far   the gathered queries and keys, unless both are the rank's own, or the
//         query is a visitor and the key is not.
//
// Both are copies of the original op, with other operands and with regions that
// work out true positions. Neither knows that there are other ranks.
//
//===----------------------------------------------------------------------===//

#include "Slots.h"
#include "Survey.h"
#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Conversion/FlashMSAToTile/OnlineSoftmax.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <limits>

namespace mlir::flashmsa {

#define GEN_PASS_DEF_SHARDATTENTIONPASS
#include "flashmsa/Cluster/Passes.h.inc"

using namespace cluster;

namespace {

constexpr double kNoKeys = -std::numeric_limits<double>::infinity();

class Sharder {
public:
  explicit Sharder(const WholeAttention &whole)
      : whole(whole), e(whole.e), op(whole.op),
        communicator(e.query("PlanCommunicator", whole.plan)),
        queries(whole.queries, whole.block), keys(whole.keys, whole.block) {}

  /// What replaces the op's results.
  SmallVector<Value> emit() {
    SmallVector<Value> shards = {whole.query, whole.key, whole.value};
    if (auto backward = dyn_cast<AttentionBackwardOp>(*op)) {
      shards.append({op.getOutput(), op.getLse(), backward.getOutputGrad()});
      if (Value lseGrad = backward.getLseGrad())
        shards.push_back(lseGrad);
    }

    SmallVector<Slots::Buffer> buffers;
    for (auto [n, shard] : llvm::enumerate(shards))
      buffers.push_back(getSlots(n).send(shard));
    startExchange();
    Operation *near = emitNear(shards);
    finishExchange();

    SmallVector<Value> gathered;
    for (auto [n, buffer] : llvm::enumerate(buffers))
      gathered.push_back(getSlots(n).getGathered(buffer));
    Operation *far = emitFar(gathered);
    return isa<AttentionOp>(op) ? merge(near, far) : addGradients(near, far);
  }

private:
  /// For an operand, or for the gradient that has its number.
  const Slots &getSlots(size_t n) const {
    return n == 1 || n == 2 ? keys : queries;
  }

  void startExchange() { e.callWithMemory("StartExchange", communicator); }
  void finishExchange() { e.call("FinishExchange", communicator); }

  /// A copy of the op on `operands`, with results of f32.
  AttentionOpInterface copyOp(ArrayRef<Value> operands, bool isFar) {
    Operation *copy = e.clone(*op);
    for (auto [n, operand] : llvm::enumerate(operands))
      copy->setOperand(n, operand);
    ResultRange results = copy->getResults();
    for (Value result :
         results.take_front(std::min<size_t>(results.size(), 3))) {
      Type type = cast<ShapedType>(result.getType()).clone(e.getF32Type());
      result.setType(isFar ? withAnyLength(type) : type);
    }
    return cast<AttentionOpInterface>(copy);
  }

  Operation *emitNear(ArrayRef<Value> shards) {
    AttentionOpInterface near = copyOp(shards, /*isFar=*/false);
    remap(e, near, [&](Expr b, Expr i, Expr j) -> Pair {
      return {b, whole.queries.start + i, whole.keys.start + j,
              ~queries.isAway(i)};
    });
    return near;
  }

  Operation *emitFar(ArrayRef<Value> gathered) {
    // A row's sink counts once, on its owner.
    Value sinks = op.getClause(kSinks);
    if (sinks)
      sinks =
          e.filled(e.emptyOfType(sinks.getType(), e.sizesOf(sinks)), kNoKeys);
    AttentionOpInterface far = copyOp(gathered, /*isFar=*/true);
    if (sinks)
      far.getClauseOperand(kSinks)->set(sinks);
    remap(e, far, [&](Expr b, Expr i, Expr j) -> Pair {
      Slots::Row query = queries.locateGathered(i),
                 key = keys.locateGathered(j);
      Expr meet = (key.isOwn & ~query.isOwn) | (~key.isOwn & ~query.visits);
      return {b, query.position, key.position,
              query.exists & key.exists & meet};
    });
    return far;
  }

  SmallVector<Value> merge(Operation *near, Operation *far) {
    using Mean = OnlineSoftmax::Mean;
    Slots::Buffer outputs = queries.sendBack(far->getResult(0)),
                  lses = queries.sendBack(far->getResult(1));
    Value ownOutput = near->getResult(0), ownLse = near->getResult(1);
    startExchange();
    Value output = queries.convert(ownOutput, op->getResultTypes()[0]);
    Value lse = queries.convert(ownLse, ownLse.getType());
    finishExchange();

    // For the log-sum-exp alone, any value will do.
    auto start = [&](ArrayRef<Expr> x) {
      return Mean{x.front(), x.back(), e.f32(1)}.toList();
    };
    auto join = [](ArrayRef<Expr> a, ArrayRef<Expr> b) {
      return OnlineSoftmax::join(Mean::from(a), Mean::from(b)).toList();
    };
    auto getValue = [](ArrayRef<Expr> x) { return Mean::from(x).getValue(); };
    auto getLse = [](ArrayRef<Expr> x) { return Mean::from(x).getLse(); };
    queries.collect(output, {ownOutput, ownLse}, {outputs, lses},
                    {start, join, getValue});
    queries.collect(lse, ownLse, lses, {start, join, getLse});
    return {e.toTensor(output), e.toTensor(lse)};
  }

  SmallVector<Value> addGradients(Operation *near, Operation *far) {
    SmallVector<Slots::Buffer> buffers;
    for (unsigned n : llvm::seq(3U))
      buffers.push_back(getSlots(n).sendBack(far->getResult(n)));
    SmallVector<Value> sums = near->getResults();
    startExchange();
    for (unsigned n : llvm::seq(3U))
      sums[n] = getSlots(n).convert(sums[n], op->getResultTypes()[n]);
    finishExchange();

    auto start = [](ArrayRef<Expr> x) { return Exprs(x); };
    auto add = [](ArrayRef<Expr> a, ArrayRef<Expr> b) {
      return Exprs{a[0] + b[0]};
    };
    auto finish = [](ArrayRef<Expr> x) { return x[0]; };
    for (unsigned n : llvm::seq(3U)) {
      getSlots(n).collect(sums[n], Value(near->getResult(n)), buffers[n],
                          {start, add, finish});
      sums[n] = e.toTensor(sums[n]);
    }
    for (size_t n : llvm::seq<size_t>(3, 3 + op.getWrt().size()))
      sums[n] = e.map({sums[n], far->getResult(n)}, sums[n].getType(),
                      [](ArrayRef<Expr> x) { return x[0] + x[1]; });
    return sums;
  }

  const WholeAttention &whole;
  ClusterEmitter &e;
  AttentionOpInterface op;
  Expr communicator;
  Slots queries, keys;
};

void shard(AttentionOpInterface op) {
  auto sharded = op->getParentOfType<ShardedOp>();
  ClusterEmitter e(op);
  WholeAttention whole(e, op, sharded.getPlanMutable().get(),
                       sharded.getBlockAttr().getInt(), hasRemainder(op));
  e.call("CheckPlan", {whole.plan, whole.signature});
  op->replaceAllUsesWith(Sharder(whole).emit());
  op.erase();
}

void inlineRegion(ShardedOp op) {
  IRRewriter rewriter(op);
  Operation *yield = op.getBody().front().getTerminator();
  rewriter.inlineBlockBefore(&op.getBody().front(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

struct ShardAttentionPass : impl::ShardAttentionPassBase<ShardAttentionPass> {
  LogicalResult rewrite(func::FuncOp function) {
    SmallVector<AttentionOpInterface> ops;
    function.walk([&](AttentionOpInterface op) {
      if (op->getParentOfType<ShardedOp>())
        ops.push_back(op);
    });
    Attribute planning = function->removeAttr(kPlanningAttr);
    bool onlyPlans = planning == StringAttr::get(&getContext(), "only");
    bool neverPlans = planning == StringAttr::get(&getContext(), "none");
    if (planning && (ops.empty() || !(onlyPlans || neverPlans)))
      return emitError(function.getLoc())
             << kPlanningAttr << " must be \"only\" or \"none\", on a function "
             << "with attention on shards";
    if (!llvm::all_of(ops,
                      [](auto op) { return succeeded(verifyShardable(op)); }) ||
        failed(lowerHandles(function, PlanType::get(&getContext()),
                            llvm::IsaPred<ShardedOp>)) ||
        (!ops.empty() && !neverPlans && failed(derivePlanning(function, ops))))
      return failure();
    if (onlyPlans) {
      function.erase();
      return success();
    }
    llvm::for_each(ops, shard);
    function.walk(inlineRegion);
    return success();
  }

  void runOnOperation() override {
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (failed(rewrite(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::flashmsa
