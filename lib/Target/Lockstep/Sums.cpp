//===- Sums.cpp - Tiles that blocks add to memory -------------------------===//
//
// `tile.accumulate` keeps a thread's elements side by side, for atomics that
// add four at once. These chips add one, and need the threads side by side for
// a warp to cover whole cache lines. So the buffer changes its order.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using namespace mlir::flashmsa::tile;

/// The row and the column whose `getAccumulatedOffset` this is.
static std::pair<Expr, Expr> findAccumulated(Expr offset, int64_t columns) {
  Expr block = udiv(offset, 128), thread = urem(udiv(offset, 4), 32);
  return {udiv(block, columns / 8) * 16 + urem(udiv(offset, 2), 2) * 8 +
              udiv(thread, 4),
          urem(block, columns / 8) * 8 + urem(thread, 4) * 2 + urem(offset, 2)};
}

/// The thread and the register that hold a position along an axis.
static std::pair<Expr, Expr> findHolder(Expr position, ArrayRef<Digit> digits) {
  Expr thread = position.getEmitter().constant(position.getType(), 0),
       reg = thread;
  int64_t weight = 1;
  for (Digit digit : digits) {
    Expr value = urem(position, digit.size);
    position = udiv(position, digit.size);
    if (digit.isRegister())
      reg = reg + value * std::exchange(weight, weight * digit.size);
    else
      thread = thread + value * digit.threadStride;
  }
  return {thread, reg + position * weight};
}

static void redirect(memref::LoadOp load, Type tile, int64_t threads) {
  Emitter e(load);
  OpOperand &last = load->getOpOperands().back();
  auto [row, column] =
      findAccumulated(e(last.get()).to(e.getI32Type()), getShape(tile).columns);
  auto [rowThread, rowRegister] =
      findHolder(row, getLayout(tile).getRowDigits());
  auto [columnThread, columnRegister] =
      findHolder(column, getLayout(tile).getColumnDigits());
  Expr reg =
      rowRegister * Fragment::getRegisters(tile).columns + columnRegister;
  last.set(
      (reg * threads + rowThread + columnThread).toUnsigned(e.getIndexType()));
  load.removeAlignmentAttr();
}

/// The order does not matter to the ops that together clear a buffer.
static bool clears(Operation *op) {
  auto store = dyn_cast<vector::StoreOp>(op);
  return isa<gpu::MemsetOp>(op) ||
         (store && matchPattern(store.getValueToStore(), m_PosZeroFloat()));
}

LogicalResult lockstep::reorderSums(const Kernel &kernel, AccumulateOp op) {
  Value buffer = op.getBuffer();
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  if (!buffer.getDefiningOp<memref::AllocOp>())
    return op.emitOpError()
           << "needs a buffer of the function's own on " << kernel.chip.name;

  auto users = llvm::to_vector(buffer.getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    if (isa<memref::CastOp>(user))
      llvm::append_range(users, user->getUsers());
    else if (auto load = dyn_cast<memref::LoadOp>(user))
      redirect(load, op.getValue().getType(), kernel.threads);
    else if (user != op && !isa<memref::DimOp>(user) && !clears(user))
      return user->emitOpError()
             << "uses a buffer of 'tile.accumulate', whose order "
             << kernel.chip.name << " changes";
  }
  return success();
}

void lockstep::lowerAccumulate(Emitter &e, const Kernel &kernel,
                               AccumulateOp op, ValueRange elements) {
  const HostView &view = kernel.views.at(op.getBuffer());
  Expr address =
      e(view.address) + (emitThreadId(e) * 4).toUnsigned(e.getIndexType());
  for (auto [index, stride] : llvm::zip(op.getIndices(), view.strides))
    address = address + e(index) * e(stride);
  for (auto [n, element] : llvm::enumerate(elements))
    LLVM::AtomicRMWOp::create(e, LLVM::AtomicBinOp::fadd,
                              toGlobalPointer(address + n * kernel.threads * 4),
                              element, LLVM::AtomicOrdering::monotonic,
                              kernel.chip.getAtomicScope());
}
