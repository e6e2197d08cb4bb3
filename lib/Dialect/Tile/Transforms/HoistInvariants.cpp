//===- HoistInvariants.cpp - Moves uniform scalars to the host ------------===//

#include "PassDetail.h"

namespace mlir::flashmsa::tile {
#define GEN_PASS_DEF_TILEHOISTINVARIANTS
#include "flashmsa/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace mlir::flashmsa::tile

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

static LogicalResult hoistInvariants(KernelOp kernel) {
  auto isOutside = [&](Value value) {
    return !kernel.getRegion().isAncestor(value.getParentRegion());
  };
  // `math` stays, since the host's library may round differently.
  kernel.walk([&](Operation *op) {
    if ((isa<arith::ArithDialect>(op->getDialect()) ||
         isa<memref::DimOp>(op)) &&
        isPure(op) && llvm::all_of(op->getOperands(), isOutside) &&
        llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>))
      op->moveBefore(kernel);
  });
  return success();
}

namespace {

struct HoistInvariants : tile::impl::TileHoistInvariantsBase<HoistInvariants> {
  void runOnOperation() override {
    if (failed(transformEach<KernelOp>(getOperation(), hoistInvariants)))
      signalPassFailure();
  }
};

} // namespace
