//===- Intervals.cpp - Emits a predicate evaluated on intervals -----------===//

#include "flashmsa/Analysis/MaskAnalysis.h"

#include "flashmsa/Support/Inputs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::flashmsa;
using Transfer = MaskAnalysis::Transfer;

/// The most entries of a table that one lookup scans.
constexpr int64_t kMaxScan = 16;

namespace {

class Evaluator {
public:
  Evaluator(Emitter &e, StaticRanges &ranges) : e(e), ranges(ranges) {}

  void set(Value value, Interval interval) { intervals[value] = interval; }
  /// A value from outside the predicate is a single point.
  Interval get(Value value) {
    return intervals.lookup_or(value, Interval{e(value), e(value)});
  }
  void evaluate(Operation *op, Transfer transfer);

private:
  Expr isPoint(Value value);
  Expr areInputsPoints(Operation *op);
  Interval everything(Type type);
  Interval choose(Expr condition, Interval a, Interval b);
  Exprs cloneAt(Operation *op, Expr Interval::*end);
  Expr cloneWith(Operation *op, ArrayRef<Expr> operands);
  Interval unlessWrapped(Operation *op, Interval result,
                         function_ref<Expr()> wrapped);

  Interval bound(Operation *op, Transfer transfer, Interval a, Interval b);
  Interval multiply(Operation *op, Interval a, Interval b);
  Interval compare(arith::CmpIPredicate kind, Interval a, Interval b);
  Interval lookup(Operation *op);
  void evaluateOpaque(Operation *op);
  void confine(Value value);

  Emitter &e;
  StaticRanges &ranges;
  DenseMap<Value, Interval> intervals;
  /// A float has no bounds. It has one value, which counts if its flag is set.
  DenseMap<Value, Expr> floatIsKnown;
};

} // namespace

static Expr lower(Expr a, Expr b) { return isFlag(a) ? a & b : min(a, b); }
static Expr higher(Expr a, Expr b) { return isFlag(a) ? a | b : max(a, b); }
static Interval hull(Interval a, Interval b) {
  return {lower(a.low, b.low), higher(a.high, b.high)};
}
static Interval negate(Interval flag) { return {~flag.high, ~flag.low}; }

static Interval differ(Interval a, Interval b) {
  if (isFlag(a.low))
    return {(a.low & ~b.high) | (b.low & ~a.high),
            (a.high & ~b.low) | (b.high & ~a.low)};
  return {(a.high < b.low) | (b.high < a.low),
          (a.low < b.high) | (b.low < a.high)};
}

static Interval magnitude(Interval a) {
  return {max(max(a.low, -a.high), 0), max(a.high, -a.low)};
}

/// The sign of a truncated remainder is the dividend's, and within one period
/// it rises with the dividend.
static Interval remainder(Interval a, Expr divisor) {
  Expr onePeriod = eq(a.low / divisor, a.high / divisor);
  Expr most = select(divisor < 0, ~divisor, divisor - 1);
  return {select(onePeriod, a.low % divisor, select(a.low < 0, -most, 0)),
          select(onePeriod, a.high % divisor, select(a.high > 0, most, 0))};
}

Expr Evaluator::isPoint(Value value) {
  if (auto known = floatIsKnown.find(value); known != floatIsKnown.end())
    return known->second;
  Interval interval = get(value);
  return interval.low == interval.high ? e.i1(true)
                                       : eq(interval.low, interval.high);
}

Expr Evaluator::areInputsPoints(Operation *op) {
  Expr all = e.i1(true);
  for (Value input : getInputs(op))
    all = all & isPoint(input);
  return all;
}

Interval Evaluator::everything(Type type) {
  if (type.isInteger(1))
    return {e.i1(false), e.i1(true)};
  APInt least =
      APInt::getSignedMinValue(ConstantIntRanges::getStorageBitwidth(type));
  Expr low = e.make<arith::ConstantOp>(e.getIntegerAttr(type, least));
  return {low, ~low};
}

Interval Evaluator::choose(Expr condition, Interval a, Interval b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}

Exprs Evaluator::cloneAt(Operation *op, Expr Interval::*end) {
  IRMapping mapping;
  for (Value input : getInputs(op))
    mapping.map(input, Value(get(input).*end));
  return e.wrap(e.clone(*op, mapping)->getResults());
}

Expr Evaluator::cloneWith(Operation *op, ArrayRef<Expr> operands) {
  Operation *copy = e.clone(*op);
  copy->setOperands(toValues(operands));
  return e(copy->getResult(0));
}

/// On single values, a result that has wrapped is still the right one.
Interval Evaluator::unlessWrapped(Operation *op, Interval result,
                                  function_ref<Expr()> wrapped) {
  if (ranges.cannotWrap(op))
    return result;
  return choose(wrapped() & ~areInputsPoints(op),
                everything(result.low.getType()), result);
}

Interval Evaluator::multiply(Operation *op, Interval a, Interval b) {
  Interval result{a.low * b.low, a.low * b.low};
  for (Expr corner : {a.low * b.high, a.high * b.low, a.high * b.high})
    result = hull(result, {corner, corner});
  if (op->getOperand(0) == op->getOperand(1))
    result.low = select((a.low < 0) & (a.high > 0), 0, result.low);

  return unlessWrapped(op, result, [&] {
    Expr wrapped = e.i1(false);
    for (Expr x : {a.low, a.high}) {
      for (Expr y : {b.low, b.high}) {
        auto product = arith::MulSIExtendedOp::create(e, x, y);
        Expr low = e(product.getLow()), high = e(product.getHigh());
        wrapped = wrapped | select(low < 0, ne(high, -1), ne(high, 0));
      }
    }
    return wrapped;
  });
}

Interval Evaluator::compare(arith::CmpIPredicate kind, Interval a, Interval b) {
  auto less = [](Interval x, Interval y) {
    return Interval{x.high < y.low, x.low < y.high};
  };
  using Kind = arith::CmpIPredicate;
  switch (kind) {
  case Kind::eq:
    return negate(differ(a, b));
  case Kind::ne:
    return differ(a, b);
  case Kind::slt:
  case Kind::ult:
    return less(a, b);
  case Kind::sgt:
  case Kind::ugt:
    return less(b, a);
  case Kind::sge:
  case Kind::uge:
    return negate(less(a, b));
  case Kind::sle:
  case Kind::ule:
    return negate(less(b, a));
  }
  llvm_unreachable("unknown comparison");
}

Interval Evaluator::lookup(Operation *op) {
  Interval unknown = everything(op->getResult(0).getType());
  auto box = llvm::map_to_vector(op->getOperands(),
                                 [&](Value operand) { return get(operand); });
  Expr entries = e.index(1);
  for (Interval axis : box)
    if (axis.low != axis.high)
      entries = entries * (min(axis.high - axis.low, kMaxScan) + 1);

  Exprs operands;
  std::function<Exprs(ArrayRef<Expr>)> scan = [&](ArrayRef<Expr> seen) {
    if (operands.size() == box.size()) {
      Expr entry = cloneWith(op, operands);
      return Exprs{lower(seen[0], entry), higher(seen[1], entry)};
    }
    auto visit = [&](Expr index, ArrayRef<Expr> before) {
      operands.push_back(index);
      Exprs after = scan(before);
      operands.pop_back();
      return after;
    };
    Interval axis = box[operands.size()];
    return axis.low == axis.high
               ? visit(axis.low, seen)
               : e.forLoop(axis.low, axis.high + 1, 1, seen, visit);
  };
  Exprs found = e.ifElse(
      entries <= kMaxScan, [&] { return scan({unknown.high, unknown.low}); },
      [&] { return Exprs{unknown.low, unknown.high}; });
  return {found[0], found[1]};
}

Interval Evaluator::bound(Operation *op, Transfer transfer, Interval a,
                          Interval b) {
  switch (transfer) {
  case Transfer::Increasing:
    return {cloneAt(op, &Interval::low)[0], cloneAt(op, &Interval::high)[0]};
  case Transfer::Xor:
    return differ(a, b);
  case Transfer::Add: {
    Interval sum{a.low + b.low, a.high + b.high};
    return unlessWrapped(op, sum, [&] {
      return ((sum.low < a.low) ^ (b.low < 0)) |
             ((sum.high < a.high) ^ (b.high < 0));
    });
  }
  case Transfer::Subtract: {
    Interval difference{a.low - b.high, a.high - b.low};
    return unlessWrapped(op, difference, [&] {
      return ((difference.low < a.low) ^ (b.high > 0)) |
             ((difference.high < a.high) ^ (b.low > 0));
    });
  }
  case Transfer::Multiply:
    return multiply(op, a, b);
  case Transfer::Divide: {
    Expr first = cloneAt(op, &Interval::low)[0];
    Expr last = cloneAt(op, &Interval::high)[0];
    return {min(first, last), max(first, last)};
  }
  case Transfer::Remainder:
    return remainder(a, b.low);
  case Transfer::Abs:
    // The least value is its own negation.
    return choose(eq(a.low, everything(a.low.getType()).low),
                  everything(a.low.getType()), magnitude(a));
  case Transfer::Compare:
    return compare(cast<arith::CmpIOp>(op).getPredicate(), a, b);
  case Transfer::Select: {
    Interval c = get(op->getOperand(2));
    return hull(choose(a.high, b, c), choose(a.low, b, c));
  }
  case Transfer::Lookup:
    return lookup(op);
  case Transfer::Uniform:
  case Transfer::Opaque:
    break;
  }
  llvm_unreachable("not a transfer on intervals");
}

/// The op runs only on true values: the end of a loose interval could be an
/// index or a divisor that the predicate's own guards rule out.
void Evaluator::evaluateOpaque(Operation *op) {
  Expr known = areInputsPoints(op);
  Exprs points = e.ifElse(
      known, [&] { return cloneAt(op, &Interval::low); },
      [&] {
        return llvm::map_to_vector<4>(op->getResultTypes(), [&](Type type) {
          return e.constant(type, 0);
        });
      });
  for (auto [result, point] : llvm::zip(op->getResults(), points)) {
    if (result.getType().isIntOrIndex()) {
      set(result, choose(known, {point, point}, everything(result.getType())));
    } else {
      set(result, {point, point});
      floatIsKnown[result] = known;
    }
  }
}

/// Keeps the bounds on `value` within its static range. The transfers of its
/// users rely on that range to rule out overflow, on the bounds too.
void Evaluator::confine(Value value) {
  if (!value.getType().isIntOrIndex() || isFlag(value))
    return;
  ConstantIntRanges range = ranges.get(value);
  Interval interval = get(value);
  set(value, {max(interval.low, range.smin().getSExtValue()),
              min(interval.high, range.smax().getSExtValue())});
}

void Evaluator::evaluate(Operation *op, Transfer transfer) {
  if (transfer == Transfer::Opaque) {
    evaluateOpaque(op);
  } else if (transfer == Transfer::Uniform) {
    for (auto [result, point] :
         llvm::zip(op->getResults(), cloneAt(op, &Interval::low)))
      set(result, {point, point});
  } else {
    Interval a = get(op->getOperand(0));
    Interval b = op->getNumOperands() > 1 ? get(op->getOperand(1)) : a;
    set(op->getResult(0), bound(op, transfer, a, b));
  }
  if (transfer != Transfer::Uniform)
    for (Value result : op->getResults())
      confine(result);
}

Verdict MaskAnalysis::emitVerdict(Expr batch, Expr head, const Side &rows,
                                  const Side &columns) {
  Emitter &e = batch.getEmitter();
  if (exhausted)
    return {e.i1(true), e.i1(false)};

  Evaluator evaluator(e, ranges);
  std::array<Interval, 4> coordinates = {
      {{batch, batch}, {head, head}, rows.positions, columns.positions}};
  for (auto [argument, interval] :
       llvm::zip_equal(predicate.getArguments(), coordinates))
    evaluator.set(argument, interval);
  for (auto [values, side] : llvm::zip(summaries, std::array{&rows, &columns}))
    for (auto [value, interval] : llvm::zip_equal(values, side->summaries))
      evaluator.set(value, interval);

  for (Operation *op : evaluated)
    evaluator.evaluate(op, transfers.at(op));
  Interval result = evaluator.get(getResult());
  return {result.high, result.low};
}
