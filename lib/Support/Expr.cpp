//===- Expr.cpp - Arithmetic and control flow, written as such ------------===//

#include "flashmsa/Support/Expr.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flashmsa {

SmallVector<Value> toValues(ArrayRef<Expr> exprs) {
  return {exprs.begin(), exprs.end()};
}

static bool isFloat(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static Type withElement(Type type, Type element) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

template <typename IndexCast, typename Extend>
static Expr resizeInteger(Expr value, Type element) {
  Emitter &e = value.getEmitter();
  Type from = getElementTypeOrSelf(value);
  Type type = withElement(value.getType(), element);
  if (from == element)
    return value;
  if (from.isIndex() || element.isIndex())
    return e.make<IndexCast>(type, value);
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return e.make<Extend>(type, value);
  return e.make<arith::TruncIOp>(type, value);
}

Expr Expr::toUnsigned(Type element) const {
  return resizeInteger<arith::IndexCastUIOp, arith::ExtUIOp>(*this, element);
}

Expr Expr::to(Type element) const {
  Emitter &e = *emitter;
  Type from = getElementTypeOrSelf(*this);
  Type type = withElement(getType(), element);
  bool toFloat = isa<FloatType>(element);
  if (from == element)
    return *this;
  if (from.isInteger(1))
    return toUnsigned(e.getI32Type()).to(element);
  if (!isFloat(*this) && !toFloat)
    return resizeInteger<arith::IndexCastOp, arith::ExtSIOp>(*this, element);
  if (from.isIndex() || element.isIndex())
    return to(e.getI64Type()).to(element);
  if (!isFloat(*this))
    return e.make<arith::SIToFPOp>(type, *this);
  if (!toFloat)
    return e.make<arith::FPToSIOp>(type, *this);
  if (from.getIntOrFloatBitWidth() == element.getIntOrFloatBitWidth())
    return to(e.getF32Type()).to(element);
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return e.make<arith::ExtFOp>(type, *this);
  return e.make<arith::TruncFOp>(type, *this);
}

//===----------------------------------------------------------------------===//
// Emitter
//===----------------------------------------------------------------------===//

Exprs Emitter::wrap(ValueRange values, const IRMapping &mapping) {
  return llvm::map_to_vector<4>(values, [&](Value value) {
    return (*this)(mapping.lookupOrDefault(value));
  });
}

Expr Emitter::constant(Type type, Term term) {
  if (auto *expr = std::get_if<Expr>(&term.value))
    return *expr;
  auto *integer = std::get_if<int64_t>(&term.value);
  if (isa<FloatType>(type)) {
    double real =
        integer ? static_cast<double>(*integer) : std::get<double>(term.value);
    return (*this)(arith::ConstantOp::create(*this, getFloatAttr(type, real)));
  }
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  APInt bits = APInt(64, std::get<int64_t>(term.value)).sextOrTrunc(width);
  return (*this)(arith::ConstantOp::create(*this, getIntegerAttr(type, bits)));
}

Expr Emitter::dim(Value shaped, int64_t axis) {
  if (isa<TensorType>(shaped.getType()))
    return make<tensor::DimOp>(shaped, axis);
  return make<memref::DimOp>(shaped, axis);
}

Exprs Emitter::inlineBlock(Block &block, ArrayRef<Expr> arguments,
                           IRMapping mapping) {
  mapping.map(block.getArguments(), toValues(arguments));
  for (Operation &op : block.without_terminator())
    clone(op, mapping);
  return wrap(block.getTerminator()->getOperands(), mapping);
}

void Emitter::when(Expr condition, function_ref<void()> body) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(
      scf::IfOp::create(*this, condition, /*withElseRegion=*/false)
          .thenBlock());
  body();
}

/// Runs `body` with the emitter at the end of `block`, and yields its results.
static void fill(Emitter &e, Block *block, function_ref<Exprs()> body) {
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(block);
  scf::YieldOp::create(e, toValues(body()));
}

/// A callback for the builders of `scf` ops, which leaves the block empty.
static constexpr auto kLeaveEmpty = [](OpBuilder &, Location, auto...) {};

Exprs Emitter::ifElse(Expr condition, function_ref<Exprs()> thenBody,
                      function_ref<Exprs()> elseBody) {
  auto branch = [&](function_ref<Exprs()> body) {
    return [this, body](OpBuilder &builder, Location) {
      fill(*this, builder.getInsertionBlock(), body);
    };
  };
  return wrap(
      scf::IfOp::create(*this, condition, branch(thenBody), branch(elseBody))
          .getResults());
}

Exprs Emitter::forLoop(Term begin, Expr end, Term step, ArrayRef<Expr> state,
                       function_ref<Exprs(Expr, ArrayRef<Expr>)> body) {
  Expr first = constant(end.getType(), begin);
  Expr stride = constant(end.getType(), step);
  auto loop = scf::ForOp::create(*this, first, end, stride, toValues(state),
                                 kLeaveEmpty);
  fill(*this, loop.getBody(), [&] {
    return body((*this)(loop.getInductionVar()),
                wrap(loop.getRegionIterArgs()));
  });
  return wrap(loop.getResults());
}

void Emitter::forRange(Term begin, Expr end, Term step,
                       function_ref<void(Expr)> body) {
  forLoop(begin, end, step, {}, [&](Expr n, ArrayRef<Expr>) {
    body(n);
    return Exprs{};
  });
}

static Exprs emitWhile(Emitter &e, ArrayRef<Expr> state,
                       function_ref<Emitter::Step(ArrayRef<Expr>)> before,
                       function_ref<Exprs(ArrayRef<Expr>)> after) {
  SmallVector<Value> inits = toValues(state);
  auto loop = scf::WhileOp::create(e, TypeRange(ValueRange(inits)), inits,
                                   kLeaveEmpty, kLeaveEmpty);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(loop.getBeforeBody());
  Emitter::Step step = before(e.wrap(loop.getBeforeArguments()));
  scf::ConditionOp::create(e, step.again, toValues(step.state));
  fill(e, loop.getAfterBody(),
       [&] { return after(e.wrap(loop.getAfterArguments())); });
  return e.wrap(loop.getResults());
}

Exprs Emitter::whileLoop(ArrayRef<Expr> state,
                         function_ref<Expr(ArrayRef<Expr>)> condition,
                         function_ref<Exprs(ArrayRef<Expr>)> body) {
  auto test = [&](ArrayRef<Expr> x) { return Step{condition(x), Exprs(x)}; };
  return emitWhile(*this, state, test, body);
}

Exprs Emitter::doWhile(ArrayRef<Expr> state,
                       function_ref<Step(ArrayRef<Expr>)> body) {
  return emitWhile(*this, state, body,
                   [](ArrayRef<Expr> x) { return Exprs(x); });
}

Expr Emitter::partitionPoint(Expr count, function_ref<Expr(Expr)> isBefore) {
  auto halve = [&](ArrayRef<Expr> x) -> Exprs {
    Expr middle = (x[0] + x[1]) >> 1;
    Expr before = isBefore(middle);
    return {select(before, middle + 1, x[0]), select(before, x[1], middle)};
  };
  return whileLoop(
      {index(0), count}, [](ArrayRef<Expr> x) { return x[0] < x[1]; },
      halve)[0];
}

void Emitter::parallel(ArrayRef<Expr> extents,
                       function_ref<void(ArrayRef<Expr>)> body) {
  Operation *parent = getInsertionBlock()->getParentOp();
  bool isOutermost = !isa<scf::ParallelOp>(parent) &&
                     !parent->getParentOfType<scf::ParallelOp>();
  if (isOutermost &&
      llvm::all_of(extents, [](Value x) { return isOneInteger(x); }))
    return lastingParallel(extents, body);
  SmallVector<Value> zeros(extents.size(), index(0));
  SmallVector<Value> ones(extents.size(), index(1));
  auto loop = scf::ParallelOp::create(*this, zeros, toValues(extents), ones);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  body(wrap(loop.getInductionVars()));
}

void Emitter::lastingParallel(ArrayRef<Expr> extents,
                              function_ref<void(ArrayRef<Expr>)> body) {
  Exprs padded(extents);
  padded.back() = max(extents.back(), 2);
  parallel(padded, [&](ArrayRef<Expr> at) {
    when(at.back() < extents.back(), [&] { body(at); });
  });
}

Exprs Emitter::parallelReduce(int64_t count, ArrayRef<Combiner> combiners,
                              function_ref<Exprs(Expr)> body) {
  if (combiners.empty())
    return {};
  auto identities = llvm::map_to_vector(
      combiners, [](const Combiner &c) -> Value { return c.identity; });
  SmallVector<Value> bounds = {index(0), index(count), index(1)};
  auto loop = scf::ParallelOp::create(*this, bounds[0], bounds[1], bounds[2],
                                      identities);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(loop.getBody());
  auto yield = scf::ReduceOp::create(
      *this, toValues(body(wrap(loop.getInductionVars())[0])));
  for (auto [region, combiner] : llvm::zip(yield.getReductions(), combiners)) {
    setInsertionPointToEnd(&region.front());
    Exprs x = wrap(region.getArguments());
    scf::ReduceReturnOp::create(*this, combiner.combine(x[0], x[1]));
  }
  return wrap(loop.getResults());
}

Value Emitter::allocate(ArrayRef<Expr> sizes, ArrayRef<int64_t> inner,
                        Type element) {
  SmallVector<int64_t> shape(sizes.size(), ShapedType::kDynamic);
  llvm::append_range(shape, inner);
  return memref::AllocOp::create(*this, MemRefType::get(shape, element),
                                 toValues(sizes));
}

MemRefType withAnyStrides(Type type) {
  auto shaped = cast<ShapedType>(type);
  SmallVector<int64_t> strides(shaped.getRank(), ShapedType::kDynamic);
  return MemRefType::get(
      shaped.getShape(), shaped.getElementType(),
      StridedLayoutAttr::get(type.getContext(), ShapedType::kDynamic, strides));
}

int64_t getByteWidth(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8;
}

static SmallVector<Value> keepDynamic(Type type, ArrayRef<Expr> sizes) {
  SmallVector<Value> dynamic;
  for (auto [known, size] :
       llvm::zip_equal(cast<ShapedType>(type).getShape(), sizes))
    if (ShapedType::isDynamic(known))
      dynamic.push_back(size);
  return dynamic;
}

Value Emitter::allocateFor(Type type, ArrayRef<Expr> sizes) {
  auto shaped = cast<ShapedType>(type);
  return memref::AllocOp::create(
      *this, MemRefType::get(shaped.getShape(), shaped.getElementType()),
      keepDynamic(type, sizes));
}

Value Emitter::allocateResult(Type type, ArrayRef<Expr> sizes) {
  SmallVector<Value> unchosen(sizes.size() + 1, index(0));
  return memref::AllocOp::create(*this, withAnyStrides(type),
                                 keepDynamic(type, sizes), unchosen);
}

Value Emitter::toTensor(Value buffer, Type type) {
  return bufferization::ToTensorOp::create(
      *this,
      type ? type : memref::getTensorTypeFromMemRefType(buffer.getType()),
      buffer,
      /*restrict=*/true, /*writable=*/true);
}

//===----------------------------------------------------------------------===//
// Operators
//===----------------------------------------------------------------------===//

/// Turns `terms`, of which one at least is an Expr, into operands of one type.
static Exprs resolve(std::initializer_list<Term> terms) {
  Expr model = std::get<Expr>(llvm::find_if(terms, [](const Term &term) {
                                return std::holds_alternative<Expr>(term.value);
                              })->value);
  Emitter &e = model.getEmitter();
  Exprs operands;
  for (const Term &term : terms)
    operands.push_back(e.constant(getElementTypeOrSelf(model), term));
  e.unifyShapes(operands);
  return operands;
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
static Expr binary(Term a, Term b) {
  Exprs x = resolve({a, b});
  Emitter &e = x[0].getEmitter();
  return isFloat(x[0]) ? e.make<FloatOp>(x[0], x[1])
                       : e.make<IntegerOp>(x[0], x[1]);
}

using IntOrder = arith::CmpIPredicate;
using FloatOrder = arith::CmpFPredicate;

static Expr compare(IntOrder ints, FloatOrder floats, Term a, Term b) {
  Exprs x = resolve({a, b});
  Emitter &e = x[0].getEmitter();
  return isFloat(x[0]) ? e.make<arith::CmpFOp>(floats, x[0], x[1])
                       : e.make<arith::CmpIOp>(ints, x[0], x[1]);
}

using namespace arith;

Expr operator+(Term a, Term b) { return binary<AddIOp, AddFOp>(a, b); }
Expr operator-(Term a, Term b) { return binary<SubIOp, SubFOp>(a, b); }
Expr operator*(Term a, Term b) { return binary<MulIOp, MulFOp>(a, b); }
Expr operator/(Term a, Term b) { return binary<DivSIOp, DivFOp>(a, b); }
Expr operator%(Term a, Term b) { return binary<RemSIOp, RemFOp>(a, b); }
Expr operator&(Term a, Term b) { return binary<AndIOp>(a, b); }
Expr operator|(Term a, Term b) { return binary<OrIOp>(a, b); }
Expr operator^(Term a, Term b) { return binary<XOrIOp>(a, b); }
Expr operator<<(Term a, Term b) { return binary<ShLIOp>(a, b); }
Expr operator>>(Term a, Term b) { return binary<ShRSIOp>(a, b); }
Expr min(Term a, Term b) { return binary<MinSIOp, MinNumFOp>(a, b); }
Expr max(Term a, Term b) { return binary<MaxSIOp, MaxNumFOp>(a, b); }
Expr floorDiv(Term a, Term b) { return binary<FloorDivSIOp>(a, b); }
Expr udiv(Term a, Term b) { return binary<DivUIOp>(a, b); }
Expr urem(Term a, Term b) { return binary<RemUIOp>(a, b); }
Expr ushr(Term a, Term b) { return binary<ShRUIOp>(a, b); }
Expr ceilDiv(Term a, Term b) { return binary<CeilDivUIOp>(a, b); }

Expr countBits(Expr word) {
  Emitter &e = word.getEmitter();
  return e.make<math::CtPopOp>(word).to(e.getI32Type());
}

Expr scramble(Expr x) {
  x = (x ^ ushr(x, 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ ushr(x, 27)) * 0x94d049bb133111eb;
  return x ^ ushr(x, 31);
}

Expr operator<(Term a, Term b) {
  return compare(IntOrder::slt, FloatOrder::OLT, a, b);
}
Expr operator<=(Term a, Term b) {
  return compare(IntOrder::sle, FloatOrder::OLE, a, b);
}
Expr operator>(Term a, Term b) {
  return compare(IntOrder::sgt, FloatOrder::OGT, a, b);
}
Expr operator>=(Term a, Term b) {
  return compare(IntOrder::sge, FloatOrder::OGE, a, b);
}
Expr eq(Term a, Term b) { return compare(IntOrder::eq, FloatOrder::OEQ, a, b); }
Expr ne(Term a, Term b) { return compare(IntOrder::ne, FloatOrder::UNE, a, b); }

Expr operator-(Expr a) {
  return isFloat(a) ? a.getEmitter().make<NegFOp>(a) : 0 - a;
}

Expr operator~(Expr a) { return a ^ -1; }

Expr select(Expr condition, Term a, Term b) {
  Exprs x = resolve({a, b});
  x.push_back(condition);
  Emitter &e = condition.getEmitter();
  e.unifyShapes(x);
  return e.make<arith::SelectOp>(x[2], x[0], x[1]);
}

Expr clamp(Term value, Term low, Term high) {
  return max(min(value, high), low);
}

Expr abs(Expr a) {
  return isFloat(a) ? a.getEmitter().make<math::AbsFOp>(a) : max(a, -a);
}

Expr fma(Term a, Term b, Term c) {
  Exprs x = resolve({a, b, c});
  return x[0].getEmitter().make<math::FmaOp>(x[0], x[1], x[2]);
}

} // namespace mlir::flashmsa
