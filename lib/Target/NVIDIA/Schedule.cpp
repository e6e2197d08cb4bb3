//===- Schedule.cpp - Tile shapes, layouts and buffers for sm_90a ---------===//

#include "Hardware.h"

#include "flashmsa/Support/Inputs.h"
#include "flashmsa/Target/GPU/Steps.h"
#include "flashmsa/Target/NVIDIA/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

namespace mlir::flashmsa::hopper {
#define GEN_PASS_DEF_HOPPERSCHEDULE
#include "flashmsa/Target/NVIDIA/Passes.h.inc"
} // namespace mlir::flashmsa::hopper

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::hopper;
using tile::Footprint;
using tile::Shape;

/// Registers to leave for addresses, row statistics and temporaries.
constexpr int64_t kSpareRegisters = 32;
/// Shared memory to leave for barriers and notes.
constexpr int64_t kSpareBytes = 1536;
/// Streamed tiles of one row to leave room for.
constexpr int64_t kSpareRows = 2;

namespace {

struct Buffers {
  int64_t heldSlots, slots, stagingColumns;
};

/// What every shape must leave room for.
constexpr Buffers kLeastBuffers{1, 2, kSlabColumns};

} // namespace

static bool fitsShared(const Footprint &f, Shape shape, Buffers buffers) {
  auto measure = [](Shape tile, int64_t elementBytes) {
    return getSharedBytes(inPairs(tile, elementBytes));
  };
  int64_t bytes = kSpareBytes;
  if (!f.isShort) {
    bytes += getSharedBytes({shape.rows, buffers.stagingColumns});
    for (int64_t columns : f.held)
      bytes +=
          buffers.heldSlots * measure({shape.rows, columns}, f.operandBytes);
  }
  if (f.products > 1 || f.streamsRows)
    bytes += kSpareRows * buffers.slots * getSharedBytes({1, shape.columns});
  bytes += f.transposes * tile::kComputedSlots * getSharedBytes(shape);
  for (int64_t columns : f.streamed) {
    bytes += buffers.slots * measure({shape.columns, columns}, f.storedBytes);
    if (f.storedBytes < f.operandBytes)
      bytes += tile::kComputedSlots * getSharedBytes({shape.columns, columns});
  }
  if (f.operandBytes == 1)
    bytes +=
        tile::kComputedSlots * measure({f.streamed.back(), shape.columns}, 1);
  return bytes <= kSharedBytes;
}

/// Two products leave the producer the fewest registers that it can have. It
/// may then spill a few, off the critical path.
static int64_t getRegisters(const Footprint &f, Shape shape) {
  if (shape.rows == kMaxConsumerGroups * kGroupRows)
    return 160;
  if (shape.rows == kGroupRows)
    return 248;
  // Helpers that widen tiles need more than a producer does.
  if (f.storedBytes < f.operandBytes)
    return 208;
  return f.products > 1 ? 240 : 232;
}

/// A thread holds half a register for each f32 column, and a quarter for each
/// 16-bit one. A step with one product overlaps the previous step's last dot,
/// whose operand it then holds too.
static bool fitsRegisters(const Footprint &f, Shape shape, bool withHeld) {
  int64_t registers =
      kSpareRegisters + f.accumulated / 2 + f.products * shape.columns / 2;
  registers +=
      shape.columns * (f.products == 1 ? f.operandBytes : f.keptBytes) / 8;
  if (withHeld)
    registers += std::reduce(f.held.begin(), f.held.end()) / 4;
  return registers <= getRegisters(f, shape);
}

tile::ShapeChoice hopper::chooseShape(const Footprint &footprint) {
  auto fits = [&](Shape shape) {
    // Short steps waste less at a mask's edge, and more of them are in flight.
    constexpr int64_t kShortStepBytes = 32768;
    if (footprint.isShort && shape.columns > 32 &&
        shape.columns * llvm::sum_of(footprint.streamed) *
                footprint.storedBytes >
            kShortStepBytes)
      return false;
    return fitsRegisters(footprint, shape,
                         footprint.isShort ||
                             footprint.storedBytes < footprint.operandBytes) &&
           fitsShared(footprint, shape, kLeastBuffers);
  };
  // Small dots leave the tensor cores idle unless a third warpgroup feeds them,
  // but it leaves no registers for a user's code.
  if (!footprint.runsScalarCode && !footprint.isShort) {
    if (fits({192, 128}))
      return {{192, 128}};
    if (footprint.products == 1 && fits({192, 96}))
      return {{192, 96}};
  }
  // Widths that are powers of two line up with the blocks of most masks.
  int64_t height = footprint.isShort ? kGroupRows : 2 * kGroupRows;
  for (int64_t width : {128, 64})
    if (fits({height, width}))
      return {{height, width}};
  // This width is worth more than a staging tile for the results.
  if (footprint.products > 1 && fitsRegisters(footprint, {height, 48}, false) &&
      fitsShared(footprint, {height, 48}, {1, 2, /*stagingColumns=*/0}))
    return {{height, 48}};
  // Dots this narrow wait for shared memory.
  return {{height, 32}, /*isEfficient=*/false};
}

static LogicalResult checkSupported(tile::StreamOp stream, Shape shape) {
  if (shape.rows % kGroupRows != 0 ||
      shape.rows > kMaxConsumerGroups * kGroupRows ||
      shape.columns % kDepth != 0 || shape.columns >= 256)
    return stream.emitError()
           << "sm_90a cannot run tiles of " << shape.rows << " by "
           << shape.columns << "; use 64, 128 or 192 rows, and a multiple of "
           << "16 columns up to 240";
  WalkResult walked = stream.walk([](tile::DotOp dot) -> WalkResult {
    auto lhs = dyn_cast<RankedTensorType>(dot.getLhs().getType());
    if (lhs && isa<Float16Type, BFloat16Type>(lhs.getElementType()))
      return success();
    if (lhs && isa<Float8E4M3FNType>(lhs.getElementType()))
      return lhs.getDimSize(1) % (2 * kDepth) == 0
                 ? success()
                 : dot.emitError(
                       "sm_90a needs a multiple of 32 columns for FP8");
    return dot.emitError(
        "sm_90a schedules dots of f16, bf16 or FP8 tiles that are "
        "not yet in shared memory");
  });
  return failure(walked.wasInterrupted());
}

static WalkResult checkFormat(tile::LoadOp load) {
  if (!isa<Float8E4M3FNUZType>(load.getBuffer().getType().getElementType()))
    return success();
  return load.emitError("sm_90a cannot read f8E4M3FNUZ, which is gfx942's "
                        "format; use f8E4M3FN, or the target sm_90");
}

/// wgmma needs the depth of FP8 operands to be contiguous.
static void transposeFloat8(tile::DotOp dot) {
  auto load = dot.getRhs().getDefiningOp<tile::LoadOp>();
  if (!load || !load->hasOneUse() || dot.getRhsTransposed() ||
      getElementBytes(load.getType()) != 1)
    return;
  Shape shape = tile::getShape(load.getType());
  load.getResult().setType(load.getType().clone({shape.columns, shape.rows}));
  load.setTransposed(true);
  dot.setRhsTransposed(true);
}

/// Whether the code for each element is short and reads memory once at most, so
/// that it needs few registers.
static bool hasLightCode(tile::StreamOp stream) {
  constexpr int64_t kMostOps = 24;
  int64_t ops = 0;
  stream.walk([&](tile::MapOp map) {
    if (map.getType().getDimSize(1) == 1)
      return;
    DenseSet<Value> varying(llvm::from_range, map.getBody().getArguments());
    for (Operation &op : map.getBody().front()) {
      if (llvm::none_of(getInputs(&op),
                        [&](Value x) { return varying.contains(x); }))
        continue;
      varying.insert_range(op.getResults());
      ops += isMemoryEffectFree(&op) && !op.getNumRegions() ? 1 : kMostOps;
    }
  });
  return ops <= kMostOps;
}

namespace {

struct SchedulePass : hopper::impl::HopperScheduleBase<SchedulePass> {
  using Base::Base;

  static int64_t orElse(int option, int64_t choice) {
    return option < 0 ? choice : option;
  }

  LogicalResult schedule(tile::StreamOp stream) {
    auto kernel = stream->getParentOfType<tile::KernelOp>();
    Shape shape{static_cast<int64_t>(stream.getHeight()),
                static_cast<int64_t>(stream.getWidth())};
    Footprint footprint = measureFootprint(kernel, stream);
    if (failed(checkSupported(stream, shape)))
      return failure();
    if (stream.walk(checkFormat).wasInterrupted())
      return failure();
    stream.walk(transposeFloat8);
    bool inRegisters =
        footprint.operandBytes > 1 &&
        orElse(holdInRegisters,
               (!footprint.runsScalarCode ||
                (footprint.products == 1 && hasLightCode(stream))) &&
                   fitsRegisters(footprint, shape, true));

    Buffers buffers{orElse(heldSlots, kLeastBuffers.heldSlots),
                    orElse(slots, kLeastBuffers.slots),
                    kLeastBuffers.stagingColumns};
    if (footprint.products > 1 && !fitsShared(footprint, shape, buffers))
      buffers.stagingColumns = 0;
    if (!buffers.heldSlots || !buffers.slots ||
        !fitsShared(footprint, shape, buffers))
      return stream.emitError(
          "this schedule's buffers are empty, or do not fit "
          "sm_90a's shared memory; change the tile's shape "
          "or the numbers of slots");
    auto grow = [&](int64_t Buffers::*size, int64_t wish) {
      Buffers larger = buffers;
      larger.*size = wish;
      if (fitsShared(footprint, shape, larger))
        buffers = larger;
    };
    bool isWidened = footprint.storedBytes < footprint.operandBytes;
    // A step with two products keeps its tiles to its end, so with two slots
    // the leading warpgroup would wait for the other's.
    if (footprint.products > 1 && !footprint.transposes)
      grow(&Buffers::slots, orElse(slots, 3));
    grow(&Buffers::heldSlots,
         orElse(heldSlots, inRegisters || isWidened ? 1 : 2));
    grow(&Buffers::stagingColumns,
         std::clamp<int64_t>(getSlabs(footprint.accumulated), 1, 2) *
             kSlabColumns);
    // One warpgroup waits for memory, which more copies in flight hide.
    // Tiles that are widened have a second ring for that.
    int64_t groups = shape.rows / kGroupRows;
    for (int64_t wish = 3; !isWidened && wish <= (groups == 1 ? 6 : 3); ++wish)
      grow(&Buffers::slots, orElse(slots, wish));
    if (footprint.isShort)
      buffers.stagingColumns = 0; // No room has been left for it.

    assignLayout(kernel,
                 getAccumulatorLayout(&getContext(), groups * kGroupWarps));
    kernel.setScheduleAttr(tile::ScheduleAttr::get(
        &getContext(), groups * kGroupWarps, getRegisters(footprint, shape),
        buffers.heldSlots, buffers.slots, inRegisters, buffers.stagingColumns,
        orElse(overlap, true),
        groups > 1 && orElse(turns, footprint.operandBytes > 1),
        orElse(cacheMib, footprint.isShort ? 0 : 24)));
    return success();
  }

  void runOnOperation() override {
    if (getOperation()
            ->walk(
                [&](tile::StreamOp op) -> WalkResult { return schedule(op); })
            .wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
