//===- Panel.cpp - Elementwise ops on a panel of rows ---------------------===//

#include "Panel.h"

#include "Copies.h"
#include "flashmsa/Support/Inputs.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::cpu;

constexpr StringLiteral kHeightAttr = "height";

Value cpu::toTile(const Buffer &buffer, Type type) {
  Emitter &e = buffer.pointer.getEmitter();
  auto cast = UnrealizedConversionCastOp::create(e, type, buffer.pointer);
  cast->setAttr(kHeightAttr, e.getI64IntegerAttr(buffer.height));
  return cast.getResult(0);
}

std::optional<Buffer> cpu::findBuffer(Emitter &e, Value tile) {
  auto cast = tile.getDefiningOp<UnrealizedConversionCastOp>();
  if (!cast || !cast->hasAttr(kHeightAttr))
    return std::nullopt;
  return Buffer::at(e(cast.getOperand(0)), tile.getType(),
                    cast->getAttrOfType<IntegerAttr>(kHeightAttr).getInt());
}

bool cpu::isPointwise(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<SplatElementsAttr>(constant.getValue());
  // A lane holds numbers alone.
  if (auto map = dyn_cast<tile::MapOp>(op))
    return llvm::all_of(map.getBody().front(), [](Operation &inner) {
      return llvm::all_of(inner.getResultTypes(),
                          [](Type type) { return type.isIntOrIndexOrFloat(); });
    });
  return isa<tile::BroadcastOp, tile::IotaOp, tile::PrefixOp>(op) ||
         (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1);
}

//===----------------------------------------------------------------------===//
// Ops on vectors
//===----------------------------------------------------------------------===//

/// Within an ulp, and exact for integers. It gives 0 below about 2⁻¹²⁶.
static Expr emitExp2(LaneEmitter &e, Expr x) {
  constexpr int kFractionBits = 23, kBias = 127;
  // A sum with this is rounded to an integer, whose low bits are an exponent.
  constexpr double kAnchor = 0x1.8p23 + kBias;
  // A least-squares fit from −½ to ½, highest power first.
  constexpr double kCoefficients[] = {1.53707048e-4,
                                      1.33998483e-3,
                                      9.61837325e-3,
                                      5.55032904e-2,
                                      0.240226485,
                                      0.693147206,
                                      1};
  x = select(x < -kBias, -kBias, x);
  x = select(x > kBias + 1, kBias + 1, x);
  Expr anchored = x + kAnchor, fraction = x - (anchored - kAnchor);
  Expr sum = e.f32(kCoefficients[0]);
  for (double coefficient : ArrayRef(kCoefficients).drop_front())
    sum = fma(sum, fraction, coefficient);
  Expr power = e.reinterpret(anchored, e.getI32Type()) << kFractionBits;
  return sum * e.reinterpret(power, e.getF32Type());
}

/// Whether vectors have instructions for the scalar `op`. LLVM would write any
/// other out for each lane.
static bool isVectorizable(Operation *op) {
  if (llvm::any_of(op->getOperandTypes(), isNarrowFloat) ||
      llvm::any_of(op->getResultTypes(), isNarrowFloat))
    return false;
  using namespace arith;
  if (isa<DivSIOp, DivUIOp, RemSIOp, RemUIOp, FloorDivSIOp, CeilDivSIOp,
          CeilDivUIOp, RemFOp>(op)) {
    APInt divisor;
    return matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) &&
           (divisor.getBitWidth() <= 32 || divisor.isPowerOf2());
  }
  if (auto tanh = dyn_cast<math::TanhOp>(op))
    return tanh.getType().isF32() &&
           bitEnumContainsAll(tanh.getFastmath(), FastMathFlags::afn);
  return isa<ArithDialect>(op->getDialect()) ||
         isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::FloorOp, math::FmaOp, math::RoundEvenOp, math::SqrtOp>(op);
}

/// Copies the elementwise `op` for scalars or vectors.
Exprs Panel::apply(Operation *op, Exprs operands) {
  e.unifyShapes(operands);
  Operation *copy = e.clone(*op);
  copy->setOperands(toValues(operands));
  for (Value result : copy->getResults()) {
    Type element = getWideType(getElementTypeOrSelf(result));
    result.setType(isVector(operands[0]) ? e.getVectorType(element) : element);
  }
  return e.wrap(copy->getResults());
}

/// Runs the scalar `op` in a loop over the lanes, which pass through memory.
Exprs Panel::applyByLane(Operation *op, const IRMapping &mapping) {
  Expr zero = e.index(0);
  auto allocate = [&](Value like) {
    return Buffer::allocate(
        e, RankedTensorType::get({e.lanes, 1}, like.getType()), e.lanes);
  };
  SmallVector<std::pair<Value, Buffer>> inputs;
  for (Value input : getInputs(op))
    if (Expr lanes = e(mapping.lookupOrDefault(input)); isVector(lanes))
      inputs.emplace_back(input, allocate(input))
          .second.write(lanes, zero, zero);
  auto results = llvm::map_to_vector(op->getResults(), allocate);

  e.repeat(e.lanes, 1, [&](Expr lane) {
    IRMapping own = mapping;
    for (auto [input, buffer] : inputs)
      own.map(input, buffer.readElement(lane, zero).to(input.getType()));
    for (auto [result, buffer] :
         llvm::zip(e.clone(*op, own)->getResults(), results))
      buffer.writeElement(e(result), lane, zero);
  });
  return llvm::map_to_vector<4>(
      results, [&](const Buffer &buffer) { return buffer.read(zero, zero); });
}

/// Terms for one place are combined first: along a row, and among the lanes.
void Panel::update(memref::AtomicRMWOp op, IRMapping mapping) {
  Exprs indices = e.wrap(op.getIndices(), mapping);
  Expr terms = e.spread(e(mapping.lookupOrDefault(op.getValue())));
  if (llvm::none_of(indices, [&](Value x) { return isInLoop(x); })) {
    OpBuilder::InsertPoint inLoop = e.saveInsertionPoint();
    Buffer sums = Buffer::allocate(
        e, RankedTensorType::get({e.lanes, 1}, op.getType()), e.lanes);
    e.setInsertionPoint(loop);
    Expr zero = e.index(0);
    sums.write(
        e(arith::getIdentityValue(op.getKind(), op.getType(), e, e.getLoc())),
        zero, zero);
    e.restoreInsertionPoint(inLoop);
    sums.write(e(arith::getReductionOp(op.getKind(), e, e.getLoc(),
                                       sums.read(zero, zero), terms)),
               zero, zero);
    e.setInsertionPointAfter(loop);
    terms = sums.read(zero, zero);
  }
  if (llvm::any_of(indices, isVector)) {
    mapping.map(op.getValue(), terms);
    applyByLane(op, mapping);
    return;
  }
  mapping.map(op.getValue(),
              vector::getVectorReductionOp(op.getKind(), e, e.getLoc(), terms));
  e.clone(*op, mapping);
}

Expr Panel::map(tile::MapOp op) {
  Block &body = op.getBody().front();
  IRMapping mapping;
  for (auto [argument, tile] : llvm::zip(body.getArguments(), op.getInputs())) {
    Expr input = get(tile);
    mapping.map(argument,
                isVector(input) ? input : input.to(argument.getType()));
  }
  for (Operation &scalar : body.without_terminator()) {
    OpBuilder::InsertionGuard guard(e);
    if (auto atomic = dyn_cast<memref::AtomicRMWOp>(scalar)) {
      update(atomic, mapping);
      continue;
    }
    Exprs inputs = e.wrap(getInputs(&scalar), mapping);
    place(inputs);
    if (llvm::none_of(inputs, isVector))
      e.clone(scalar, mapping);
    else if (isa<arith::ExtFOp>(scalar))
      mapping.map(scalar.getResult(0),
                  inputs[0].to(getWideType(scalar.getResult(0).getType())));
    else
      mapping.map(
          scalar.getResults(),
          toValues(isVectorizable(&scalar)
                       ? apply(&scalar, e.wrap(scalar.getOperands(), mapping))
                       : applyByLane(&scalar, mapping)));
  }
  return e.wrap(body.getTerminator()->getOperands(), mapping)[0].to(
      getWideType(op.getType().getElementType()));
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

bool Panel::isInLoop(Value value) const {
  return loop->isAncestor(value.getParentBlock()->getParentOp());
}

void Panel::place(ArrayRef<Expr> inputs) {
  if (llvm::none_of(inputs, [&](Value x) { return isInLoop(x); }))
    e.setInsertionPoint(loop);
}

Exprs Panel::forColumns(Term begin, int64_t end, int64_t step,
                        ArrayRef<Expr> state,
                        function_ref<Exprs(Expr, ArrayRef<Expr>)> body) {
  return e.forLoop(begin, e.index(end), step, state,
                   [&](Expr n, ArrayRef<Expr> before) {
                     column = n;
                     loop = n.getParentBlock()->getParentOp();
                     known.clear();
                     return body(n, before);
                   });
}

Expr Panel::count(tile::IotaOp op) {
  auto [rows, columns] = tile::getShape(op.getType());
  Type i32 = e.getI32Type();
  if (columns == 1)
    place({});
  Expr at = e(op.getFirst()).to(i32);
  if (columns > 1)
    at = at + column.to(i32);
  if (rows > 1)
    at = at + row.to(i32) +
         e.make<arith::ConstantOp>(e.getI32VectorAttr(
             llvm::to_vector(llvm::seq(static_cast<int32_t>(e.lanes)))));
  // Only a tile whose extent is no power of two can cross 2³¹.
  if (!llvm::isPowerOf2_64(rows * columns))
    at = select(at < 0, INT32_MAX, at);
  return at.to(e.getIndexType());
}

Expr Panel::compute(Operation *op) {
  Type element = getWideType(getElementTypeOrSelf(op->getResult(0)));
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    place({});
    auto splat = cast<SplatElementsAttr>(constant.getValue());
    return e.make<arith::ConstantOp>(splat.getSplatValue<TypedAttr>())
        .to(element);
  }
  if (auto iota = dyn_cast<tile::IotaOp>(op))
    return count(iota);
  if (auto scalar = dyn_cast<tile::MapOp>(op))
    return map(scalar);

  Exprs operands;
  for (Value operand : op->getOperands())
    operands.push_back(isTile(operand) ? get(operand) : e(operand));
  if (isa<tile::PrefixOp>(op))
    return column.to(e.getI32Type()) < operands[0];
  place(operands);
  // Narrow tiles are kept in f32 and not rounded, unless rounding is the point.
  if (isa<arith::ExtFOp>(op) &&
      op->getOperand(0).getDefiningOp<arith::TruncFOp>())
    return roundTo(e, operands[0], getElementTypeOrSelf(op->getOperand(0)))
        .to(element);
  if (isa<tile::BroadcastOp, arith::ExtFOp, arith::TruncFOp>(op))
    return operands[0].to(element);
  if (isa<math::Exp2Op>(op) && element.isF32())
    return emitExp2(e, operands[0]);
  return apply(op, operands)[0];
}

Expr Panel::get(Value tile) {
  if (Expr value = known.lookup(tile))
    return value;
  OpBuilder::InsertionGuard guard(e);
  std::optional<Buffer> buffer = findBuffer(e, tile);
  if (buffer && buffer->shape.columns == 1)
    place({});
  Expr value =
      buffer ? buffer->read(row, column) : compute(tile.getDefiningOp());
  return known[tile] = value;
}
