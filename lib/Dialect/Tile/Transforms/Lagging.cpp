//===- Lagging.cpp - All the dots of a step in one turn -------------------===//
//
// A step with several products has dots at both ends, and arithmetic between.
// The closing dots move to the start of the next step:
//
//   do { products(n); arithmetic(n); sums(n) }
//
// becomes
//
//   do { take turn; sums(n − 1); products(n); pass turn; arithmetic(n) }
//
// So one group of warps keeps the tensor cores busy for as long as another does
// its arithmetic. Unlike a rotation, this keeps no further tile in registers.
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

namespace {

class Lagging {
public:
  static std::optional<Lagging> match(scf::WhileOp loop);
  void apply();

private:
  /// Returns whether to go on, the state, and the operands of the sums.
  Exprs emitHead(Emitter &e, ArrayRef<Expr> state, bool hasTurn);
  /// Returns the state after the sums that a head has left.
  Exprs emitTail(Emitter &e, ArrayRef<Expr> left);

  scf::WhileOp loop;
  DotOp lastProduct;
  /// The sums, and the releases among them.
  SetVector<Operation *> tail;
  SetVector<Value> crossing;
};

} // namespace

std::optional<Lagging> Lagging::match(scf::WhileOp loop) {
  Block &body = *loop.getBeforeBody();
  if (!isDoWhile(loop) || llvm::any_of(body.getOps<ReadOp>(), fillsRegisters))
    return std::nullopt;
  Lagging l;
  l.loop = loop;
  for (Operation &op : body.without_terminator()) {
    auto dot = dyn_cast<DotOp>(op);
    if (dot && dot.getAccumulator()) {
      auto state = dyn_cast<BlockArgument>(dot.getAccumulator());
      if (!state || state.getOwner() != &body || !state.hasOneUse() ||
          !dot->hasOneUse() ||
          loop.getConditionOp().getArgs()[state.getArgNumber()] != dot)
        return std::nullopt;
      l.tail.insert(dot);
    } else if (l.tail.empty()) {
      l.lastProduct = dot ? dot : l.lastProduct;
    } else if (isa<ReleaseOp>(op)) {
      l.tail.insert(&op);
    } else if (dot || !isPure(&op)) {
      return std::nullopt;
    }
  }

  for (Operation *op : l.tail) {
    for (Value operand : op->getOperands()) {
      Operation *maker = operand.getDefiningOp();
      if (!maker || maker->getBlock() != &body)
        continue;
      // A step takes its tile before it releases the last one's.
      auto acquire = dyn_cast<AcquireOp>(maker);
      if (acquire && acquire.getRing().getType().getSlots() < 2)
        return std::nullopt;
      l.crossing.insert(operand);
    }
  }
  return l.lastProduct && !l.tail.empty() ? std::optional(l) : std::nullopt;
}

Exprs Lagging::emitHead(Emitter &e, ArrayRef<Expr> state, bool hasTurn) {
  IRMapping mapping;
  mapping.map(loop.getBeforeArguments(), toValues(state));
  for (Operation &op : loop.getBeforeBody()->without_terminator()) {
    if (!tail.contains(&op))
      e.clone(op, mapping);
    else if (auto dot = dyn_cast<DotOp>(op))
      mapping.map(dot.getResult(), mapping.lookup(dot.getAccumulator()));
    if (hasTurn && &op == lastProduct)
      PassTurnOp::create(e);
  }
  Exprs left = e.wrap(loop.getConditionOp()->getOperands(), mapping);
  left.append(e.wrap(crossing.getArrayRef(), mapping));
  return left;
}

Exprs Lagging::emitTail(Emitter &e, ArrayRef<Expr> left) {
  Exprs state(left.drop_front().drop_back(crossing.size()));
  IRMapping mapping;
  mapping.map(loop.getBeforeArguments(), toValues(state));
  mapping.map(crossing, toValues(left.take_back(crossing.size())));
  for (Operation *op : tail) {
    Operation *copy = e.clone(*op, mapping);
    if (auto dot = dyn_cast<DotOp>(op))
      state[cast<BlockArgument>(dot.getAccumulator()).getArgNumber()] =
          e(copy->getResult(0));
  }
  return state;
}

void Lagging::apply() {
  Emitter e(loop);
  Exprs left = e.whileLoop(
      emitHead(e, e.wrap(loop.getInits()), /*hasTurn=*/false),
      [](ArrayRef<Expr> x) { return x.front(); },
      [&](ArrayRef<Expr> x) {
        TakeTurnOp::create(e);
        return emitHead(e, emitTail(e, x), /*hasTurn=*/true);
      });
  loop.replaceAllUsesWith(toValues(emitTail(e, left)));
  loop.erase();
}

bool tile::lagSums(scf::WhileOp loop) {
  std::optional<Lagging> lagging = Lagging::match(loop);
  if (lagging)
    lagging->apply();
  return lagging.has_value();
}
