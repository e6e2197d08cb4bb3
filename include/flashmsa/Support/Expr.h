//===- Expr.h - Arithmetic and control flow, written as such ----*- C++ -*-===//
//
// A thin wrapper over OpBuilder, so that code which builds IR reads like the
// mathematics that it emits:
//
//   Emitter e(op);
//   Expr tiles = ceilDiv(e.dim(buffer, 2), 128);
//   e.when(tiles > 0, [&] { ... });
//
// Integer operators are signed, and everything folds as it is built. C++ leaves
// the order of a call's arguments open, so tests must not depend on the order
// of the ops within one expression.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_SUPPORT_EXPR_H
#define FLASHMSA_SUPPORT_EXPR_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/IRMapping.h"

#include <concepts>
#include <variant>

namespace mlir::flashmsa {

class Emitter;

/// A value, and the emitter that receives the arithmetic done on it.
class Expr : public Value {
public:
  Expr() = default;
  Expr(Emitter &emitter, Value value) : Value(value), emitter(&emitter) {}

  Emitter &getEmitter() const { return *emitter; }

  /// Converts to another element type. Integers are signed, except for i1.
  Expr to(Type element) const;
  /// Widens an integer with zeros, or narrows it.
  Expr toUnsigned(Type element) const;

private:
  Emitter *emitter = nullptr;
};

using Exprs = SmallVector<Expr, 4>;

SmallVector<Value> toValues(ArrayRef<Expr> exprs);

/// An operand: an Expr, or a literal that takes the type of the other operand.
struct Term {
  Term(Expr expr) : value(expr) {}
  Term(std::integral auto integer) : value(static_cast<int64_t>(integer)) {}
  Term(std::floating_point auto real) : value(static_cast<double>(real)) {}

  std::variant<Expr, int64_t, double> value;
};

class Emitter : public ImplicitLocOpBuilder {
public:
  /// Emits before `op`, at its location.
  explicit Emitter(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}
  Emitter(Location loc, const OpBuilder &builder)
      : ImplicitLocOpBuilder(loc, builder) {}
  Emitter(const Emitter &) = delete;
  virtual ~Emitter() = default;

  Expr operator()(Value value) { return {*this, value}; }
  /// `values`, or what `mapping` has for them.
  Exprs wrap(ValueRange values, const IRMapping &mapping = {});

  /// Builds and folds an op with one result.
  template <typename Op, typename... Args>
  Expr make(Args &&...args) {
    return {*this, createOrFold<Op>(std::forward<Args>(args)...)};
  }

  /// `term` itself, or a constant of the scalar type `type` if it is a literal.
  Expr constant(Type type, Term term);
  Expr index(int64_t value) { return constant(getIndexType(), value); }
  Expr i1(bool value) { return constant(getI1Type(), value); }
  Expr i32(int64_t value) { return constant(getI32Type(), value); }
  Expr i64(int64_t value) { return constant(getI64Type(), value); }
  Expr f32(double value) { return constant(getF32Type(), value); }

  /// The size of a tensor or memref along `axis`.
  Expr dim(Value shaped, int64_t axis);

  /// Copies `block` here, with `arguments` for its own, and returns what its
  /// terminator yields.
  Exprs inlineBlock(Block &block, ArrayRef<Expr> arguments,
                    IRMapping mapping = {});

  void when(Expr condition, function_ref<void()> body);
  Exprs ifElse(Expr condition, function_ref<Exprs()> thenBody,
               function_ref<Exprs()> elseBody);
  /// Runs `body` from `begin` up to `end`, carrying `state` through it.
  Exprs forLoop(Term begin, Expr end, Term step, ArrayRef<Expr> state,
                function_ref<Exprs(Expr, ArrayRef<Expr>)> body);
  /// The same, with no state.
  void forRange(Term begin, Expr end, Term step, function_ref<void(Expr)> body);
  Exprs whileLoop(ArrayRef<Expr> state,
                  function_ref<Expr(ArrayRef<Expr>)> condition,
                  function_ref<Exprs(ArrayRef<Expr>)> body);
  struct Step {
    Expr again;
    Exprs state;
  };
  Exprs doWhile(ArrayRef<Expr> state, function_ref<Step(ArrayRef<Expr>)> body);
  /// The first index below `count` for which `isBefore` is false, or else
  /// `count`, by bisection.
  Expr partitionPoint(Expr count, function_ref<Expr(Expr)> isBefore);
  /// Runs `body` for every point below `extents`, in any order.
  void parallel(ArrayRef<Expr> extents,
                function_ref<void(ArrayRef<Expr>)> body);
  /// The same, for extents that may all turn out to be 1. Such a loop would be
  /// folded away, and leave its body to a GPU's host, so it gets an idle point.
  void lastingParallel(ArrayRef<Expr> extents,
                       function_ref<void(ArrayRef<Expr>)> body);

  struct Combiner {
    Expr identity;
    Expr (*combine)(Term, Term);
  };
  /// Combines what `body` gives for each number below `count`, in any order.
  Exprs parallelReduce(int64_t count, ArrayRef<Combiner> combiners,
                       function_ref<Exprs(Expr)> body);

  /// A contiguous buffer with the axes of `sizes`, then those of `inner`.
  Value allocate(ArrayRef<Expr> sizes, ArrayRef<int64_t> inner, Type element);
  /// A contiguous buffer for a tensor of `type`, given a size for each axis.
  Value allocateFor(Type type, ArrayRef<Expr> sizes);
  /// The same with any strides, so that a caller's buffer can take its place.
  /// It has no layout until --flashmsa-results-to-arguments has chosen one.
  Value allocateResult(Type type, ArrayRef<Expr> sizes);
  /// Gives up `buffer` as a tensor, of `type` if there is one.
  Value toTensor(Value buffer, Type type = {});

  /// Gives the operands of an elementwise op one shape. Scalars need nothing.
  virtual void unifyShapes(MutableArrayRef<Expr> operands) {}
};

Expr operator+(Term a, Term b);
Expr operator-(Term a, Term b);
Expr operator*(Term a, Term b);
/// Integer division and remainder round toward zero.
Expr operator/(Term a, Term b);
Expr operator%(Term a, Term b);
Expr operator&(Term a, Term b);
Expr operator|(Term a, Term b);
Expr operator^(Term a, Term b);
Expr operator<<(Term a, Term b);
/// Shifts in the sign.
Expr operator>>(Term a, Term b);
Expr operator-(Expr a);
/// Flips every bit; the negation of an i1.
Expr operator~(Expr a);

/// Comparisons of floats are false for NaN, except for `ne`. Equality has a
/// name because `==` on values asks whether they are the same value.
Expr operator<(Term a, Term b);
Expr operator<=(Term a, Term b);
Expr operator>(Term a, Term b);
Expr operator>=(Term a, Term b);
Expr eq(Term a, Term b);
Expr ne(Term a, Term b);

Expr select(Expr condition, Term a, Term b);
/// Of a float and NaN, these return the float.
Expr min(Term a, Term b);
Expr max(Term a, Term b);
Expr clamp(Term value, Term low, Term high);
Expr abs(Expr a);
Expr fma(Term a, Term b, Term c);
Expr floorDiv(Term a, Term b);

/// Operators that read their operands as unsigned.
Expr udiv(Term a, Term b);
Expr urem(Term a, Term b);
Expr ushr(Term a, Term b);
Expr ceilDiv(Term a, Term b);

/// As an i32.
Expr countBits(Expr word);
/// SplitMix64's finaliser: each bit of the result depends on all of the i64
/// `x`.
Expr scramble(Expr x);

/// The buffer type that has the shape and the elements of `type`, and any
/// layout.
MemRefType withAnyStrides(Type type);

/// The bytes of a number, or of each element of a shaped type.
int64_t getByteWidth(Type type);

} // namespace mlir::flashmsa

#endif // FLASHMSA_SUPPORT_EXPR_H
