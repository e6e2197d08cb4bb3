//===- GuardRegions.cpp - Regions that are safe for any pair --------------===//
//
// Kernels evaluate regions for whole tiles, masked pairs and padding included.
// So nothing in a region may trap, read out of bounds or give poison.
//
//===----------------------------------------------------------------------===//

#include "ToArith.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Differentiate.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::flashmsa {

/// The ops in the regions of `attention`, inner ones first.
static SmallVector<Operation *> getNestedOps(AttentionOpInterface attention) {
  SmallVector<Operation *> ops;
  for (Region &region : attention->getRegions())
    region.walk([&](Operation *op) { ops.push_back(op); });
  return ops;
}

/// The `wrt` operand that `table` stands for, or else `table`.
static Value lookOutside(AttentionOpInterface attention, Value table) {
  for (auto [argument, operand] :
       llvm::zip(attention.getWrtArguments(), attention.getWrt()))
    if (argument == table)
      return operand;
  return table;
}

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

//===----------------------------------------------------------------------===//
// What a region may hold
//===----------------------------------------------------------------------===//

/// Moves out the ops that make a table which is the same for all pairs.
static void hoistTables(AttentionOpInterface attention) {
  auto isInside = [&](Value value) {
    return attention->isAncestor(value.getParentRegion()->getParentOp());
  };
  for (Operation *op : getNestedOps(attention)) {
    if (auto dim = dyn_cast<tensor::DimOp>(op))
      dim.getSourceMutable().set(lookOutside(attention, dim.getSource()));
    bool wanted = op->hasTrait<OpTrait::ConstantLike>() ||
                  isa<tensor::DimOp>(op) ||
                  llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>);
    if (!wanted || !isPure(op) || op->getNumRegions() != 0 ||
        llvm::any_of(op->getOperands(), isInside))
      continue;
    op->moveBefore(attention);
  }
}

static bool isScalar(Type type) {
  if (type.isSignlessInteger())
    return getWidth(type) <= 64;
  return isa<IndexType, Float16Type, BFloat16Type, Float32Type, Float64Type>(
      type);
}

static LogicalResult verifySupported(Operation *op) {
  if (isa<CallOpInterface>(op))
    return op->emitOpError("cannot be lowered in a mask or score region; "
                           "call a function that can be inlined");
  bool known =
      isa_and_present<arith::ArithDialect, math::MathDialect>(
          op->getDialect()) ||
      isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::ConditionOp, scf::YieldOp,
          tensor::ExtractOp, tensor::DimOp, memref::LoadOp, memref::DimOp,
          AlignmentOp, DropoutOp, YieldOp>(op) ||
      op->hasTrait<NamedMask>();
  if (!known)
    return op->emitOpError(
        "cannot be lowered in a mask or score region; use scalar 'arith' and "
        "'math' ops, 'scf.if', 'scf.for', 'scf.while' and 'tensor.extract'");
  for (Type type : op->getResultTypes())
    if (!isScalar(type))
      return op->emitOpError()
             << "gives " << type << " in a mask or score region; compute with "
             << "integers of up to 64 bits, f16, bf16, f32 and f64";
  return success();
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static bool isPositive(Value value) {
  if (auto op = value.getDefiningOp<arith::MaxSIOp>())
    return isPositive(op.getLhs()) || isPositive(op.getRhs());
  return getConstantIntValue(value).value_or(0) > 0;
}

/// Replaces the result of `op`, for all its present users, by `amend` of it.
static void amendResult(Emitter &e, Operation *op,
                        function_ref<Expr(Expr)> amend) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  e.setInsertionPointAfter(op);
  Expr amended = amend(e(op->getResult(0)));
  for (OpOperand *use : uses)
    use->set(amended);
}

static void guardUnsignedDivision(Operation *op) {
  Emitter e(op);
  Expr divisor = e(op->getOperand(1));
  if (!isPositive(divisor))
    op->setOperand(
        1, e.make<arith::MaxUIOp>(divisor, e.constant(divisor.getType(), 1)));
}

/// Writes n / −1 as −n / 1, which wraps where the first would trap. The
/// divisor stays independent of the dividend, as analyses want it.
static void guardSignedDivision(Operation *op) {
  Emitter e(op);
  Expr dividend = e(op->getOperand(0)), divisor = e(op->getOperand(1));
  if (isPositive(divisor) || getConstantIntValue(divisor).value_or(0) < -1)
    return;
  Expr negates = eq(divisor, -1);
  if (!isa<arith::RemSIOp>(op))
    op->setOperand(0, select(negates, -dividend, dividend));
  op->setOperand(1, select(negates | eq(divisor, 0), 1, divisor));
}

static void guardShift(Operation *op) {
  Emitter e(op);
  Expr amount = e(op->getOperand(1));
  int64_t width = getWidth(amount.getType());
  if (auto known = getConstantIntValue(amount);
      known && *known >= 0 && *known < width)
    return;
  Expr limited =
      e.make<arith::MinUIOp>(amount, e.constant(amount.getType(), width - 1));
  op->setOperand(1, limited);
  if (!isa<arith::ShRSIOp>(op))
    amendResult(e, op, [&](Expr shifted) {
      return select(eq(amount, limited), shifted, 0);
    });
}

static void guardFloatToInteger(Operation *op) {
  Emitter e(op);
  bool isSigned = isa<arith::FPToSIOp>(op);
  int bits = static_cast<int>(getWidth(op->getResult(0).getType())) - isSigned;
  double high = std::ldexp(1.0, bits), low = isSigned ? -high : 0.0;
  auto greatest = llvm::maskTrailingOnes<uint64_t>(bits);
  uint64_t least = isSigned ? ~greatest : 0;

  Expr x = e(op->getOperand(0));
  op->setOperand(0, select((x > low) & (x < high), x, 0.0));
  amendResult(e, op, [&](Expr converted) {
    return select(x >= high, greatest, select(x <= low, least, converted));
  });
}

/// A negative power of zero is a division by zero.
static void guardPower(math::IPowIOp op) {
  Emitter e(op);
  Expr base = e(op.getLhs());
  op.getLhsMutable().set(select(eq(base, 0) & (e(op.getRhs()) < 0), 1, base));
}

static void guardStep(scf::ForOp op) {
  Emitter e(op);
  if (!isPositive(op.getStep()))
    op.setStep(max(e(op.getStep()), 1));
}

static void dropPoisonFlags(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flagged.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    context, arith::IntegerOverflowFlags::none));
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op))
    if (arith::FastMathFlagsAttr flags = flagged.getFastMathFlagsAttr()) {
      auto poison = arith::FastMathFlags::nnan | arith::FastMathFlags::ninf;
      op->setAttr(flagged.getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(
                      context, bitEnumClear(flags.getValue(), poison)));
    }
  TypeSwitch<Operation *>(op)
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [](auto op) { op.setIsExact(false); });
}

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

/// Whether `index` is a constant within `axis` of `table`, or counts along it.
static bool isInBounds(Value index, Value table, int64_t axis) {
  // A dynamic size is negative, so no constant passes for it.
  int64_t size = cast<ShapedType>(table.getType()).getDimSize(axis);
  if (auto known = getConstantIntValue(index))
    return *known >= 0 && *known < size;

  scf::ForOp loop = scf::getForInductionVarOwner(index);
  if (!loop || getConstantIntValue(loop.getLowerBound()).value_or(-1) < 0)
    return false;
  if (auto end = getConstantIntValue(loop.getUpperBound()))
    return *end >= 0 && *end <= size;
  auto end = loop.getUpperBound().getDefiningOp<ShapedDimOpInterface>();
  return end && end.getShapedValue() == table &&
         isConstantIntValue(end.getDimension(), axis);
}

namespace {

/// Clamps the reads of one attention op.
class ReadGuard {
public:
  explicit ReadGuard(AttentionOpInterface attention)
      : attention(attention), outside(attention) {}

  void operator()(Operation *read, Value table, MutableOperandRange indices) {
    Emitter e(read);
    for (auto [n, index] : llvm::enumerate(indices)) {
      auto axis = static_cast<int64_t>(n);
      if (isInBounds(index.get(), table, axis))
        continue;
      Expr last = e(getLastIndex(table, axis));
      index.set(isZeroInteger(last) ? last : clamp(e(index.get()), 0, last));
    }
  }

private:
  Value getLastIndex(Value table, int64_t axis) {
    Value &last = lastIndices[{table, axis}];
    if (last)
      return last;
    Expr size = outside.dim(table, axis);
    if (!isPositive(size))
      require((size > 0) | hasNoPairs(),
              attention->getName().getStringRef() +
                  ": a table that a region reads is empty");
    return last = size - 1;
  }

  Expr hasNoPairs() {
    Sequences sequences(outside, attention);
    Expr least = outside.dim(attention.getQuery(), kHeads);
    for (Expr size :
         {sequences.count, sequences.queries.capacity, sequences.keys.capacity})
      least = min(least, size);
    return eq(least, 0);
  }

  AttentionOpInterface attention;
  Emitter outside;
  DenseMap<std::pair<Value, int64_t>, Value> lastIndices;
};

} // namespace

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

/// Runs both sides of `branch` and selects between their results.
static void flatten(scf::IfOp branch) {
  Emitter e(branch);
  Expr condition = e(branch.getCondition());
  auto run = [&](Region &side, bool taken) {
    // A loop might not end for the pairs that the branch kept from it.
    side.walk([&](scf::ConditionOp next) {
      Emitter inLoop(next);
      Expr active = taken ? inLoop(condition) : ~inLoop(condition);
      next.getConditionMutable().set(active & inLoop(next.getCondition()));
    });
    return e.inlineBlock(side.front(), {});
  };
  if (branch.getNumResults() != 0) {
    Exprs ifTrue = run(branch.getThenRegion(), true);
    Exprs ifFalse = run(branch.getElseRegion(), false);
    for (auto [result, a, b] : llvm::zip(branch.getResults(), ifTrue, ifFalse))
      result.replaceAllUsesWith(select(condition, a, b));
  }
  branch.erase();
}

LogicalResult guardRegions(AttentionOpInterface attention) {
  if (failed(convertToArith(attention)))
    return failure();
  hoistTables(attention);
  for (Region &region : attention->getRegions()) {
    auto verify = [](Operation *op) { return WalkResult(verifySupported(op)); };
    if (region.walk<WalkOrder::PreOrder>(verify).wasInterrupted())
      return failure();
  }

  ReadGuard guardRead(attention);
  for (Operation *op : getNestedOps(attention)) {
    dropPoisonFlags(op);
    TypeSwitch<Operation *>(op)
        .Case<tensor::ExtractOp, memref::LoadOp>([&](auto read) {
          guardRead(read, lookOutside(attention, read.getOperand(0)),
                    read.getIndicesMutable());
        })
        .Case<arith::DivSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp,
              arith::RemSIOp>(guardSignedDivision)
        .Case<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(
            guardUnsignedDivision)
        .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(guardShift)
        .Case<arith::FPToSIOp, arith::FPToUIOp>(guardFloatToInteger)
        .Case<math::IPowIOp>(guardPower)
        .Case<scf::ForOp>(guardStep)
        .Case<scf::IfOp>(flatten);
  }
  auto backward = dyn_cast<AttentionBackwardOp>(*attention);
  return backward ? verifyDifferentiable(backward) : success();
}

} // namespace mlir::flashmsa
