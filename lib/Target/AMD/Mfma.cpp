//===- Mfma.cpp - Dots as MFMA, on gfx942 and gfx950 ----------------------===//
//
// An MFMA of 32 by 32 computes a dot's transpose: its A is the dot's right
// factor. A lane then has one row of the result, and every other four of its
// columns. That is also how the instruction takes its B, so a result feeds the
// next dot without moving.
//
// A lane's operands come in parts of 8 bytes, of which an MFMA takes one, two
// or four. Any order of depth will do if both factors keep it. A part of 16
// bits is a quad: the four elements of a step of 8 in depth that a lane has.
// One of FP8 is two quads, or eight neighbours where both factors are read
// along rows.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Target/AMD/Passes.h"
#include "flashmsa/Target/GPU/Steps.h"
#include "flashmsa/Target/Lockstep/Chip.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::flashmsa;
using lockstep::Dot;
using lockstep::SharedTile;

constexpr int64_t kSide = 32, kQuad = 4, kStep = 2 * kQuad, kSums = 16;
/// The depth between the quads of a part of FP8. Rows that are 8 apart would
/// meet in gfx950's banks.
constexpr int64_t kQuadsApart = 16;

/// The column that is a lane's `nth`, in the lower or the upper half of a wave.
static Expr getColumn(Expr nth, Expr half) {
  return udiv(nth, kQuad) * kStep + half * kQuad + urem(nth, kQuad);
}

static bool isFloat8(const Dot &dot) {
  return dot.element.getIntOrFloatBitWidth() == 8;
}

static VectorType getPartType(const Dot &dot) {
  if (isFloat8(dot))
    return VectorType::get({2 * kQuad},
                           IntegerType::get(dot.element.getContext(), 8));
  return VectorType::get({kQuad}, dot.element);
}

/// The depths of the quads in the `nth` part, for the lower half of a wave.
static SmallVector<int64_t, 2> getQuadDepths(const Dot &dot, int64_t nth) {
  if (!isFloat8(dot))
    return {nth * kStep};
  int64_t first = nth / 2 * 2 * kQuadsApart + nth % 2 * kStep;
  return {first, first + kQuadsApart};
}

/// A part of FP8, from its two quads.
static Value joinWords(const Dot &dot, ValueRange words) {
  Emitter &e = dot.lane.getEmitter();
  return e.make<LLVM::BitcastOp>(
      getPartType(dot), e.make<vector::FromElementsOp>(
                            VectorType::get({2}, e.getI32Type()), words));
}

/// A word of the `nth` bytes of four integers. Neighbouring `nth`s share the
/// first two permutations, which LLVM does not find by itself.
static Value pickBytes(ArrayRef<Expr> four, int64_t nth) {
  Emitter &e = four[0].getEmitter();
  auto permute = [&](Expr low, Expr high, int64_t bytes) {
    Type i32 = e.getI32Type();
    return callIntrinsic(
        "llvm.amdgcn.perm", i32,
        {high.toUnsigned(i32), low.toUnsigned(i32), e.i32(bytes)});
  };
  int64_t interleaved = nth < 2 ? 0x05010400 : 0x07030602;
  Expr front = permute(four[0], four[1], interleaved);
  Expr back = permute(four[2], four[3], interleaved);
  return permute(front, back, nth % 2 == 0 ? 0x05040100 : 0x07060302);
}

namespace {

/// Loads the parts of a factor in shared memory, for blocks of 32 positions on
/// the axis that is not its depth.
class PartLoader {
public:
  /// `own` is the wave's first position.
  PartLoader(const Dot &dot, const SharedTile &tile, bool depthIsRows, Expr own,
             bool canTranspose)
      : e(own.getEmitter()), dot(dot), tile(tile), part(getPartType(dot)),
        depthIsRows(depthIsRows), canTranspose(canTranspose), own(own),
        position(urem(dot.lane, kSide)), half(udiv(dot.lane, kSide)) {}

  /// How many blocks to load at once, if so many positions are `left`. With
  /// more than a slab allows, lanes would meet in a bank.
  int64_t chooseBlocks(int64_t left) const {
    if (!depthIsRows || canTranspose)
      return 1;
    return std::clamp<int64_t>(
        std::bit_floor(static_cast<uint64_t>(left / kSide)), 1,
        std::min(kQuad, tile.slabs.swizzle.slabBytes / kSide));
  }

  /// The `nth` part for each of so many `blocks`. These take turns: a lane's
  /// sum r of block n is its column n + r × `blocks` from `first` on.
  SmallVector<Value> load(int64_t first, int64_t nth, int64_t blocks) const {
    int64_t length = part.getNumElements();
    if (!depthIsRows)
      return {tile.from(own + position, half * length)
                  .load(part, first, nth * 2 * length)};
    if (canTranspose)
      return {loadTransposed(first, getQuadDepths(dot, nth).front())};
    return loadAndTranspose(first, getQuadDepths(dot, nth), blocks);
  }

private:
  /// Each 16 lanes point to 16 columns of a part's rows, and receive one each.
  Value loadTransposed(int64_t first, int64_t depth) const {
    int64_t length = part.getNumElements(), lanesInRow = 16 / length;
    Expr row = udiv(urem(position, 16), lanesInRow);
    if (isFloat8(dot))
      row = udiv(row, kQuad) * kQuadsApart + urem(row, kQuad);
    SharedTile::Cursor cursor =
        tile.from(half * kQuad + row, own + udiv(position, 16) * 16 +
                                          urem(position, lanesInRow) * length);
    Value pointer = lockstep::toSharedPointer(cursor.at(depth, first));
    if (!isFloat8(dot))
      return ROCDL::ds_read_tr16_b64::create(e, part, pointer, ArrayAttr(),
                                             ArrayAttr(), ArrayAttr());
    return e.make<LLVM::BitcastOp>(
        part, ROCDL::ds_read_tr8_b64::create(
                  e, VectorType::get({2}, e.getI32Type()), pointer, ArrayAttr(),
                  ArrayAttr(), ArrayAttr()));
  }

  /// A lane loads neighbours from a part's rows, and gives one to each block.
  /// It picks those that put their sums where the layout has them.
  SmallVector<Value> loadAndTranspose(int64_t first, ArrayRef<int64_t> depths,
                                      int64_t blocks) const {
    Expr sum = udiv(position, kStep) * kQuad + urem(position, kQuad);
    SharedTile::Cursor cursor = tile.from(
        half * kQuad,
        own + getColumn(sum * blocks, urem(udiv(position, kQuad), 2)));
    Type type = isFloat8(dot) ? Type(e.getIntegerType(8 * blocks))
                              : VectorType::get({blocks}, dot.element);
    Exprs rows;
    for (int64_t depth : depths)
      for (int64_t row : llvm::seq(kQuad))
        rows.push_back(cursor.load(type, depth + row, first));
    return llvm::map_to_vector(llvm::seq(blocks), [&](int64_t n) -> Value {
      if (isFloat8(dot))
        return joinWords(dot, {pickBytes(ArrayRef(rows).take_front(kQuad), n),
                               pickBytes(ArrayRef(rows).drop_front(kQuad), n)});
      return vector::FromElementsOp::create(
          e, part, llvm::map_to_vector(rows, [&](Value row) -> Value {
            return e.make<vector::ExtractOp>(row, n);
          }));
    });
  }

  Emitter &e;
  const Dot &dot;
  SharedTile tile;
  VectorType part;
  bool depthIsRows, canTranspose;
  Expr own, position, half;
};

class MfmaChip : public lockstep::Chip {
public:
  MfmaChip(StringRef name, bool isCdna4, int64_t sharedKib,
           lockstep::Swizzle swizzle)
      : Chip(name, {.lanes = 64,
                    .lanesInRow = 2,
                    .block = {kSide, kSide},
                    .mostRowBlocks = 1,
                    .efficientWidth = kSide,
                    .sharedBytes = sharedKib * 1024,
                    .sharedBytesInAll = sharedKib * 1024,
                    .registers = 512,
                    .registersInAll = kSimds * 512 * 64,
                    .spareRegisters = 100,
                    .swizzle = swizzle,
                    .cacheMib = 16,
                    .float8 = isCdna4 ? lockstep::Float8::Fn
                                      : lockstep::Float8::Fnuz}),
        isCdna4(isCdna4) {}

  void getDialects(DialectRegistry &registry) const override {
    registry.insert<ROCDL::ROCDLDialect>();
  }

  tile::LayoutAttr getLayout(MLIRContext *context,
                             int64_t waves) const override {
    return tile::LayoutAttr::get(context,
                                 /*rows=*/{{kSide, 1}, {waves, sizes.lanes}},
                                 /*columns=*/{{kQuad}, {2, kSide}});
  }

  SmallVector<Value> multiply(const Dot &dot) const override;

  Expr narrow(ArrayRef<Expr> four) const override {
    Emitter &e = four[0].getEmitter();
    Expr word = e.make<LLVM::PoisonOp>(e.getI32Type());
    for (int pair : {0, 1})
      word = e.make<ROCDL::CvtPkFp8F32Op>(word.getType(), four[2 * pair],
                                          four[2 * pair + 1], word, pair == 1);
    return word;
  }

  Expr ballot(Expr bit) const override {
    return bit.getEmitter().make<ROCDL::BallotOp>(bit.getEmitter().getI64Type(),
                                                  bit);
  }

  StringRef getAtomicScope() const override { return "agent"; }

  void setOccupancy(gpu::GPUFuncOp kernel, int64_t blocks,
                    int64_t waves) const override {
    Builder b(kernel);
    auto *dialect = b.getContext()->getLoadedDialect<ROCDL::ROCDLDialect>();
    dialect->getWavesPerEuAttrHelper().setAttr(
        kernel, b.getI32IntegerAttr(llvm::divideCeil(blocks * waves, kSimds)));
    // HIP launches no block above this size, which is 256 by default.
    dialect->getMaxFlatWorkGroupSizeAttrHelper().setAttr(
        kernel, b.getI32IntegerAttr(static_cast<int32_t>(waves * sizes.lanes)));
  }

private:
  static constexpr int64_t kSimds = 4;

  int64_t countPartsAtOnce(const Dot &dot) const;
  Value emitMfma(Emitter &e, Value a, Value b, Value sums) const;

  bool isCdna4;
};

} // namespace

/// Takes vectors of one type, whose number is a power of two.
static Value concatenate(Emitter &e, ValueRange vectors) {
  size_t count = vectors.size() / 2;
  if (count == 0)
    return vectors[0];
  Value front = concatenate(e, vectors.take_front(count));
  Value back = concatenate(e, vectors.drop_front(count));
  int64_t length = 2 * cast<VectorType>(front.getType()).getNumElements();
  return vector::ShuffleOp::create(e, front, back,
                                   llvm::to_vector(llvm::seq(length)));
}

/// The `nth` part of a row of a left factor in registers. A quad there is two
/// pairs of 16 bits, or one word of FP8.
static Value takePart(const Dot &dot, int64_t row, int64_t nth) {
  SmallVector<Value> words;
  for (int64_t depth : getQuadDepths(dot, nth)) {
    int64_t quad = (row * dot.depth + depth) / kStep;
    if (!isFloat8(dot))
      return concatenate(dot.lane.getEmitter(),
                         dot.lhs.pieces.slice(2 * quad, 2));
    words.push_back(dot.lhs.pieces[quad]);
  }
  return joinWords(dot, words);
}

/// The parts that one MFMA takes. A chain of them must keep to one shape.
int64_t MfmaChip::countPartsAtOnce(const Dot &dot) const {
  if (!isCdna4)
    return 1;
  if (!isFloat8(dot))
    return 2;
  return dot.depth % 64 == 0 ? 4 : 1;
}

static Value emitFloat8Mfma(Emitter &e, Value a, Value b, Value sums) {
  Value zero = e.i32(0);
  auto as = [&](Type type) {
    return SmallVector<Value>{e.make<LLVM::BitcastOp>(type, a),
                              e.make<LLVM::BitcastOp>(type, b), sums};
  };
  if (cast<VectorType>(a.getType()).getNumElements() == 2 * kQuad) {
    SmallVector<Value> operands = as(e.getI64Type());
    operands.append(3, zero);
    return e.make<ROCDL::mfma_f32_32x32x16_fp8_fp8>(sums.getType(), operands);
  }
  // Formats of 0 are e4m3. With scales of 0, LLVM takes the form that has none.
  SmallVector<Value> operands = as(VectorType::get({8}, e.getI32Type()));
  operands.append(6, zero);
  return e.make<ROCDL::mfma_scale_f32_32x32x64_f8f6f4>(sums.getType(),
                                                       operands);
}

Value MfmaChip::emitMfma(Emitter &e, Value a, Value b, Value sums) const {
  auto type = cast<VectorType>(a.getType());
  if (type.getElementTypeBitWidth() == 8)
    return emitFloat8Mfma(e, a, b, sums);
  bool isF16 = type.getElementType().isF16();
  if (!isCdna4 && !isF16)
    for (Value *operand : {&a, &b})
      *operand = e.make<LLVM::BitcastOp>(type.clone(e.getI16Type()), *operand);
  Value zero = e.i32(0);
  SmallVector<Value> operands = {a, b, sums, zero, zero, zero};
  using namespace ROCDL;
  if (isCdna4)
    return isF16 ? e.make<mfma_f32_32x32x16_f16>(sums.getType(), operands)
                 : e.make<mfma_f32_32x32x16_bf16>(sums.getType(), operands);
  return isF16 ? e.make<mfma_f32_32x32x8f16>(sums.getType(), operands)
               : e.make<mfma_f32_32x32x8bf16_1k>(sums.getType(), operands);
}

SmallVector<Value> MfmaChip::multiply(const Dot &dot) const {
  Emitter &e = dot.lane.getEmitter();
  auto [rows, columns] = dot.registers;
  int64_t parts = dot.depth / (2 * getPartType(dot).getNumElements()),
          partsAtOnce = countPartsAtOnce(dot);
  PartLoader right(dot, *dot.rhs.shared, /*depthIsRows=*/!dot.rhs.isTransposed,
                   e.i32(0), isCdna4);
  auto getLeft = [&](int64_t row, int64_t nth) {
    if (!dot.lhs.shared)
      return takePart(dot, row, nth);
    return PartLoader(dot, *dot.lhs.shared, dot.lhs.isTransposed,
                      dot.warp * kSide, isCdna4)
        .load(row * dot.warps * kSide, nth, /*blocks=*/1)[0];
  };

  // The result's columns, in groups of blocks that are loaded together. The
  // last block may overhang.
  struct Group {
    int64_t first, blocks;
    SmallVector<Value> sums;

    int64_t getColumn(int64_t block, int64_t sum) const {
      return first / 2 + block + sum * blocks;
    }
  };
  SmallVector<Value> results(rows * columns);
  for (int64_t row : llvm::seq(rows)) {
    SmallVector<Group> groups;
    for (int64_t first = 0; first < dot.shape.columns;
         first += groups.back().blocks * kSide) {
      Group &group = groups.emplace_back(
          Group{first, right.chooseBlocks(dot.shape.columns - first), {}});
      for (int64_t block : llvm::seq(group.blocks)) {
        auto starts = llvm::map_to_vector(llvm::seq(kSums), [&](int64_t sum) {
          return dot.getStart(
              row, std::min(group.getColumn(block, sum), columns - 1));
        });
        group.sums.push_back(vector::FromElementsOp::create(
            e, VectorType::get({kSums}, e.getF32Type()), starts));
      }
    }

    for (int64_t done = 0; done < parts; done += partsAtOnce) {
      auto now = llvm::seq(done, done + partsAtOnce);
      Value b = concatenate(e, llvm::map_to_vector(now, [&](int64_t nth) {
                              return getLeft(row, nth);
                            }));
      for (Group &group : groups) {
        SmallVector<SmallVector<Value>> loaded(group.blocks);
        for (int64_t nth : now)
          for (auto [own, part] :
               llvm::zip(loaded, right.load(group.first, nth, group.blocks)))
            own.push_back(part);
        for (auto [sums, a] : llvm::zip(group.sums, loaded))
          sums = emitMfma(e, concatenate(e, a), b, sums);
      }
    }

    for (const Group &group : groups)
      for (int64_t block : llvm::seq(group.blocks))
        for (int64_t sum : llvm::seq(kSums))
          if (int64_t column = group.getColumn(block, sum); column < columns)
            results[row * columns + column] =
                e.make<vector::ExtractOp>(group.sums[block], sum);
  }
  return results;
}

void amd::registerMfmaChips() {
  using lockstep::Swizzle;
  lockstep::Chip::add(std::make_unique<MfmaChip>(
      "gfx942", /*isCdna4=*/false, 64,
      Swizzle{.slabBytes = 128, .unitBytes = 8, .bankBytes = 128}));
  // A transposing read takes 64 bytes of four rows in a pass.
  lockstep::Chip::add(std::make_unique<MfmaChip>(
      "gfx950", /*isCdna4=*/true, 160,
      Swizzle{.slabBytes = 64, .unitBytes = 8, .bankBytes = 256}));
}
