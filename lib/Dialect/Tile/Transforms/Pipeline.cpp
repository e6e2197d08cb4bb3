//===- Pipeline.cpp - Overlaps dots with other work -----------------------===//

#include "Pipelining.h"

#include "flashmsa/Support/Inputs.h"

#include <deque>

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILEPIPELINE
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

Value tile::issue(Emitter &e, DotOp dot, const IRMapping &mapping) {
  return IssueOp::create(e, FutureType::get(e.getContext(), dot.getType()),
                         mapping.lookupOrDefault(dot.getLhs()),
                         mapping.lookupOrDefault(dot.getRhs()),
                         dot.getAccumulator()
                             ? mapping.lookupOrDefault(dot.getAccumulator())
                             : Value(),
                         dot.getLhsTransposed(), dot.getRhsTransposed());
}

bool tile::isDoWhile(scf::WhileOp loop) {
  return llvm::hasSingleElement(*loop.getAfterBody()) &&
         llvm::equal(loop.getYieldOp().getResults(), loop.getAfterArguments());
}

/// A read of shared memory that follows two dots waits for both. So the first
/// one goes between them, unless it or a user's code needs too many registers.
static void readEarly(Block &step) {
  auto reads = step.getOps<ReadOp>();
  auto dots = llvm::to_vector(step.getOps<DotOp>());
  if (reads.empty() || dots.size() < 2 || !step.getOps<MapOp>().empty())
    return;
  ReadOp read = *reads.begin();
  Operation *acquire = read.getTile().getDefiningOp();
  Operation *release = read->getNextNode();
  if (acquire->getBlock() != &step || acquire->isBeforeInBlock(dots[1]) ||
      !isa<ReleaseOp>(release) || release->getOperand(0) != read.getTile() ||
      fillsRegisters(read))
    return;
  for (Operation *op : {acquire, read.getOperation(), release})
    op->moveBefore(dots[1]);
}

/// Issues each dot of `block`. Dots finish in order. If `lazy`, one is awaited
/// only when its result is used, and its operands are released after that.
static void issueDots(Block &block, bool lazy) {
  struct Running {
    DotOp dot;
    Value future;
    SmallVector<ReleaseOp> releases;
  };
  std::deque<Running> running;

  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto find = [&](auto predicate) {
      return llvm::find_if(llvm::reverse(running), predicate).base();
    };
    if (auto release = dyn_cast<ReleaseOp>(op)) {
      auto after = find([&](const Running &r) {
        return llvm::is_contained(r.dot->getOperands(), release.getTile());
      });
      if (after != running.begin())
        std::prev(after)->releases.push_back(release);
      continue;
    }

    // Dots in a nested block count only their own block's as pending.
    bool drains = !lazy || op.hasTrait<OpTrait::IsTerminator>() ||
                  op.walk([&](Operation *inner) {
                      return WalkResult(
                          failure(inner != &op && isa<DotOp, IssueOp>(inner)));
                    }).wasInterrupted();
    SmallVector<Value> inputs = getInputs(&op);
    auto due =
        find([&](const Running &r) {
          return drains || llvm::is_contained(inputs, r.dot->getResult(0));
        }) -
        running.begin();

    // A second product takes the registers of the sums' operands.
    if (auto dot = dyn_cast<DotOp>(op); dot && !dot.getAccumulator() &&
                                        running.size() > 1 &&
                                        !running.back().dot.getAccumulator())
      due = std::max(due, find([](Running r) {
                            return bool(r.dot.getAccumulator());
                          }) - running.begin());

    Emitter e(&op);
    for (; due > 0; --due, running.pop_front()) {
      Running &first = running.front();
      first.dot.replaceAllUsesWith(
          AwaitOp::create(e, first.future, running.size() - 1).getResult());
      first.dot.erase();
      for (ReleaseOp release : first.releases)
        release->moveBefore(&op);
    }
    if (auto dot = dyn_cast<DotOp>(op))
      running.push_back({dot, issue(e, dot, {}), {}});
  }
}

static LogicalResult pipeline(KernelOp kernel) {
  FailureOr<ScheduleAttr> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  if (schedule->getOverlap())
    kernel.walk([&](scf::WhileOp loop) {
      if (rotate(loop, schedule->getTurns()) || !schedule->getTurns())
        return;
      readEarly(*loop.getBeforeBody());
      if (!lagSums(loop))
        deferSharedDot(loop);
    });
  kernel.walk([&](Block *block) {
    if (!block->getOps<DotOp>().empty() && block->mightHaveTerminator())
      issueDots(*block, schedule->getOverlap());
  });
  return success();
}

namespace {

struct Pipeline : tile::impl::TilePipelineBase<Pipeline> {
  void runOnOperation() override {
    if (failed(transformEach<KernelOp>(getOperation(), pipeline)))
      signalPassFailure();
  }
};

} // namespace
