//===- Distribution.cpp - From tiles to each thread's registers -----------===//

#include "flashmsa/Dialect/Tile/Transforms/Distribution.h"

#include "Accesses.h"

#include "flashmsa/Support/Inputs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

//===----------------------------------------------------------------------===//
// Fragments
//===----------------------------------------------------------------------===//

namespace {

struct Piece {
  Type type;
  int64_t elements;
};

} // namespace

static Piece getPiece(Type tile) {
  if (auto future = dyn_cast<FutureType>(tile))
    tile = future.getTile();
  Type element = cast<RankedTensorType>(tile).getElementType();
  int64_t columns = Fragment::getRegisters(tile).columns;
  if (element.isInteger(1) && columns > 1 && columns <= 64)
    return {IntegerType::get(tile.getContext(), columns > 32 ? 64 : 32),
            columns};
  if (isa<Float16Type, BFloat16Type>(element) && columns % 2 == 0)
    return {VectorType::get({2}, element), 2};
  if (isa<Float8E4M3FNType>(element) && columns % 4 == 0)
    return {IntegerType::get(tile.getContext(), 32), 4};
  return {element, 1};
}

static Value getBit(Expr bits, int64_t n) {
  return ne(bits & (bits.getEmitter().constant(bits.getType(), 1) << n), 0);
}

Shape Fragment::getRegisters(Type tile) {
  LayoutAttr layout = getLayout(tile);
  Shape shape = getShape(tile);
  return {layout.getRows().getNumRegisters(shape.rows),
          layout.getColumns().getNumRegisters(shape.columns)};
}

Fragment Fragment::build(Type tile,
                         function_ref<Value(int64_t, int64_t)> make) {
  Fragment fragment;
  fragment.tile = tile;
  fragment.registers = getRegisters(tile);
  for (int64_t row : llvm::seq(fragment.registers.rows))
    for (int64_t column : llvm::seq(fragment.registers.columns))
      fragment.elements.push_back(make(row, column));
  return fragment;
}

Fragment Fragment::unpack(Emitter &e, Type tile, ValueRange pieces) {
  Piece kind = getPiece(tile);
  int64_t columns = getRegisters(tile).columns;
  return build(tile, [&](int64_t row, int64_t column) -> Value {
    Value piece = pieces[(row * columns + column) / kind.elements];
    int64_t n = column % kind.elements;
    if (kind.elements == 1)
      return piece;
    if (isa<VectorType>(kind.type))
      return e.make<vector::ExtractOp>(piece, n);
    if (isa<FloatType>(getElementTypeOrSelf(tile)))
      return e.make<arith::BitcastOp>(e.getType<Float8E4M3FNType>(),
                                      ushr(e(piece), 8 * n).to(e.getI8Type()));
    return getBit(e(piece), n);
  });
}

SmallVector<Value> Fragment::pack(Emitter &e) const {
  Piece kind = getPiece(tile);
  if (kind.elements == 1)
    return elements;
  SmallVector<Value> pieces;
  for (ArrayRef<Value> rest = elements; !rest.empty();
       rest = rest.drop_front(kind.elements)) {
    ArrayRef<Value> group = rest.take_front(kind.elements);
    if (isa<VectorType>(kind.type)) {
      pieces.push_back(vector::FromElementsOp::create(e, kind.type, group));
      continue;
    }
    Expr bits = e.constant(kind.type, 0);
    for (auto [n, x] : llvm::enumerate(group))
      bits = bits | (x.getType().isInteger(1)
                         ? e(x).to(kind.type) << n
                         : e.make<arith::BitcastOp>(e.getI8Type(), x)
                                   .toUnsigned(kind.type)
                               << 8 * n);
    pieces.push_back(bits);
  }
  return pieces;
}

DistributionConverter::DistributionConverter() {
  addConversion([](Type type) { return type; });
  addConversion(
      [](Type type,
         SmallVectorImpl<Type> &pieces) -> std::optional<LogicalResult> {
        if (!isa<RankedTensorType, FutureType>(type))
          return std::nullopt;
        if (!getLayout(type))
          return failure();
        Shape registers = Fragment::getRegisters(type);
        Piece kind = getPiece(type);
        pieces.append(registers.rows * registers.columns / kind.elements,
                      kind.type);
        return success(kind.elements <= 64);
      });
}

Expr tile::readLane(Expr value, Expr lane) {
  Emitter &e = value.getEmitter();
  return e(gpu::ShuffleOp::create(e, value, lane, e.i32(kWarpSize),
                                  gpu::ShuffleMode::IDX)
               .getShuffleResult());
}

Expr tile::emitThreadId(Emitter &e) {
  return e.make<gpu::ThreadIdOp>(gpu::Dimension::x).to(e.getI32Type());
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

namespace {

/// Copies scalar ops, and reuses a copy whose inputs are the same. So what
/// depends only on a row, or only on a column, is computed once for it.
class Copier {
public:
  explicit Copier(Emitter &e) : e(e) {}

  void copy(Operation *op, IRMapping &mapping) {
    std::vector<const void *> key = {op};
    for (Value input : getInputs(op))
      key.push_back(mapping.lookupOrDefault(input).getAsOpaquePointer());
    Operation *&made = copies[key];
    if (!made)
      made = e.clone(*op, mapping);
    mapping.map(op->getResults(), made->getResults());
  }

private:
  Emitter &e;
  std::map<std::vector<const void *>, Operation *> copies;
};

using Pieces = SmallVector<Value>;
/// An operand's element, by its row and column among the thread's.
using Getter = std::function<Value(int64_t, int64_t)>;

} // namespace

/// Unpacks the operands of `op`. A scalar acts as a tile of 1 by 1.
static SmallVector<Getter> unpackOperands(Emitter &e, Operation *op,
                                          ArrayRef<ValueRange> operands) {
  SmallVector<Getter> getters;
  for (auto [type, pieces] : llvm::zip(op->getOperandTypes(), operands)) {
    if (isa<TensorType>(type))
      getters.push_back(
          std::bind_front(&Fragment::at, Fragment::unpack(e, type, pieces)));
    else
      getters.push_back(
          [scalar = pieces[0]](int64_t, int64_t) { return scalar; });
  }
  return getters;
}

/// Widens pairs of bf16 as bits. If their elements were extracted, LLVM would
/// round each alone, which is slow and takes twice the registers.
static Pieces widenRoundedPairs(Emitter &e, ValueRange pairs) {
  Pieces elements;
  for (Value pair : pairs) {
    Expr word = e.make<vector::ExtractOp>(
        e.make<vector::BitCastOp>(VectorType::get({1}, e.getI32Type()), pair),
        0);
    for (Expr bits : {word << 16, word & ~0xffff})
      elements.push_back(e.make<arith::BitcastOp>(e.getF32Type(), bits));
  }
  return elements;
}

static Pieces lowerElementwise(Emitter &e, Operation *op,
                               ArrayRef<ValueRange> operands) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  auto make = [&](ArrayRef<Value> inputs, Type result) -> Value {
    Operation *copy = e.clone(*op);
    copy->setOperands(inputs);
    copy->getResult(0).setType(result);
    return copy->getResult(0);
  };

  // Logic works on whole rows of bits.
  if (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    Pieces pieces;
    for (auto [a, b] : llvm::zip(operands[0], operands[1]))
      pieces.push_back(make({a, b}, a.getType()));
    return pieces;
  }

  if (isa<arith::ExtFOp>(op) && type.getElementType().isF32() &&
      op->getOperand(0).getDefiningOp<arith::TruncFOp>() &&
      operands[0].front().getType() == VectorType::get({2}, e.getBF16Type()))
    return widenRoundedPairs(e, operands[0]);

  // ptxas tests seven bits in one instruction if each test is beside its use.
  auto inputs = unpackOperands(e, op, operands);
  if (Type first = op->getOperand(0).getType(); isa<arith::SelectOp>(op) &&
                                                isa<TensorType>(first) &&
                                                getPiece(first).elements > 1)
    inputs[0] = [&](int64_t row, int64_t column) {
      return getBit(e(operands[0][row]), column);
    };
  return Fragment::build(type,
                         [&](int64_t row, int64_t column) {
                           Pieces scalars;
                           for (auto &at : inputs)
                             scalars.push_back(at(row, column));
                           return make(scalars, type.getElementType());
                         })
      .pack(e);
}

static Pieces lowerSplat(Emitter &e, arith::ConstantOp op) {
  Value scalar = arith::ConstantOp::create(
      e, cast<SplatElementsAttr>(op.getValue()).getSplatValue<TypedAttr>());
  return Fragment::build(op.getType(), [&](int64_t, int64_t) { return scalar; })
      .pack(e);
}

static Expr exchange(Expr value, int32_t bit) {
  Emitter &e = value.getEmitter();
  if (Type wide = value.getType(); wide.isInteger(64)) {
    auto half = [&](Expr x) {
      return exchange(x.to(e.getI32Type()), bit).toUnsigned(wide);
    };
    return half(value) | half(value >> 32) << 32;
  }
  return e(gpu::ShuffleOp::create(e, value, bit,
                                  std::max<int32_t>(kWarpSize, 2 * bit),
                                  gpu::ShuffleMode::XOR)
               .getShuffleResult());
}

/// Whether `value` differs between the elements of `map`.
static bool varies(Value value, MapOp map) {
  DenseSet<Value> varying(llvm::from_range, map.getBody().getArguments());
  for (Operation &op : map.getBody().front())
    if (llvm::any_of(getInputs(&op),
                     [&](Value x) { return varying.contains(x); }))
      varying.insert_range(op.getResults());
  return varying.contains(value);
}

namespace {

/// The updates of memory by one op in a map. Those that share a place are
/// combined first: within a thread, and within a warp if all elements share it.
class Updates {
public:
  Updates(Emitter &e, memref::AtomicRMWOp op, MapOp map)
      : e(e), op(op),
        hasOnePlace(llvm::none_of(op.getIndices(), [&](Value index) {
          return varies(index, map);
        })) {}

  void add(const IRMapping &mapping) {
    SmallVector<Value> next = toValues(e.wrap(op.getIndices(), mapping));
    if (next != indices)
      flush();
    indices = next;
    Expr term = e(mapping.lookupOrDefault(op.getValue()));
    sum = sum ? combine(sum, term) : term;
  }

  void flush() {
    if (!sum)
      return;
    for (int32_t bit = 1; hasOnePlace && bit < kWarpSize; bit *= 2)
      sum = combine(sum, exchange(sum, bit));
    Expr nothing =
        e(arith::getIdentityValue(op.getKind(), sum.getType(), e, e.getLoc()));
    Expr adds = hasOnePlace ? eq(urem(emitThreadId(e), kWarpSize), 0)
                            : ne(sum, nothing);
    e.when(adds, [&] {
      memref::AtomicRMWOp::create(e, op.getKind(), sum, op.getMemref(),
                                  indices);
    });
    sum = {};
  }

private:
  Expr combine(Expr a, Expr b) {
    return e(arith::getReductionOp(op.getKind(), e, e.getLoc(), a, b));
  }

  Emitter &e;
  memref::AtomicRMWOp op;
  bool hasOnePlace;
  SmallVector<Value> indices;
  Expr sum;
};

} // namespace

/// Runs the body of `op` on each list of inputs that `visit` gives it. With
/// each comes its distance in columns from the last one for which that was 0.
static void runMap(
    Emitter &e, MapOp op,
    function_ref<void(function_ref<Value(ArrayRef<Value>, int64_t)>)> visit) {
  Block &body = op.getBody().front();
  Copier copier(e);
  SmallVector<Updates> updates;
  for (auto atomic : body.getOps<memref::AtomicRMWOp>())
    updates.emplace_back(e, atomic, op);

  IRMapping first;
  visit([&](ArrayRef<Value> inputs, int64_t distance) {
    IRMapping mapping;
    mapping.map(body.getArguments(), inputs);
    for (Operation &scalar : body.without_terminator())
      if (auto slope = scalar.getAttrOfType<IntegerAttr>(kSlopeAttr);
          slope && distance)
        mapping.map(scalar.getResult(0),
                    Value(e(first.lookup(scalar.getResult(0))) +
                          static_cast<double>(slope.getInt() * distance)));
      else if (!isa<memref::AtomicRMWOp>(scalar))
        copier.copy(&scalar, mapping);
    if (distance == 0)
      first = mapping;
    for (Updates &update : updates)
      update.add(mapping);
    return mapping.lookupOrDefault(body.getTerminator()->getOperand(0));
  });
  for (Updates &update : updates)
    update.flush();
}

static Fragment unrollMap(Emitter &e, MapOp op, ArrayRef<Getter> inputs) {
  Fragment result;
  AxisLayout columns = getLayout(op.getType()).getColumns();
  runMap(e, op, [&](auto evaluate) {
    result = Fragment::build(op.getType(), [&](int64_t row, int64_t column) {
      return evaluate(
          llvm::map_to_vector(
              inputs, [&](const Getter &at) { return at(row, column); }),
          columns.getRegisterOffset(column));
    });
  });
  return result;
}

/// Registers cannot be indexed, so each step selects its inputs from all
/// columns, and shifts its result in at the end of each row.
static Fragment rollMap(Emitter &e, MapOp op, ArrayRef<Getter> inputs) {
  auto [rows, columns] = Fragment::getRegisters(op.getType());
  auto step = [&](Expr column, ArrayRef<Expr> done) {
    auto pick = [&](const Getter &at, int64_t row) -> Value {
      Expr picked = e(at(row, 0));
      for (int64_t n : llvm::seq<int64_t>(1, columns))
        picked = select(eq(column, n), e(at(row, n)), picked);
      return picked;
    };
    Exprs next;
    runMap(e, op, [&](auto evaluate) {
      for (int64_t row : llvm::seq(rows)) {
        llvm::append_range(next, done.slice(row * columns + 1, columns - 1));
        next.push_back(e(evaluate(
            llvm::map_to_vector(
                inputs, [&](const Getter &at) { return pick(at, row); }),
            0)));
      }
    });
    return next;
  };
  Exprs zeros(rows * columns, e.constant(op.getType().getElementType(), 0));
  Exprs all = e.forLoop(0, e.i32(columns), 1, zeros, step);
  return Fragment::build(op.getType(), [&](int64_t row, int64_t column) {
    return all[row * columns + column];
  });
}

int64_t tile::countOps(Block &block) {
  int64_t count = 0;
  block.walk([&](Operation *) { ++count; });
  return count;
}

static Pieces lowerMap(Emitter &e, MapOp op, ArrayRef<ValueRange> operands) {
  bool isLarge = Fragment::getRegisters(op.getType()).columns > 1 &&
                 countOps(op.getBody().front()) > kMostUnrolledOps;
  return (isLarge ? rollMap : unrollMap)(e, op, unpackOperands(e, op, operands))
      .pack(e);
}

static Pieces lowerIota(Emitter &e, IotaOp op, Expr first) {
  Shape shape = getShape(op.getType());
  LayoutAttr layout = getLayout(op.getType());
  AxisLayout axis = shape.columns == 1 ? layout.getRows() : layout.getColumns();
  int64_t extent = shape.rows * shape.columns;

  // Only a tile whose extent is no power of two can cross 2³¹.
  Expr base = first.to(e.getI32Type());
  if (extent > 1)
    base = base + axis.getThreadOffset(emitThreadId(e));
  auto position = [&](int64_t row, int64_t column) -> Value {
    Expr at = base + axis.getRegisterOffset(row + column);
    if (!llvm::isPowerOf2_64(extent))
      at = e.make<arith::MinUIOp>(at, e.i32(INT32_MAX));
    return at.to(e.getIndexType());
  };
  return Fragment::build(op.getType(), position).pack(e);
}

/// A thread's registers are in the order of their columns, so its share of a
/// prefix is a run of low bits.
static Pieces lowerPrefix(Emitter &e, PrefixOp op, ValueRange lengths) {
  AxisLayout columns = getLayout(op.getType()).getColumns();
  Expr offset = columns.getThreadOffset(emitThreadId(e));
  Pieces rows;
  for (Expr length : e.wrap(lengths)) {
    Expr count = columns.countRegistersBelow(max(length - offset, 0));
    Expr bits = (e.i64(1) << count.toUnsigned(e.getI64Type())) - 1;
    rows.push_back(bits.to(getPiece(op.getType()).type));
  }
  return rows;
}

static Pieces lowerReduce(Emitter &e, ReduceOp op, ValueRange pieces) {
  auto combine = [&](Expr a, Expr b) {
    return op.getKind() == Reduction::Max ? max(a, b) : a + b;
  };
  Type from = op.getSource().getType();
  Fragment source = Fragment::unpack(e, from, pieces);
  AxisLayout axis = getLayout(from).getColumns();
  int64_t available = Fragment::getRegisters(from).columns;
  auto fold = [&](int64_t row, int64_t first, int64_t step) {
    Expr folded = e(source.at(row, first));
    for (int64_t column = first + step; column < available; column += step)
      folded = combine(folded, e(source.at(row, column)));
    return folded;
  };

  auto reduce = [&](int64_t row, int64_t column) -> Value {
    if (getShape(op.getType()).columns > 1)
      return fold(row, column, Fragment::getRegisters(op.getType()).columns);
    if (getShape(from).columns == 1)
      return source.at(row, 0);
    // Two chains run side by side.
    Expr all = available == 1 ? fold(row, 0, 1)
                              : combine(fold(row, 0, 2), fold(row, 1, 2));
    for (int32_t bit = 1; bit <= axis.getThreadBits(); bit *= 2)
      if (axis.getThreadBits() & bit)
        all = combine(all, exchange(all, bit));
    return all;
  };
  return Fragment::build(op.getType(), reduce).pack(e);
}

static std::optional<Pieces> lower(Emitter &e, Operation *op,
                                   ArrayRef<ValueRange> operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && isa<SplatElementsAttr>(constant.getValue()))
    return lowerSplat(e, constant);
  if (isa<BroadcastOp>(op))
    return Fragment::build(op->getResult(0).getType(),
                           unpackOperands(e, op, operands)[0])
        .pack(e);
  if (auto map = dyn_cast<MapOp>(op))
    return lowerMap(e, map, operands);
  if (auto iota = dyn_cast<IotaOp>(op))
    return lowerIota(e, iota, e(operands[0][0]));
  if (auto prefix = dyn_cast<PrefixOp>(op))
    return lowerPrefix(e, prefix, operands[0]);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return lowerReduce(e, reduce, operands[0]);
  if (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1)
    return lowerElementwise(e, op, operands);
  return std::nullopt;
}

namespace {

struct Distribute : ConversionPattern {
  Distribute(const TypeConverter &converter, MLIRContext *context)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<ValueRange> operands,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter e(op->getLoc(), rewriter);
    std::optional<Pieces> pieces = lower(e, op, operands);
    if (!pieces)
      return failure();
    rewriter.replaceOpWithMultiple(op, {std::move(*pieces)});
    return success();
  }
};

} // namespace

void tile::populateDistributionPatterns(const TypeConverter &converter,
                                        RewritePatternSet &patterns) {
  patterns.add<Distribute>(converter, patterns.getContext());
  populateAccessPatterns(converter, patterns);
}
