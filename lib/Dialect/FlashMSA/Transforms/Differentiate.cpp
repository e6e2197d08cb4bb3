//===- Differentiate.cpp - The score region and its gradient --------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"

#include "Derivatives.h"
#include "Paths.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::flashmsa {

/// Copies the score region to `e`, and returns each value's copy.
static IRMapping cloneScore(Emitter &e, AttentionOpInterface op,
                            ArrayRef<Expr> arguments) {
  Block &body = op.getScore().front();
  IRMapping copies;
  copies.map(body.getArguments(), toValues(arguments));
  copies.map(op.getWrtArguments(), op.getWrt());
  for (Operation &inner : body.without_terminator())
    e.clone(inner, copies);
  return copies;
}

static Value getYielded(Region &score) {
  return cast<YieldOp>(score.front().back()).getValue();
}

Expr emitScore(Emitter &e, AttentionOpInterface op, ArrayRef<Expr> arguments) {
  if (op.getScore().empty())
    return arguments.front();
  return e(
      cloneScore(e, op, arguments).lookupOrDefault(getYielded(op.getScore())));
}

/// The position among `wrt` of the table that `inner` reads, if it does.
static std::optional<unsigned> getWrtRead(AttentionBackwardOp op,
                                          Operation *inner) {
  if (!isa<tensor::ExtractOp, memref::LoadOp>(inner))
    return std::nullopt;
  Value table = inner->getOperand(0);
  if (auto buffer = table.getDefiningOp<bufferization::ToBufferOp>())
    table = buffer.getTensor();
  for (auto [n, argument] : llvm::enumerate(op.getWrtArguments()))
    if (argument == table)
      return n;
  return std::nullopt;
}

static Paths getPaths(AttentionBackwardOp op) {
  SmallVector<Value> sources = {op.getScore().getArgument(0)};
  llvm::append_range(sources, op.getWrtArguments());
  return {op.getScore().front(), sources};
}

LogicalResult verifyDifferentiable(AttentionBackwardOp op) {
  if (op.getScore().empty())
    return success();
  Paths paths = getPaths(op);
  for (Operation *inner : paths.getOps())
    if (!getWrtRead(op, inner) && !getDerivative(inner) &&
        !isa<bufferization::ToBufferOp>(inner))
      return inner->emitOpError(
          "has no derivative, and the score's gradient flows through it; write "
          "this step with float 'arith' and 'math' ops, outside any loop");
  return success();
}

/// `x` with the precision that derivatives are taken in: f32 at least.
static Expr widen(Expr x) {
  return isa<Float16Type, BFloat16Type>(x.getType())
             ? x.to(x.getEmitter().getF32Type())
             : x;
}

static Expr materialize(const Adjoint &a) {
  return a.live ? select(a.live, a.value, 0) : a.value;
}

static Adjoint add(const Adjoint &a, const Adjoint &b) {
  if (!a.value)
    return b;
  if (a.live == b.live)
    return {a.value + b.value, a.live};
  return {materialize(a) + materialize(b),
          a.live && b.live ? a.live | b.live : Expr()};
}

Expr emitScoreGradient(Emitter &e, AttentionBackwardOp op,
                       ArrayRef<Expr> arguments, Expr scoreGrad,
                       GradientSink accumulate) {
  if (op.getScore().empty())
    return scoreGrad;
  IRMapping copies = cloneScore(e, op, arguments);
  DenseMap<Value, Adjoint> adjoints = {{getYielded(op.getScore()), scoreGrad}};
  auto report = [&](unsigned n, ValueRange indices, Value value) {
    if (accumulate && adjoints.contains(value))
      accumulate(n, e.wrap(indices, copies),
                 materialize(adjoints[value]).to(e.getF32Type()));
  };

  Paths paths = getPaths(op);
  for (Operation *inner : paths.getOps()) {
    if (isa<bufferization::ToBufferOp>(inner))
      continue;
    Value result = inner->getResult(0);
    if (std::optional<unsigned> n = getWrtRead(op, inner)) {
      report(*n, inner->getOperands().drop_front(), result);
      continue;
    }
    Exprs x =
        llvm::map_to_vector<4>(e.wrap(inner->getOperands(), copies), widen);
    Expr y = widen(e(copies.lookup(result)));
    Adjoint g = adjoints[result];
    for (OpOperand &operand : inner->getOpOperands()) {
      if (!paths.includes(operand))
        continue;
      unsigned n = operand.getOperandNumber();
      Adjoint part = getDerivative(inner)({x, y, g.value, n});
      part.value = part.value.to(x[n].getType());
      if (g.live)
        part.live = part.live ? part.live & g.live : g.live;
      Adjoint &sum = adjoints[operand.get()];
      sum = add(sum, part);
    }
  }

  for (auto [n, argument] : llvm::enumerate(op.getWrtArguments()))
    report(n, {}, argument);
  Adjoint s = adjoints.lookup(op.getScore().getArgument(0));
  return s.value ? materialize(s) : e.f32(0);
}

} // namespace mlir::flashmsa
