//===- PackOperands.cpp - Copies what TMA cannot address ------------------===//

#include "BufferView.h"
#include "Hardware.h"

#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa::hopper {
#define GEN_PASS_DEF_HOPPERPACKOPERANDS
#include "flashmsa/Target/NVIDIA/Passes.h.inc"
} // namespace mlir::flashmsa::hopper

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;

constexpr int64_t kAlignment = 16;
constexpr int64_t kStrideLimit = int64_t{1} << 40;

static Expr isAddressable(const BufferView &view) {
  Expr fine = eq(urem(view.address, kAlignment), 0) &
              ((view.sizes.back() <= 1) | eq(view.strides.back(), 1));
  for (auto [size, stride] :
       llvm::zip(ArrayRef(view.sizes).drop_back(), view.strides))
    fine =
        fine & ((size <= 1) |
                ((stride >= 0) & (stride < kStrideLimit / view.elementBytes) &
                 eq(urem(stride, kAlignment / view.elementBytes), 0)));
  return fine;
}

/// Returns `buffer`, or at run time a packed stand-in if TMA needs one.
static Value pack(tile::KernelOp kernel, Value buffer, bool isWritten) {
  Emitter e(kernel);
  Type element = cast<MemRefType>(buffer.getType()).getElementType();
  BufferView view(e, buffer);
  Expr packs = ~isAddressable(view);

  int64_t chunk = kAlignment / view.elementBytes;
  SmallVector<Value> strides(view.sizes.size(), e.index(1));
  Expr elements = ceilDiv(view.sizes.back(), chunk) * chunk;
  for (size_t axis = strides.size() - 1; axis-- > 0;) {
    strides[axis] = elements;
    elements = elements * view.sizes[axis];
  }
  Value storage =
      memref::AllocOp::create(e, MemRefType::get(ShapedType::kDynamic, element),
                              Value(select(packs, elements, 0)));

  SmallVector<int64_t> dynamic(strides.size(), ShapedType::kDynamic);
  auto type = MemRefType::get(
      dynamic, element,
      StridedLayoutAttr::get(e.getContext(), ShapedType::kDynamic, dynamic));
  Value packed = memref::ReinterpretCastOp::create(
      e, type, storage, Value(e.index(0)), toValues(view.sizes), strides);
  Value original = e.make<memref::CastOp>(type, buffer);
  Value chosen = arith::SelectOp::create(e, packs, packed, original);

  if (isWritten) {
    e.setInsertionPointAfter(kernel);
    std::swap(original, packed);
  }
  e.when(packs, [&] { memref::CopyOp::create(e, original, packed); });
  return chosen;
}

namespace {

struct PackOperands : hopper::impl::HopperPackOperandsBase<PackOperands> {
  void runOnOperation() override {
    getOperation()->walk([](tile::KernelOp kernel) {
      DenseMap<Value, Value> chosen;
      auto redirect = [&](OpOperand &use, bool isWritten) {
        if (kernel.getRegion().isAncestor(use.get().getParentRegion()))
          return;
        Value &replacement = chosen[use.get()];
        if (!replacement)
          replacement = pack(kernel, use.get(), isWritten);
        use.set(replacement);
      };
      kernel.walk([&](tile::PushOp push) {
        if (push.getRing().getType().getTile().getRows() > 1)
          redirect(push.getBufferMutable(), false);
      });
      kernel.walk([&](tile::StoreOp store) {
        if (store.getStaging())
          redirect(store.getBufferMutable(), true);
      });
    });
  }
};

} // namespace
