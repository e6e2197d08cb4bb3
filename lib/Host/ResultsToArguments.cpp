//===- ResultsToArguments.cpp - Outputs that the caller owns --------------===//

#include "EntryPoints.h"
#include "ShapeSlice.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Host/Updates.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_RESULTSTOARGUMENTSPASS
#include "flashmsa/Host/Passes.h.inc"

static bool hasAnyStrides(MemRefType type) {
  return type == withAnyStrides(type);
}

static Value stripCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>()) {
    if (!isa<MemRefType>(cast.getSource().getType()))
      break;
    buffer = cast.getSource();
  }
  return buffer;
}

static bool acceptsAnyStrides(Operation *user) {
  if (auto cast = dyn_cast<memref::CastOp>(user)) {
    auto type = dyn_cast<MemRefType>(cast.getType());
    return type && hasAnyStrides(type);
  }
  return isa<linalg::LinalgOp, memref::CopyOp, memref::DimOp, memref::LoadOp,
             memref::StoreOp, func::ReturnOp>(user);
}

static LogicalResult deriveResultShapes(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  Emitter inFunction(exit);
  SmallVector<std::pair<size_t, Value>> sizes;
  for (auto [n, result] : llvm::enumerate(exit->getOperands())) {
    if (getUpdatedArgument(function, n))
      continue;
    auto type = cast<MemRefType>(result.getType());
    for (int64_t axis : llvm::seq(type.getRank()))
      sizes.emplace_back(n, inFunction.dim(result, axis));
  }

  FailureOr<func::FuncOp> query =
      createQuery(function, kResultShapesSuffix, sizes.size());
  if (failed(query))
    return failure();
  Emitter e(function.getLoc(), OpBuilder::atBlockEnd(&query->front()));
  ShapeSlice slice(e, function, query->getArguments());
  for (cf::AssertOp check : function.getOps<cf::AssertOp>())
    (void)slice.repeat(check);

  SmallVector<Value> copies;
  for (auto [n, size] : sizes)
    if (!copies.emplace_back(slice.get(size)))
      return emitError(exit->getLoc())
             << "the shape of result " << n << " depends on the contents of a "
             << "tensor; compute it from sizes and scalar arguments";
  func::ReturnOp::create(e, copies);
  return success();
}

/// Makes the function leave result `n` in a new argument.
static void moveToArgument(func::FuncOp function, unsigned n) {
  Operation *exit = function.front().getTerminator();
  auto type = cast<MemRefType>(function.getResultTypes()[n]);
  Value output = appendArgument(function, withAnyStrides(type), kResultAttr);

  Value result = stripCasts(exit->getOperand(n));
  auto alloc = result.getDefiningOp<memref::AllocOp>();
  bool inPlace = alloc && (hasAnyStrides(alloc.getType()) ||
                           llvm::all_of(alloc->getUsers(), acceptsAnyStrides));

  Emitter e(inPlace ? alloc : exit);
  for (int64_t axis : llvm::seq(type.getRank()))
    require(eq(e.dim(output, axis), e.dim(result, axis)),
            "result " + Twine(n) + " has the wrong size along axis " +
                Twine(axis));
  if (!inPlace) {
    memref::CopyOp::create(e, result, output);
    return;
  }
  alloc.replaceAllUsesWith(
      e.make<memref::CastOp>(withAnyStrides(alloc.getType()), output));
  alloc.erase();
}

/// Makes the function end by copying the results that update arguments to them,
/// unless they are already there.
static void updateArguments(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  Emitter e(exit);
  SmallVector<std::pair<Value, Value>> copies;
  for (auto [n, returned] : llvm::enumerate(exit->getOperands())) {
    Value argument = getUpdatedArgument(function, n);
    Value result = stripCasts(returned);
    if (!argument || result == argument)
      continue;
    auto type = cast<MemRefType>(argument.getType());
    SmallVector<Value> dynamicSizes;
    for (int64_t axis : llvm::seq(type.getRank())) {
      require(eq(e.dim(argument, axis), e.dim(result, axis)),
              "result " + Twine(n) + " and the argument that it updates " +
                  "differ in size along axis " + Twine(axis));
      if (type.isDynamicDim(axis))
        dynamicSizes.push_back(e.dim(argument, axis));
    }
    // Any other buffer may be part of an argument that is about to change.
    if (!result.getDefiningOp<memref::AllocOp>()) {
      Value saved = memref::AllocOp::create(
          e, MemRefType::get(type.getShape(), type.getElementType()),
          dynamicSizes);
      memref::CopyOp::create(e, std::exchange(result, saved), saved);
    }
    copies.emplace_back(result, argument);
  }
  for (auto [result, argument] : copies)
    memref::CopyOp::create(e, result, argument);
}

/// Chooses the layout of a temporary that leaves it open.
static void makeContiguous(memref::AllocOp alloc) {
  MemRefType type = alloc.getType();
  if (!hasAnyStrides(type))
    return;
  Emitter e(alloc);
  Value buffer = memref::AllocOp::create(
      e, MemRefType::get(type.getShape(), type.getElementType()),
      alloc.getDynamicSizes());
  alloc.replaceAllUsesWith(e.make<memref::CastOp>(type, buffer));
  alloc.erase();
}

static LogicalResult convertResults(func::FuncOp function) {
  if (failed(verifyEntryPoint(function)) || failed(verifyUpdates(function)))
    return failure();
  if (!llvm::all_of(function.getResultTypes(), llvm::IsaPred<MemRefType>))
    return emitError(function.getLoc(), "returns a tensor; bufferize it first");
  if (failed(deriveResultShapes(function)))
    return failure();

  unsigned results = function.getNumResults();
  for (unsigned n : llvm::seq(results))
    if (!getUpdatedArgument(function, n))
      moveToArgument(function, n);
  function.walk(makeContiguous);
  updateArguments(function);
  function.front().getTerminator()->setOperands({});
  return function.eraseResults(BitVector(results, true));
}

namespace {
struct ResultsToArgumentsPass
    : impl::ResultsToArgumentsPassBase<ResultsToArgumentsPass> {
  void runOnOperation() override {
    for (func::FuncOp function : getEntryPoints(getOperation()))
      if (failed(convertResults(function)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::flashmsa
