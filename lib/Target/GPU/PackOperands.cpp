//===- PackOperands.cpp - Copies what wide loads cannot address -----------===//

#include "flashmsa/Target/GPU/BufferView.h"
#include "flashmsa/Target/GPU/Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace mlir::flashmsa;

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

namespace {
/// A kernel that scatters, or runs in rounds, may leave some rows as they are.
enum class Use : uint8_t { Read, Write, Update };
} // namespace

/// Returns `buffer`, or at run time a packed stand-in if it needs one.
static Value pack(tile::KernelOp kernel, Value buffer, Use use) {
  Emitter e(kernel);
  Type element = cast<MemRefType>(buffer.getType()).getElementType();
  BufferView view(e, buffer);
  Expr packs = ~isAddressable(view), runs = e.i1(true);
  // A kernel with no blocks gets an empty stand-in, and nothing is copied.
  if (kernel.getBlocks()) {
    runs = e(kernel.getBlocks()) > 0;
    view.sizes.front() = select(runs, view.sizes.front(), 0);
  }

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

  auto copy = [&](Value from, Value to) {
    e.when(packs & runs, [&] { memref::CopyOp::create(e, from, to); });
  };
  if (use != Use::Write)
    copy(original, packed);
  e.setInsertionPointAfter(kernel);
  if (use != Use::Read)
    copy(packed, original);
  return chosen;
}

/// Puts in the type of a packed buffer that its rows are contiguous, which
/// gives each element of a row a constant offset.
static Value showUnitStride(tile::KernelOp kernel, Value buffer,
                            ArrayRef<int64_t> shape) {
  Emitter e(kernel);
  auto view = memref::ExtractStridedMetadataOp::create(e, buffer);
  SmallVector<OpFoldResult> sizes(view.getSizes()), strides(view.getStrides());
  strides.back() = e.getIndexAttr(1);
  if (ShapedType::isStatic(shape.back()))
    sizes.back() = e.getIndexAttr(shape.back());
  return memref::ReinterpretCastOp::create(e, view.getBaseBuffer(),
                                           view.getOffset(), sizes, strides);
}

void flashmsa::packOperands(tile::KernelOp kernel) {
  DenseMap<Value, Value> chosen;
  auto redirect = [&](OpOperand &operand, Use use) {
    Value buffer = operand.get();
    if (kernel.getRegion().isAncestor(buffer.getParentRegion()))
      return;
    Value &replacement = chosen[buffer];
    if (!replacement)
      replacement = pack(kernel, buffer, use);
    auto push = dyn_cast<tile::PushOp>(operand.getOwner());
    operand.set(
        isa<tile::GatherOp, tile::ScatterOp>(operand.getOwner()) ||
                (push && push.getList())
            ? showUnitStride(kernel, replacement,
                             cast<MemRefType>(buffer.getType()).getShape())
            : replacement);
  };
  kernel.walk([&](tile::PushOp push) {
    if (push.getRing().getType().getTile().getRows() > 1)
      redirect(push.getBufferMutable(), Use::Read);
  });
  kernel.walk([&](tile::GatherOp gather) {
    if (gather.getType().getDimSize(1) > 1)
      redirect(gather.getBufferMutable(), Use::Read);
  });
  kernel.walk([&](tile::StoreOp store) {
    if (!store.getStaging())
      return;
    auto loop = kernel->getParentOfType<LoopLikeOpInterface>();
    bool isInRounds = loop && loop.isDefinedOutsideOfLoop(store.getBuffer());
    redirect(store.getBufferMutable(), isInRounds ? Use::Update : Use::Write);
  });
  kernel.walk([&](tile::ScatterOp scatter) {
    if (scatter.getValue().getType().getDimSize(1) > 1)
      redirect(scatter.getBufferMutable(), Use::Update);
  });
}
