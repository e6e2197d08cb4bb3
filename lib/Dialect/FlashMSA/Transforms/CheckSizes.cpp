//===- CheckSizes.cpp - Run-time checks of dynamic sizes ------------------===//
//
// The numbers in comments are those of the constraints in AttentionOps.td.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/Limits.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h"
#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_GUARDPASS
#include "flashmsa/Dialect/FlashMSA/Transforms/Passes.h.inc"

namespace {

/// An operand or result, with the name that errors give it.
struct Named {
  std::string name;
  Value value;
};

/// Emits checks before one op.
class Checker : public Emitter {
public:
  explicit Checker(Operation *op) : Emitter(op), op(op) {}

  void check(Expr condition, const Twine &message) {
    require(condition, op->getName().getStringRef() + ": " + message);
  }

  /// Checks that `others` have the size of `first` along `axis`.
  void sameSize(Axis axis, const Named &first, ArrayRef<Named> others) {
    for (const Named &other : others) {
      if (isInferred(other.value, axis))
        continue;
      check(eq(dim(other.value, axis), dim(first.value, axis)),
            other.name + " and " + first.name + " differ in " +
                getAxisName(axis));
    }
  }

  /// Checks that `gradient`, if there is one, has the shape of `value`.
  void sameShape(const Named &value, Value gradient) {
    auto type = gradient ? cast<ShapedType>(gradient.getType()) : nullptr;
    for (int64_t axis : llvm::seq(type ? type.getRank() : 0))
      if (!isInferred(gradient, axis))
        check(eq(dim(gradient, axis), dim(value.value, axis)),
              value.name + " and its gradient differ in shape");
  }

private:
  /// The dynamic sizes of results follow from the operands.
  bool isInferred(Value value, int64_t axis) const {
    return value.getDefiningOp() == op &&
           cast<ShapedType>(value.getType()).isDynamicDim(axis);
  }

  Operation *op;
};

} // namespace

/// What gives the number of sequences, for errors.
static std::string describeSequences(AttentionOpInterface op) {
  return op.getClause(kQueryStarts)
             ? "cu_seqlens_q differ in the number of sequences"
             : "the query differ in batch size";
}

static void checkPages(Checker &e, AttentionOpInterface op) {
  Value table = op.getClause(kPageTable);
  Expr size = e.dim(op.getKey(), kLength), columns = e.dim(table, 1);
  e.check((size > 0) & eq(size & (size - 1), 0),
          "the size of a page is not a power of two");
  e.check(columns <= kMaxExtent / max(size, 1),
          "a row of page_table holds more than " + Twine(kMaxExtent) + " keys");
  e.check((e.dim(op.getKey(), kBatch) > 0) |
              eq(min(e.dim(table, 0), columns), 0),
          "page_table has entries, but the key has no pages");
}

// (11)
void checkSizes(AttentionOpInterface op, Clause clause) {
  Value tensor = op.getClause(clause);
  auto type = tensor ? dyn_cast<ShapedType>(tensor.getType()) : nullptr;
  if (!type)
    return;
  Checker e(op);
  Sequences sequences(e, op);
  if (clause == kQueryStarts) {
    e.check(eq(e.dim(tensor, 0), sequences.count + 1),
            "cu_seqlens_q needs from 1 to 2^31 entries");
    return;
  }
  for (auto [n, axis] : llvm::enumerate(getAxes(clause, type.getRank()))) {
    Expr size = e.dim(tensor, static_cast<int64_t>(n));
    auto expect = [&](Expr expected, const Twine &other) {
      Expr fits = eq(size, expected);
      e.check(broadcasts(clause) ? fits | eq(size, 1) : fits,
              getKeyword(clause) + " and " + other);
    };
    switch (axis) {
    case ClauseAxis::Sequences:
      expect(sequences.count, describeSequences(op));
      break;
    case ClauseAxis::Boundaries:
      expect(sequences.count + 1, describeSequences(op));
      break;
    case ClauseAxis::QueryHeads:
      expect(e.dim(op.getQuery(), kHeads), "the query differ in head count");
      break;
    case ClauseAxis::KeyHeads:
      expect(e.dim(op.getKey(), kHeads), "the key differ in head count");
      break;
    case ClauseAxis::Capacity:
      expect(sequences.keys.capacity, "the key differ in length");
      break;
    case ClauseAxis::Pages:
      checkPages(e, op);
      break;
    }
  }
}

// (2)
static void checkBatches(Checker &e, AttentionOpInterface op) {
  Expr queries = e.dim(op.getQuery(), kBatch),
       keys = e.dim(op.getKey(), kBatch);
  if (Value starts = op.getClause(kQueryStarts)) {
    e.check(eq(queries, 1), "the query is packed, but its batch size is not 1");
    queries = e.dim(starts, 0) - 1;
  }
  if (op.getClause(kKeyStarts))
    e.check(eq(keys, 1), "the key is packed, but its batch size is not 1");
  else if (!op.getClause(kPageTable))
    e.check(eq(keys, queries), "the key and " + describeSequences(op));
}

void checkSizes(AttentionOpInterface op) {
  Checker e(op);
  Named q{"the query", op.getQuery()}, k{"the key", op.getKey()},
      v{"the value", op.getValue()}, out{"the output", op.getOutput()},
      lse{"the log-sum-exp", op.getLse()};

  // (2), (3), (5), (7), (8): sizes that must agree.
  checkBatches(e, op);
  e.sameSize(kBatch, k, {v});
  e.sameSize(kBatch, q, {out, lse});
  e.sameSize(kHeads, k, {v});
  e.sameSize(kLength, k, {v});
  e.sameSize(kDim, q, {k});
  e.sameSize(kHeads, q, {out, lse});
  e.sameSize(kLength, q, {out, lse});
  e.sameSize(kDim, v, {out});

  // (4)
  Expr qHeads = e.dim(q.value, kHeads), kvHeads = e.dim(k.value, kHeads);
  e.check(eq(qHeads, qHeads / max(kvHeads, 1) * kvHeads),
          "the query's heads are not a whole multiple of the key's");

  // (5), (6): limits. The key's sizes are among these.
  for (const Named &data : {q, v}) {
    Expr dim = e.dim(data.value, kDim);
    e.check((dim >= 1) & (dim <= kMaxHeadDim),
            data.name + "'s dim is not from 1 to " + Twine(kMaxHeadDim));
    for (Axis axis : {kBatch, kHeads, kLength})
      e.check(e.dim(data.value, axis) <= kMaxExtent,
              data.name + "'s " + getAxisName(axis) + " is above " +
                  Twine(kMaxExtent));
  }

  for (Clause clause : kClauses)
    checkSizes(op, clause);

  // (12), (13), (14), (16)
  if (auto backward = dyn_cast<AttentionBackwardOp>(*op)) {
    e.sameShape(out, backward.getOutputGrad());
    e.sameShape(lse, backward.getLseGrad());
    e.sameShape(q, backward.getQueryGrad());
    e.sameShape(k, backward.getKeyGrad());
    e.sameShape(v, backward.getValueGrad());
    e.sameShape({"sinks", op.getClause(kSinks)}, backward.getSinksGrad());
    for (auto [n, value, gradient] :
         llvm::enumerate(op.getWrt(), backward.getWrtGrads()))
      e.sameShape({"'wrt' operand " + std::to_string(n), value}, gradient);
  }
}

void checkSizes(MergeOp op) {
  SmallVector<Named> outputs, lses;
  for (auto [n, output, lse] : llvm::enumerate(op.getOutputs(), op.getLses())) {
    outputs.push_back({"part " + std::to_string(n), output});
    lses.push_back({"the log-sum-exp of " + outputs.back().name, lse});
  }
  outputs.push_back({"the output", op.getOutput()});
  lses.push_back({"the log-sum-exp", op.getLse()});

  // (2), (3)
  Checker e(op);
  for (Axis axis : {kBatch, kHeads, kLength, kDim})
    e.sameSize(axis, outputs.front(), ArrayRef(outputs).drop_front());
  for (Axis axis : {kBatch, kHeads, kLength})
    e.sameSize(axis, outputs.front(), lses);
}

void checkSizes(RestoreOutputOp op) {
  Checker e(op);
  for (Axis axis : {kBatch, kHeads, kLength, kDim})
    e.sameSize(axis, {"the output", op.getOutput()},
               {{"the remainder", op.getRemainder()}});
}

/// Checks that the axes which one loop runs along have one size.
static void checkSizes(linalg::LinalgOp op) {
  Checker e(op);
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    SmallVector<std::pair<Value, unsigned>> axes;
    op.mapIterationSpaceDimToAllOperandDims(loop, axes);
    for (auto [a, b] : llvm::zip(axes, llvm::drop_begin(axes)))
      e.check(eq(e.dim(a.first, a.second), e.dim(b.first, b.second)),
              "the operands differ in size along loop " + Twine(loop));
  }
}

namespace {
struct GuardPass : impl::GuardPassBase<GuardPass> {
  void runOnOperation() override {
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isa<AttentionOpInterface, MergeOp, RestoreOutputOp,
               linalg::LinalgOp>(op))
        return WalkResult::advance();
      TypeSwitch<Operation *>(op)
          .Case<AttentionOpInterface, MergeOp, RestoreOutputOp,
                linalg::LinalgOp>([](auto op) { checkSizes(op); });
      if (auto attention = dyn_cast<AttentionOpInterface>(op);
          attention &&
          (failed(verifyLimits(attention)) || failed(guardRegions(attention))))
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::flashmsa
