//===- Ledger.cpp - The record of the points that are split ---------------===//

#include "flashmsa/Dialect/Tile/IR/Ledger.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

static constexpr std::array kFields = {&Ledger::Row::batch, &Ledger::Row::head,
                                       &Ledger::Row::tile, &Ledger::Row::part,
                                       &Ledger::Row::parts};

/// One point sets the time if it takes longer than a block's share of all. That
/// is judged here from shapes, for a large GPU and a thin mask.
Ledger Ledger::create(Expr points, Expr steps, bool areEqual) {
  constexpr int64_t kBlocks = 144, kThinSteps = 6;
  // Fewer steps take no longer than the launches that would split them.
  constexpr int64_t kLeastSteps = 17;
  Emitter &e = points.getEmitter();
  Expr pays = (points > 0) & (steps >= kLeastSteps) &
              (areEqual ? points < kBlocks
                        : udiv(points, kBlocks / kThinSteps) < steps);
  Value buffer = e.allocate(select(pays, e.index(2 * kBlocks), 0) + 1,
                            kFields.size(), e.getI32Type());
  // A launch can overlap with the next one, and a fill cannot.
  e.parallel({select(pays, e.dim(buffer, 0), 0), e.dim(buffer, 1)},
             [&](ArrayRef<Expr> at) {
               memref::StoreOp::create(e, e.i32(0), buffer, toValues(at));
             });
  return {e, buffer};
}

Ledger::Row Ledger::load(Expr slot) const {
  Row row;
  for (auto [n, field] : llvm::enumerate(kFields))
    row.*field =
        e.make<memref::LoadOp>(
             buffer, ValueRange{slot + 1, e.index(static_cast<int64_t>(n))})
            .toUnsigned(e.getIndexType());
  return row;
}

void Ledger::store(Expr slot, Row row) const {
  for (auto [n, field] : llvm::enumerate(kFields))
    memref::StoreOp::create(
        e, (row.*field).to(e.getI32Type()), buffer,
        ValueRange{slot + 1, e.index(static_cast<int64_t>(n))});
}

Expr Ledger::load(Tally tally) const {
  return e.make<memref::LoadOp>(buffer, ValueRange{e.index(0), e.index(tally)});
}

Expr Ledger::add(Tally tally, Expr amount) const {
  return e.make<memref::AtomicRMWOp>(arith::AtomicRMWKind::addi, amount, buffer,
                                     ValueRange{e.index(0), e.index(tally)});
}
