//===- Votes.cpp - What the lanes of a warp find out together -------------===//

#include "Lowering.h"

#include "flashmsa/Target/GPU/Steps.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using namespace mlir::flashmsa::tile;

static Expr vote(Expr bit, NVVM::VoteSyncKind kind, Type type) {
  Emitter &e = bit.getEmitter();
  return e.make<NVVM::VoteSyncOp>(type, e.i32(-1), bit, kind);
}

static Replacement lowerAny(Emitter &e, const Kernel &, AnyOp op,
                            Operands<AnyOp> operands) {
  Expr any = e.i1(false);
  for (Expr piece : e.wrap(operands.getRows()))
    any = any | ne(piece, 0);
  return {{vote(any, NVVM::VoteSyncKind::any, op.getType())}};
}

static Replacement lowerBallot(Emitter &e, const Kernel &, BallotOp op,
                               Operands<BallotOp> operands) {
  return {{vote(e(operands.getBit()[0]), NVVM::VoteSyncKind::ballot,
                op.getType())}};
}

static Expr ballot(Expr bit) {
  return vote(bit, NVVM::VoteSyncKind::ballot, bit.getEmitter().getI32Type());
}

static Expr readKey(Expr key, Expr lane) {
  Type type = key.getType(), i32 = key.getEmitter().getI32Type();
  auto half = [&](Expr x) {
    return readLane(x.to(i32), lane).toUnsigned(type);
  };
  return type.isInteger(64) ? half(key) | half(key >> 32) << 32 : half(key);
}

/// `first` for 0 and `second` for 1. A select would keep a predicate alive
/// through the step, which ptxas then spills.
static Expr choose(Expr bit, Expr first, Expr second) {
  return callIntrinsic("llvm.nvvm.prmt", first.getType(),
                       {first, second, bit * 0x4444 + 0x3210});
}

/// The four lanes of a row have a pattern each, of at most 32 bits. Laid end to
/// end, those fill a few words, and each lane takes one column of every word.
/// So a ballot for each word compares all columns with one key. That is done
/// for each distinct key among the warp's 16 rows, which seldom have more than
/// two.
static Replacement lowerMatch(Emitter &e, const Kernel &kernel, MatchOp op,
                              Operands<MatchOp> operands) {
  constexpr int64_t kLanesInRow = 4;
  Type i32 = e.getI32Type();
  Expr lane = e(kernel.lane);
  int64_t used = Fragment::getRegisters(op.getType()).columns;
  auto room = std::max(static_cast<int64_t>(llvm::PowerOf2Ceil(used)),
                       kWarpSize / kLanesInRow);

  Exprs columns;
  for (int64_t first = 0; first < kLanesInRow * room; first += kWarpSize) {
    Expr owner = udiv(first + lane, room), nth = urem(lane, room);
    if (used < room)
      nth = min(nth, used - 1);
    Expr column = e(operands.getFirst()[0]).to(i32) +
                  (udiv(nth, 2) * (2 * kLanesInRow) + owner * 2 + urem(nth, 2));
    column = e.make<arith::MinUIOp>(column, e.i32(INT32_MAX));
    columns.push_back(e.inlineBlock(op.getBody().front(),
                                    column.toUnsigned(e.getIndexType()))[0]);
  }
  auto compare = [&](Expr key) {
    Expr start = urem(lane, kLanesInRow) * room;
    Exprs words;
    for (Expr column : columns)
      words.push_back(ballot(eq(column, key)));
    for (size_t half = words.size() / 2; half; half /= 2)
      for (size_t n : llvm::seq(half))
        words[n] = choose(udiv(start, half * kWarpSize) & 1, words[n],
                          words[n + half]);
    return ushr(words[0], urem(start, kWarpSize));
  };

  // The loop carries whether each of the thread's rows is left, and its bits.
  Exprs keys = e.wrap(operands.getKeys());
  auto step = [&](ArrayRef<Expr> x) {
    Expr leader = e.make<math::CountTrailingZerosOp>(ballot(x[0] | x[1]));
    Expr key = readKey(select(x[0], keys[0], keys[1]), leader);
    Expr bits = compare(key);
    Exprs next(x);
    for (size_t row : {0, 1}) {
      next[row] = x[row] & ne(keys[row], key);
      next[2 + row] = select(eq(keys[row], key), bits, x[2 + row]);
    }
    return Emitter::Step{
        vote(next[0] | next[1], NVVM::VoteSyncKind::any, e.getI1Type()), next};
  };
  Exprs rows(2);
  if (matchPattern(keys[0], m_Constant()) && keys[0] == keys[1])
    rows.assign(2, compare(keys[0]));
  else
    rows = Exprs(
        ArrayRef(e.doWhile({e.i1(true), e.i1(true), e.i32(0), e.i32(0)}, step))
            .take_back(2));

  SmallVector<Value> pieces;
  for (Expr bits : rows)
    pieces.push_back(bits & ushr(e.i32(-1), kWarpSize - used));
  return {pieces};
}

void hopper::populateVotePatterns(KernelPatterns &patterns) {
  patterns.add<AnyOp>(lowerAny);
  patterns.add<BallotOp>(lowerBallot);
  patterns.add<MatchOp>(lowerMatch, [](MatchOp op) {
    return Fragment::getRegisters(op.getType()).rows == 2 &&
           getShape(op.getType()).columns <= kMatchedColumns;
  });
}
