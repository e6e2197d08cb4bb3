//===- ShapeSlice.cpp - What a function computes from shapes alone --------===//

#include "ShapeSlice.h"

#include "EntryPoints.h"
#include "flashmsa/Support/Inputs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace mlir::flashmsa {

ShapeSlice::ShapeSlice(Emitter &e, func::FuncOp function, ValueRange arguments)
    : e(e), function(function) {
  copies.map(function.getArguments(), arguments);
}

Value ShapeSlice::get(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && !copies.contains(value) && !refused.contains(op) && !copyOp(op))
    refused.insert(op);
  return copies.lookupOrNull(value);
}

ShapeSlice ShapeSlice::within(scf::ForOp loop, Value counter) const {
  ShapeSlice inner = *this;
  inner.refused.clear();
  inner.map(loop.getInductionVar(), counter);
  return inner;
}

LogicalResult ShapeSlice::repeat(cf::AssertOp check) {
  if (check->getParentOp() != function || !get(check.getArg()))
    return failure();
  e.clone(*check, copies);
  return success();
}

bool ShapeSlice::copyAll(ValueRange values) {
  return llvm::all_of(values, [&](Value value) { return bool(get(value)); });
}

/// Whether `op` asks the runtime for a property of the device or a handle.
static bool isDeviceQuery(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  return call && call.getCallee().starts_with(kRuntimePrefix) &&
         call.getNumResults() == 1 && call.getType(0).isInteger(64);
}

bool ShapeSlice::copyOp(Operation *op) {
  // An allocation keeps its shape and loses its memory.
  if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
    if (!alloc.getType().getLayout().isIdentity() ||
        !copyAll(alloc.getDynamicSizes()))
      return false;
    auto sizes = llvm::map_to_vector(alloc.getDynamicSizes(),
                                     [&](Value size) { return get(size); });
    Value nothing = ub::PoisonOp::create(
        e, MemRefType::get(ShapedType::kDynamic, e.getI8Type()));
    map(alloc,
        memref::ViewOp::create(e, alloc.getType(), nothing, e.index(0), sizes));
    return true;
  }

  // A branch that does work may still yield buffers whose shapes are known.
  if (auto branch = dyn_cast<scf::IfOp>(op);
      branch && !isMemoryEffectFree(op)) {
    Value condition = get(branch.getCondition());
    for (auto [result, a, b] :
         llvm::zip(branch.getResults(), branch.thenYield().getResults(),
                   branch.elseYield().getResults()))
      if (condition && copyAll({a, b}))
        map(result, select(e(condition), e(get(a)), e(get(b))));
    return false;
  }

  // A division in a loop or a branch must not trap where that would not run.
  bool alwaysRuns = op->getParentOp() == function;
  if (!alwaysRuns &&
      isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op)) {
    if (!copyAll(op->getOperands()))
      return false;
    Value divisor = get(op->getOperand(1));
    divisor = e.make<arith::MaxUIOp>(divisor, e.constant(divisor.getType(), 1));
    e.clone(*op, copies)->setOperand(1, divisor);
    return true;
  }
  if (!isDeviceQuery(op) && !(alwaysRuns ? isMemoryEffectFree(op) : isPure(op)))
    return false;
  if (!copyAll(getInputs(op)))
    return false;
  e.clone(*op, copies);
  return true;
}

} // namespace mlir::flashmsa
