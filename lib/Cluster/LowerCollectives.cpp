//===- LowerCollectives.cpp - Sparse collectives as loops and exchanges ---===//
//
// There are two steps: `reduce` brings each chunk's entries to its owner, and
// `gather` brings each rank's entries to all. An all-reduce takes both.
// The host waits once, to read the contacts. By then those of an all-reduce
// have the counts of its first step, and bounds on those of its second.
//
//===----------------------------------------------------------------------===//

#include "Bounds.h"
#include "Messages.h"
#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_LOWERCOLLECTIVESPASS
#include "flashmsa/Cluster/Passes.h.inc"

using namespace cluster;
using runtime::Collective;
using runtime::SelectionKind;

namespace {

class CollectiveLowering {
public:
  template <typename Op>
  CollectiveLowering(Op op, Collective collective)
      : e(op), op(op), input(op.getInput()),
        element(op.getInput().getType().getElementType()),
        block(op.getBlockAttr().getInt()), length(e.dim(input, 0)),
        selection{e(op.getThreshold()), e(op.getTopK()), op.getMask()} {
    Expr communicator = e(op.getCommunicatorMutable().get());
    SelectionKind kind = selection.topK   ? SelectionKind::TopK
                         : selection.mask ? SelectionKind::Mask
                                          : SelectionKind::Threshold;
    group = {communicator, e.query("Rank", communicator),
             e.query("Ranks", communicator),
             e.spellSignature(collective,
                              {e.identify(element), length, e.index(block),
                               e.index(llvm::to_underlying(kind)),
                               e.query("ShapeHash", communicator)})};

    Expr count = ceilDiv(length, block);
    check(count <= kMaxExtent, "there are over " + Twine(kMaxExtent) +
                                   " entries; use a larger block");
    if (selection.mask)
      check(eq(e.dim(selection.mask, 0), count),
            "the mask needs an element for each entry");
    if (selection.topK)
      check(selection.topK >= 0, "top_k is negative");
    residual = e.allocateResult(input.getType(), length);
  }

  void reduceScatter() {
    check(eq(length % (group.ranks * block), 0),
          "the length is not a multiple of the block times the ranks");
    Value output = allocateOutput(length / group.ranks);
    Contacts contacts(e, group);
    Messages messages = scatter(contacts);
    messages.announce();
    contacts.read();
    messages.exchange();
    reduce(messages, output);
    finish(output);
  }

  void allGather() {
    Value output = allocateOutput(length * group.ranks);
    Contacts contacts(e, group);
    Messages messages = broadcast(contacts, input, selection, residual);
    messages.announce();
    contacts.read();
    messages.exchange();
    gather(messages, length, output);
    finish(output);
  }

  void allReduce() {
    bool isTopK = static_cast<bool>(selection.topK);
    Expr perChunk = cut(input, group.ranks).perChunk, share = perChunk * block;
    Value sums = e.allocate(share, {}, element),
          output = allocateOutput(length);
    Contacts contacts(e, group);
    Messages terms = scatter(contacts);
    terms.announce(isTopK ? group.ranks : Expr());
    if (isTopK)
      boundLargestSums(e, group, contacts);
    else
      boundAllSums(e, group, contacts, terms.getCompaction(), perChunk);
    contacts.read();
    terms.exchange();
    reduce(terms, sums);

    Selection chosen;
    Value rest;
    if (isTopK) {
      chosen.topK = getQuota(
          group, contacts.reduceOnHost(Contacts::kTheirCount, operator+));
      rest = e.allocate(share, {}, element);
    }
    Messages totals = broadcast(contacts, sums, chosen, rest);
    totals.exchangeWithinBounds();
    gather(totals, share, output);
    if (isTopK)
      addToResidual(rest);
    finish(output);
  }

private:
  /// `rest` is for this rank's chunk.
  void addToResidual(Value rest) {
    Expr share = e.dim(rest, 0);
    Expr start = group.rank * share;
    e.parallel(min(share, length - start), [&](ArrayRef<Expr> n) {
      Expr sum =
          toF32(e.load(residual, start + n[0])) + toF32(e.load(rest, n[0]));
      e.store(sum, residual, start + n[0]);
    });
  }

  void check(Expr condition, const Twine &message) {
    require(condition, op->getName().getStringRef() + ": " + message);
  }

  Entries cut(Value data, Expr chunks) {
    Expr size = e.dim(data, 0), count = ceilDiv(size, block);
    return {data, block, size, count, chunks, ceilDiv(count, chunks)};
  }

  Messages scatter(const Contacts &contacts) {
    return Messages(e, group, contacts, Messages::Kind::Scatter,
                    cut(input, group.ranks), selection, residual);
  }

  Messages broadcast(const Contacts &contacts, Value part,
                     const Selection &chosen, Value rest) {
    return Messages(e, group, contacts, Messages::Kind::Broadcast,
                    cut(part, e.index(1)), chosen, rest);
  }

  /// Fills `sums` with those of this rank's chunk.
  void reduce(const Messages &messages, Value sums) {
    Value wide =
        element.isF32() ? sums : e.allocate(e.dim(sums, 0), {}, e.getF32Type());
    e.clear(wide);
    messages.visitInOrder([&](Expr, Expr n, Expr x) {
      e.store(e.load(wide, n) + toF32(x), wide, n);
    });
    if (wide != sums)
      e.parallel(e.dim(sums, 0),
                 [&](ArrayRef<Expr> n) { e.store(e.load(wide, n), sums, n); });
  }

  /// Fills `output` with a part of `size` from each rank, as far as it goes.
  void gather(const Messages &messages, Expr size, Value output) {
    Expr total = e.dim(output, 0);
    e.clear(output);
    messages.visitTogether([&](Expr peer, Expr n, Expr x) {
      Expr at = peer * size + n;
      e.when((n < size) & (at < total), [&] { e.store(x, output, at); });
    });
  }

  Value allocateOutput(Expr size) {
    Value output = e.allocateFor(op->getResultTypes()[0], size);
    if (cast<ShapedType>(output.getType()).hasStaticShape())
      check(eq(e.dim(output, 0), size),
            "the output's length does not fit the input's and the ranks");
    return output;
  }

  void finish(Value output) {
    op->replaceAllUsesWith(
        ValueRange{e.toTensor(output), e.toTensor(residual)});
    op->erase();
  }

  ClusterEmitter e;
  Operation *op;
  Value input;
  Type element;
  int64_t block;
  Expr length;
  Selection selection;
  Group group;
  Value residual;
};

void lowerCollective(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([](SparseAllReduceOp op) {
        CollectiveLowering(op, Collective::AllReduce).allReduce();
      })
      .Case([](SparseReduceScatterOp op) {
        CollectiveLowering(op, Collective::ReduceScatter).reduceScatter();
      })
      .Case([](SparseAllGatherOp op) {
        CollectiveLowering(op, Collective::AllGather).allGather();
      });
}

struct LowerCollectivesPass
    : impl::LowerCollectivesPassBase<LowerCollectivesPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (failed(lowerHandles(
              function, CommunicatorType::get(&getContext()),
              llvm::IsaPred<SparseAllReduceOp, SparseReduceScatterOp,
                            SparseAllGatherOp>)))
        return signalPassFailure();
      function.walk(lowerCollective);
    }
  }
};

} // namespace
} // namespace mlir::flashmsa
