//===- Mfma.cpp - MFMA of 32 by 32, and what feeds it ---------------------===//

#include "../Models.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::flashmsa::simulator;

namespace {
enum class Format : uint8_t { F16, BF16, FP8 };
} // namespace

/// The same instructions take one format on gfx942, and another on gfx950.
static const llvm::fltSemantics &getFloat8(bool isFnuz) {
  return isFnuz ? APFloat::Float8E4M3FNUZ() : APFloat::Float8E4M3FN();
}

static float widenFloat8(uint8_t bits, bool isFnuz) {
  static const auto values =
      llvm::map_to_vector(llvm::seq(2U << 8), [](unsigned n) {
        return APFloat(getFloat8(n >> 8), APInt(8, n & 0xff)).convertToFloat();
      });
  return values[isFnuz << 8 | bits];
}

/// Inputs: two f32s, a word, whether they replace its upper half. What rounds
/// past the greatest value becomes NaN.
static void narrowPair(Thread &thread) {
  Frame frame = thread.frame;
  auto bytes = frame.get<std::array<uint8_t, 4>>(2);
  for (uint32_t n : {0, 1}) {
    APFloat x(frame.get<float>(n));
    bool isInexact = false;
    x.convert(getFloat8(thread.block.launch.hardware.hasFnuz),
              APFloat::rmNearestTiesToEven, &isInexact);
    bytes[2 * frame.get(3) + n] = x.bitcastToAPInt().getZExtValue();
  }
  frame.set<decltype(bytes)>(0, bytes);
}

/// Inputs: A, B, C. As in the CDNA manuals, each lane has `depth` / 2 of a row
/// of A and of a column of B, and a column of C in groups of four rows.
template <size_t depth, Format format>
static void multiplyBlocks(Thread &thread) {
  constexpr size_t kSide = 32, kOwn = depth / 2, kGroupRows = 4;
  using Bits = std::conditional_t<format == Format::FP8, uint8_t, uint16_t>;
  using Operand = std::array<Bits, kOwn>;
  using Sums = std::array<float, 16>;
  constexpr size_t kSlots = sizeof(Operand) / 8;
  auto widen = [&](Bits bits) {
    if constexpr (format == Format::FP8)
      return widenFloat8(bits, thread.block.launch.hardware.hasFnuz);
    else
      return widenHalf(bits, format == Format::F16);
  };
  thread.requireWholeWarp();
  FloatMatrix<kSide, depth> a;
  FloatMatrix<depth, kSide> b;
  FloatMatrix<kSide, kSide> c;
  MutableArrayRef<Thread> lanes = thread.getWarp().lanes;
  auto forEachSum = [&](auto visit) {
    for (size_t i = 0; i < kSide; ++i)
      for (size_t j = 0; j < kSide; ++j)
        visit(c[i][j], j + kSide * (i / kGroupRows % 2),
              i % kGroupRows + kGroupRows * (i / (2 * kGroupRows)));
  };

  for (size_t k = 0; k < depth; ++k)
    for (size_t n = 0; n < kSide; ++n) {
      Frame frame = lanes[n + kSide * (k / kOwn)].frame;
      a[n][k] = widen(frame.get<Operand>(0)[k % kOwn]);
      b[k][n] = widen(frame.get<Operand>(kSlots)[k % kOwn]);
    }
  auto sums = llvm::map_to_vector<64>(
      lanes, [](Thread &lane) { return lane.frame.get<Sums>(2 * kSlots); });
  forEachSum(
      [&](float &sum, size_t lane, size_t item) { sum = sums[lane][item]; });
  addProduct(c, a, b);
  forEachSum(
      [&](float sum, size_t lane, size_t item) { sums[lane][item] = sum; });
  for (auto [lane, own] : llvm::zip(lanes, sums))
    lane.frame.template set<Sums>(0, own);
  ++thread.block.getCounters().matrixInstructions;
}

/// Input: address. Each group of 16 lanes points to a matrix of 16 columns, row
/// by row in pieces of 8 bytes. Each lane receives a column.
template <typename Bits>
static void readTransposed(Thread &thread) {
  constexpr uint32_t kLength = 8 / sizeof(Bits), kLanesInPass = 32;
  using Piece = std::array<Bits, kLength>;
  thread.requireWholeWarp();
  MutableArrayRef<Thread> lanes = thread.getWarp().lanes;
  auto addresses = llvm::map_to_vector<64>(
      lanes, [](Thread &lane) { return lane.frame.get(0); });
  auto pieces = llvm::map_to_vector<64>(addresses, [&](uint32_t address) {
    Piece piece;
    std::memcpy(
        &piece,
        thread.block.shared.read(thread, address, sizeof(Piece), sizeof(Piece)),
        sizeof(Piece));
    return piece;
  });
  for (uint32_t first = 0; first < lanes.size(); first += kLanesInPass)
    thread.block.getCounters().bankConflicts +=
        countBankConflicts(ArrayRef(addresses).slice(first, kLanesInPass),
                           sizeof(Piece), thread.block.launch.hardware.banks);

  for (Thread &lane : lanes) {
    uint32_t column = lane.getLane() % 16, group = lane.getLane() - column;
    Piece result;
    for (uint32_t row : llvm::seq(kLength))
      result[row] =
          pieces[group + (16 * row + column) / kLength][column % kLength];
    lane.frame.set<Piece>(0, result);
  }
}

/// The further operands would broadcast or permute lanes, or choose other
/// formats and scales.
template <typename Op, size_t depth, Format format>
static void addShape(InstructionSet &set) {
  set.add<Op>(Scope::Warp, multiplyBlocks<depth, format>, [](Op op) {
    auto isZero = [](Value x) { return matchPattern(x, m_Zero()); };
    return Inputs::of(op->getOperands().take_front(3))
        .onlyIf(llvm::all_of(op->getOperands().drop_front(3), isZero));
  });
}

void amd::addMfma(InstructionSet &set) {
  using namespace ROCDL;
  addShape<mfma_f32_32x32x8f16, 8, Format::F16>(set);
  addShape<mfma_f32_32x32x8bf16_1k, 8, Format::BF16>(set);
  addShape<mfma_f32_32x32x16_f16, 16, Format::F16>(set);
  addShape<mfma_f32_32x32x16_bf16, 16, Format::BF16>(set);
  addShape<mfma_f32_32x32x16_fp8_fp8, 16, Format::FP8>(set);
  addShape<mfma_scale_f32_32x32x64_f8f6f4, 64, Format::FP8>(set);
  set.add<ds_read_tr16_b64>(Scope::Warp, readTransposed<uint16_t>);
  set.add<ds_read_tr8_b64>(Scope::Warp, readTransposed<uint8_t>);
  set.add<CvtPkFp8F32Op>(Scope::Thread, narrowPair, [](CvtPkFp8F32Op op) {
    return Inputs::of(op->getOperands(), op.getWordSel());
  });
}
