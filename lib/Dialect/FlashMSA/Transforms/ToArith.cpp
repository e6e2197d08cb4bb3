//===- ToArith.cpp - One spelling for integer arithmetic ------------------===//

#include "ToArith.h"

#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

/// Converts an op that has the same operands and result in `arith`.
template <typename Op>
static auto to(Emitter &e) {
  return [&e](Operation *op) -> Value {
    return Op::create(e, op->getResultTypes(), op->getOperands());
  };
}

/// Evaluates the map of an affine op, and joins its results with `combine`.
static auto expandMap(Emitter &e, Expr (*combine)(Term, Term)) {
  return [&e, combine](auto op) -> Value {
    auto values = affine::expandAffineMap(e, e.getLoc(), op.getAffineMap(),
                                          op->getOperands());
    if (!values)
      return nullptr;
    Expr result = e(values->front());
    for (Value value : llvm::drop_begin(*values))
      result = combine(result, e(value));
    return result;
  };
}

/// Returns the replacement of `op`: null after an error, and nothing if `op`
/// is not one to convert.
static std::optional<Value> convert(Operation *op) {
  Emitter e(op);
  return TypeSwitch<Operation *, std::optional<Value>>(op)
      .Case<affine::AffineApplyOp, affine::AffineMinOp>(expandMap(e, min))
      .Case<affine::AffineMaxOp>(expandMap(e, max))
      .Case<index::AddOp>(to<arith::AddIOp>(e))
      .Case<index::SubOp>(to<arith::SubIOp>(e))
      .Case<index::MulOp>(to<arith::MulIOp>(e))
      .Case<index::DivSOp>(to<arith::DivSIOp>(e))
      .Case<index::DivUOp>(to<arith::DivUIOp>(e))
      .Case<index::CeilDivSOp>(to<arith::CeilDivSIOp>(e))
      .Case<index::CeilDivUOp>(to<arith::CeilDivUIOp>(e))
      .Case<index::FloorDivSOp>(to<arith::FloorDivSIOp>(e))
      .Case<index::RemSOp>(to<arith::RemSIOp>(e))
      .Case<index::RemUOp>(to<arith::RemUIOp>(e))
      .Case<index::MaxSOp>(to<arith::MaxSIOp>(e))
      .Case<index::MaxUOp>(to<arith::MaxUIOp>(e))
      .Case<index::MinSOp>(to<arith::MinSIOp>(e))
      .Case<index::MinUOp>(to<arith::MinUIOp>(e))
      .Case<index::ShlOp>(to<arith::ShLIOp>(e))
      .Case<index::ShrSOp>(to<arith::ShRSIOp>(e))
      .Case<index::ShrUOp>(to<arith::ShRUIOp>(e))
      .Case<index::AndOp>(to<arith::AndIOp>(e))
      .Case<index::OrOp>(to<arith::OrIOp>(e))
      .Case<index::XOrOp>(to<arith::XOrIOp>(e))
      .Case<index::CastSOp>(to<arith::IndexCastOp>(e))
      .Case<index::CastUOp>(to<arith::IndexCastUIOp>(e))
      .Case([&](index::CmpOp op) -> Value {
        auto predicate = *arith::symbolizeCmpIPredicate(
            index::stringifyIndexCmpPredicate(op.getPred()));
        return arith::CmpIOp::create(e, predicate, op.getLhs(), op.getRhs());
      })
      .Case<index::ConstantOp, index::BoolConstantOp>([&](auto op) -> Value {
        return arith::ConstantOp::create(e, cast<TypedAttr>(op.getValueAttr()));
      })
      .Case([&](index::SizeOfOp) -> Value { return e.index(64); })
      .Default([](Operation *) { return std::nullopt; });
}

LogicalResult convertToArith(Operation *root) {
  WalkResult walked = root->walk([](Operation *op) -> WalkResult {
    std::optional<Value> replacement = convert(op);
    if (!replacement)
      return success();
    if (!*replacement)
      return failure();
    op->getResult(0).replaceAllUsesWith(*replacement);
    op->erase();
    return success();
  });
  return failure(walked.wasInterrupted());
}

} // namespace mlir::flashmsa
