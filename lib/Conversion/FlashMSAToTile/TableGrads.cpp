//===- TableGrads.cpp - Gradients of what a score region reads ------------===//

#include "TableGrads.h"

#include "Buffers.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using Kind = arith::AtomicRMWKind;

constexpr double kSteps = 0x1p29;

static void clear(Emitter &e, Value buffer) {
  forEachElement(e, buffer, [&](ArrayRef<Expr> at) {
    memref::StoreOp::create(e, e.constant(getElementTypeOrSelf(buffer), 0),
                            buffer, toValues(at));
  });
}

TableGrad::TableGrad(Emitter &e, Value gradient, Type type)
    : e(e), gradient(gradient), sums(gradient) {
  if (type.isInteger())
    largest = e.allocate({}, {}, e.getI32Type());
  if (!type.isF32())
    sums = e.allocate(getSizes(e, gradient), {}, type);
  if (largest)
    clear(e, largest);
  clear(e, sums);
}

/// The bits of magnitudes are in their order, with NaN last.
void TableGrad::measure(Expr term) {
  if (largest)
    memref::AtomicRMWOp::create(
        e, Kind::maxs, e.make<arith::BitcastOp>(e.getI32Type(), abs(term)),
        largest, ValueRange());
}

/// Never 0. If a term is not finite, nor is this, and then nor is any sum.
Expr TableGrad::loadQuantum() {
  Expr bits = e.make<memref::LoadOp>(largest, ValueRange());
  return fma(e.make<arith::BitcastOp>(e.getF32Type(), bits), 1 / kSteps,
             0x1p-120);
}

void TableGrad::add(ArrayRef<Expr> indices, Expr term) {
  Type type = getElementTypeOrSelf(sums);
  if (!largest) {
    memref::AtomicRMWOp::create(e, Kind::addf, term.to(type), sums,
                                toValues(indices));
    return;
  }
  Expr steps = clamp(term * (1 / loadQuantum()), -2 * kSteps, 2 * kSteps);
  Expr count = e.make<math::RoundEvenOp>(steps).to(e.getI32Type());
  memref::AtomicRMWOp::create(e, Kind::addi, count.to(type), sums,
                              toValues(indices));
}

void TableGrad::finish() {
  if (sums == gradient)
    return;
  forEachElement(e, gradient, [&](ArrayRef<Expr> at) {
    Expr sum = e.make<memref::LoadOp>(sums, toValues(at)).to(e.getF32Type());
    memref::StoreOp::create(e, largest ? sum * loadQuantum() : sum, gradient,
                            toValues(at));
  });
}
