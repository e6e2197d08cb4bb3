//===- Wgmma.cpp - Asynchronous matrix products ---------------------------===//
//
// Each warp of a warpgroup computes its own 16 rows, when it waits for them.
// Until then the results are placeholders: signalling NaNs that name their
// accumulator. Another wgmma can add to them, and a `hopper.pin` after the wait
// exchanges them for numbers. Arithmetic on one gives a plain NaN.
//
//===----------------------------------------------------------------------===//

#include "../Block.h"
#include "Swizzle.h"
#include "flashmsa/Runtime/Float16.h"
#include "flashmsa/Target/NVIDIA/Hopper.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;

constexpr uint32_t kRows = 16, kDepth = 16, kMaxColumns = 256, kGroupWarps = 4;
/// The 16-bit elements in a chunk of shared memory.
constexpr uint32_t kChunk = 8;

namespace {

enum class Format : uint8_t { BF16, F16, E4M3 };

/// The inputs of a wgmma. A's registers or descriptor follow, and then any
/// accumulators.
enum WgmmaInput : uint8_t {
  Columns,
  Element,
  AIsInRegisters,
  AIsMnMajor,
  BIsMnMajor,
  BDescriptor,
  FirstOfA
};

/// A or B, by depth and then by the index along M or N.
using Matrix = std::array<std::array<float, kMaxColumns>, kDepth>;

/// The chunks that hold some rows of A or columns of B.
struct SharedOperand {
  bool isMnMajor = false;
  /// By the index along M or N, and then by depth. The contiguous one of the
  /// two moves in steps of a chunk.
  std::vector<uint32_t> chunks;
};

struct Accumulator {
  float &at(uint32_t lane, uint32_t nth) {
    uint32_t row = lane / 4 + nth / 2 % 2 * 8;
    return sums[row * columns + nth / 4 * 8 + lane % 4 * 2 + nth % 2];
  }

  uint32_t name = 0, columns = 0;
  /// The products that have yet to be added.
  uint32_t pending = 0;
  std::vector<float> sums;
};

struct Product {
  Accumulator *accumulator;
  int64_t group;
  Format format;
  SharedOperand a, b;
  /// A, by row and depth, if it came in registers.
  std::array<std::array<uint16_t, kDepth>, kRows> registers;
};

struct Placeholder {
  static constexpr uint32_t kTag = 0x7fa00000, kNames = 1 << 14,
                            kRegisters = kMaxColumns / 2;

  static std::optional<Placeholder> decode(uint32_t bits) {
    uint32_t payload = bits ^ kTag;
    if (payload >= kNames * kRegisters)
      return std::nullopt;
    return Placeholder{payload / kRegisters, payload % kRegisters};
  }
  uint32_t encode() const { return kTag | (name * kRegisters + nth); }

  uint32_t name, nth;
};

/// What one warp has asked of the tensor cores.
class Pipeline {
public:
  void fence() { isFenced = true; }
  void issue(Thread &thread);
  void commit() { ++groups; }
  void wait(Thread &thread, int64_t pending);
  bool isBusy() const { return !products.empty(); }

  /// The number that `bits` stands for in `lane`, if that is known by now.
  uint32_t resolve(uint32_t lane, uint32_t bits);

private:
  Accumulator &getPlace(uint32_t name) {
    return accumulators[name % accumulators.size()];
  }
  Accumulator *find(uint32_t bits);
  Accumulator &getAccumulator(Thread &thread, uint32_t first);

  /// The latest accumulators, which are far more than registers can hold.
  std::array<Accumulator, 64> accumulators;
  uint32_t nextName = 0;
  std::deque<Product> products;
  int64_t groups = 0;
  bool isFenced = false;
};

struct TensorCores : Unit {
  void onExit(Thread &thread) override {
    if (pipelines[thread.getWarp().index].isBusy())
      thread.fault("exits while a wgmma is in flight");
  }

  std::array<Pipeline, 32> pipelines;
};

} // namespace

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

/// Claims `count` rows of A or columns of B, from the `first`. The layouts are
/// the canonical ones of the PTX manual.
static SharedOperand claim(Thread &thread, uint64_t descriptor, bool isMnMajor,
                           uint32_t first, uint32_t count) {
  auto getField = [&](unsigned bit) {
    return static_cast<uint32_t>(descriptor >> bit & 0x3fff) << 4;
  };
  uint32_t start = getField(0), leading = getField(16), stride = getField(32);
  if (descriptor >> 49 & 7)
    thread.fault("gives a descriptor a base offset, which is not modelled");
  constexpr std::array<uint32_t, 4> kSwizzleBytes = {16, 128, 64, 32};
  uint32_t width = kSwizzleBytes[descriptor >> 62];
  bool isSwizzled = width > 16;

  auto getOffset = [&](uint32_t mn, uint32_t k) {
    if (!isMnMajor)
      return mn % 8 * width + mn / 8 * stride +
             k / kChunk * (isSwizzled ? 16 : leading);
    uint32_t bytes = 2 * mn;
    return bytes % width + bytes / width * (isSwizzled ? leading : stride) +
           k % 8 * width + k / 8 * (isSwizzled ? stride : leading);
  };
  SharedOperand operand{isMnMajor, {}};
  operand.chunks.reserve(count * kDepth / kChunk);
  for (uint32_t mn = first; mn < first + count; mn += isMnMajor ? kChunk : 1)
    for (uint32_t k = 0; k < kDepth; k += isMnMajor ? 1 : kChunk)
      thread.block.shared.beginRead(
          thread, operand.chunks.emplace_back(
                      nvidia::swizzle(start + getOffset(mn, k), width)));
  return operand;
}

template <const runtime::Float16Format &format>
static float decodeHalf(uint32_t bits) {
  return static_cast<float>(format.decode(bits));
}

/// FP8 has twice the depth. Its even and odd steps are taken apart.
template <unsigned nth>
static float decodeByte(uint32_t bits) {
  return APFloat(APFloat::Float8E4M3FN(), APInt(8, bits >> 8 * nth & 0xff))
      .convertToFloat();
}

/// The value of each of the 65,536 patterns of bits.
template <float (*decode)(uint32_t)>
static const float *getValues() {
  static const std::vector<float> values = [] {
    std::vector<float> table;
    for (uint32_t bits : llvm::seq(1U << 16))
      table.push_back(decode(bits));
    return table;
  }();
  return values.data();
}

static void read(ArrayRef<const char *> chunks, bool isMnMajor,
                 const float *values, Matrix &matrix) {
  for (auto [n, chunk] : llvm::enumerate(chunks)) {
    const auto *bits = reinterpret_cast<const uint16_t *>(chunk);
    if (isMnMajor)
      for (uint32_t i = 0; i < kChunk; ++i)
        matrix[n % kDepth][n / kDepth * kChunk + i] = values[bits[i]];
    else
      for (uint32_t i = 0; i < kChunk; ++i)
        matrix[n % 2 * kChunk + i][n / 2] = values[bits[i]];
  }
}

/// Adds the product of the elements that `values` gives for each 16 bits.
static void addProduct(const Product &product, ArrayRef<const char *> chunksOfA,
                       ArrayRef<const char *> chunksOfB, const float *values) {
  Matrix a, b;
  read(chunksOfA, product.a.isMnMajor, values, a);
  read(chunksOfB, product.b.isMnMajor, values, b);
  if (product.a.chunks.empty())
    for (uint32_t row : llvm::seq(kRows))
      for (uint32_t k : llvm::seq(kDepth))
        a[k][row] = values[product.registers[row][k]];

  using Vector [[gnu::vector_size(kChunk * sizeof(float))]] = float;
  Accumulator &d = *product.accumulator;
  for (uint32_t row = 0; row < kRows; ++row) {
    for (uint32_t column = 0; column < d.columns; column += kChunk) {
      float *sums = &d.sums[row * d.columns + column];
      Vector sum, factor;
      std::memcpy(&sum, sums, sizeof(Vector));
      for (uint32_t k = 0; k < kDepth; ++k) {
        std::memcpy(&factor, &b[k][column], sizeof(Vector));
        sum += a[k][row] * factor;
      }
      std::memcpy(sums, &sum, sizeof(Vector));
    }
  }
}

static void multiply(SharedMemory &shared, const Product &product) {
  auto endRead = [&](uint32_t address) { return shared.endRead(address); };
  auto a = llvm::map_to_vector(product.a.chunks, endRead);
  auto b = llvm::map_to_vector(product.b.chunks, endRead);
  if (product.format == Format::E4M3) {
    addProduct(product, a, b, getValues<decodeByte<0>>());
    addProduct(product, a, b, getValues<decodeByte<1>>());
  } else {
    addProduct(product, a, b,
               product.format == Format::F16
                   ? getValues<decodeHalf<runtime::kF16>>()
                   : getValues<decodeHalf<runtime::kBF16>>());
  }
  --product.accumulator->pending;
}

//===----------------------------------------------------------------------===//
// Pipeline
//===----------------------------------------------------------------------===//

/// The accumulator that `bits` is a placeholder for, if any.
Accumulator *Pipeline::find(uint32_t bits) {
  std::optional<Placeholder> placeholder = Placeholder::decode(bits);
  if (!placeholder)
    return nullptr;
  Accumulator &found = getPlace(placeholder->name);
  return found.name == placeholder->name && placeholder->nth < found.columns / 2
             ? &found
             : nullptr;
}

uint32_t Pipeline::resolve(uint32_t lane, uint32_t bits) {
  Accumulator *accumulator = find(bits);
  if (!accumulator || accumulator->pending)
    return bits;
  return std::bit_cast<uint32_t>(
      accumulator->at(lane, Placeholder::decode(bits)->nth));
}

/// The accumulator whose registers are the inputs from `first` on: one that is
/// in flight, or else a new one.
Accumulator &Pipeline::getAccumulator(Thread &thread, uint32_t first) {
  uint32_t columns = thread.frame.get(Columns);
  uint32_t given = thread.frame.size() - first;
  MutableArrayRef<Thread> lanes = thread.getWarp().lanes;

  if (Accumulator *old = given ? find(thread.frame.get(first)) : nullptr;
      old && old->pending) {
    bool same = old->columns == columns;
    for (Thread &lane : lanes)
      for (uint32_t nth = 0; nth < given; ++nth)
        same &=
            lane.frame.get(first + nth) == Placeholder{old->name, nth}.encode();
    if (!same)
      thread.fault("changes accumulators while their wgmma is in flight");
    return *old;
  }

  if (!isFenced)
    thread.fault("starts to accumulate without a wgmma.fence");
  if (llvm::all_of(accumulators, std::mem_fn(&Accumulator::pending)))
    thread.fault("has more accumulators in flight than registers can hold");
  while (getPlace(nextName).pending)
    ++nextName;
  Accumulator fresh{nextName++ % Placeholder::kNames, columns, 0,
                    std::vector<float>(kRows * columns)};
  for (Thread &lane : lanes)
    for (uint32_t nth = 0; nth < given; ++nth)
      fresh.at(lane.getLane(), nth) = std::bit_cast<float>(
          resolve(lane.getLane(), lane.frame.get(first + nth)));
  Accumulator &place = getPlace(fresh.name);
  return place = std::move(fresh);
}

void Pipeline::issue(Thread &thread) {
  thread.requireWholeWarp();
  Frame frame = thread.frame;
  Warp &warp = thread.getWarp();
  bool inRegisters = frame.get(AIsInRegisters);
  for (Thread &lane : warp.lanes)
    for (WgmmaInput input : {BDescriptor, inRegisters ? BDescriptor : FirstOfA})
      if (lane.frame.get<uint64_t>(input) != frame.get<uint64_t>(input))
        thread.fault("has a descriptor that differs between lanes");

  Accumulator &d = getAccumulator(thread, FirstOfA + (inRegisters ? 4 : 1));
  ++d.pending;
  Product &product = products.emplace_back();
  product.accumulator = &d;
  product.group = groups;
  product.format = frame.get<Format>(Element);
  product.b = claim(thread, frame.get<uint64_t>(BDescriptor),
                    frame.get(BIsMnMajor), 0, d.columns);
  if (!inRegisters)
    product.a =
        claim(thread, frame.get<uint64_t>(FirstOfA), frame.get(AIsMnMajor),
              warp.index % kGroupWarps * kRows, kRows);

  for (Thread &lane : warp.lanes) {
    uint32_t row = lane.getLane() / 4, k = lane.getLane() % 4 * 2;
    for (uint32_t nth = 0; inRegisters && nth < 4; ++nth) {
      uint32_t pair = lane.frame.get(FirstOfA + nth);
      std::memcpy(&product.registers[row + nth % 2 * 8][k + nth / 2 * 8], &pair,
                  sizeof(pair));
    }
    for (uint32_t nth = 0; nth < d.columns / 2; ++nth)
      lane.frame.set(nth, Placeholder{d.name, nth}.encode());
  }
  if (warp.index % kGroupWarps == 0)
    ++thread.block.getCounters().matrixInstructions;
}

void Pipeline::wait(Thread &thread, int64_t pending) {
  thread.defer();
  for (; isBusy() && products.front().group < groups - pending;
       products.pop_front())
    multiply(thread.block.shared, products.front());
  isFenced = false;
}

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

static Pipeline &getPipeline(Thread &thread) {
  return thread.block.getUnit<TensorCores>().pipelines[thread.getWarp().index];
}

/// Inputs: how many values there are, the values, and the positions of those
/// that are integers.
static void pin(Thread &thread) {
  Pipeline &pipeline = getPipeline(thread);
  Frame frame = thread.frame;
  uint32_t count = frame.get(0);
  for (uint32_t n = 0; n < count; ++n)
    frame.set(n, pipeline.resolve(thread.getLane(), frame.get(1 + n)));
  for (uint32_t n : llvm::seq(1 + count, frame.size()))
    frame.set(frame.get(n), frame.get(1 + frame.get(n)));
}

static Inputs decodePin(hopper::PinOp op) {
  Inputs inputs = Inputs::of(op.getNumOperands(), op.getValues());
  for (auto [n, type] : llvm::enumerate(op.getValues().getTypes()))
    if (type.isInteger())
      inputs.push_back(n);
  return inputs;
}

static Inputs decodeWgmma(hopper::WgmmaOp op) {
  Type element = op.getElement();
  Format wide = element.isF16() ? Format::F16 : Format::BF16;
  return Inputs::of(2 * op.getNumResults(),
                    isa<Float8E4M3FNType>(element) ? Format::E4M3 : wide,
                    op.getA().size() > 1, op.getAMnMajor(), op.getMnMajor(),
                    op.getB(), op.getA(), op.getAccumulators());
}

void nvidia::addWgmma(InstructionSet &set) {
  using namespace NVVM;
  set.add<hopper::PinOp>(Scope::Thread, pin, decodePin);
  set.add<hopper::WgmmaOp>(
      Scope::Warp, [](Thread &t) { getPipeline(t).issue(t); }, decodeWgmma);
  set.add<WgmmaFenceAlignedOp>(Scope::Warp,
                               [](Thread &t) { getPipeline(t).fence(); });
  set.add<WgmmaGroupSyncAlignedOp>(Scope::Warp,
                                   [](Thread &t) { getPipeline(t).commit(); });
  set.add<WgmmaWaitGroupSyncOp>(
      Scope::Warp, [](Thread &t) { getPipeline(t).wait(t, t.frame.get(0)); },
      [](WgmmaWaitGroupSyncOp op) { return Inputs::of(op.getGroup()); });
}
