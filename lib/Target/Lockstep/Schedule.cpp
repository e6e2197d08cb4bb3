//===- Schedule.cpp - Tile shapes, warps and buffers for a chip -----------===//

#include "PassDetail.h"

namespace mlir::flashmsa::lockstep {
#define GEN_PASS_DEF_LOCKSTEPSCHEDULE
#include "flashmsa/Target/Lockstep/Passes.h.inc"
} // namespace mlir::flashmsa::lockstep

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::lockstep;
using tile::Footprint;
using tile::Shape;

/// With fewer warps, a multiprocessor idles while they wait.
constexpr int64_t kBusyWarps = 8;
constexpr int64_t kMostThreads = 1024;

namespace {

/// One way to run a tile program, and what it takes.
struct Plan {
  int64_t countThreads() const { return warps * chip->sizes.lanes; }
  int64_t getOperandBytes() const {
    return chip->isOwnFloat8(f->operand) ? 1 : 2;
  }
  int64_t countRegisters() const;
  int64_t countSharedBytes() const;
  bool fitsRegisters() const {
    return countRegisters() <= chip->sizes.registers;
  }
  /// The registers to allow a thread: those that keep a multiprocessor busy, if
  /// they are enough.
  int64_t allowRegisters() const;
  /// How many blocks a multiprocessor holds.
  int64_t countBlocks() const;
  /// Whether pairs of warps could share their rows. Each then reads half as
  /// much of a right factor, but every left one must pass through shared
  /// memory.
  bool suitsPairs() const;
  bool isBusy() const { return countBlocks() * warps >= kBusyWarps; }

  const Chip *chip;
  const Footprint *f;
  Shape shape;
  int64_t warps, slots;
  bool holdsInRegisters;
};

} // namespace

/// Whether the held tiles must be in registers, or must not; else `wish`. They
/// are there anyway if they change before a dot takes them. A dot of FP8 takes
/// its depth in another order than that of a tile in registers.
static int constrainHolding(const Chip &chip, const Footprint &f, int wish) {
  if (chip.isOwnFloat8(f.operand))
    return 0;
  return f.isShort || f.storedBytes == 1 ? 1 : wish;
}

int64_t Plan::countRegisters() const {
  int64_t columns = f->accumulated + f->products * shape.columns;
  columns += shape.columns * f->keptBytes / 4;
  // The tile that a transposing step multiplies again stays in shared memory.
  // Around scalar code, LLVM's AMD back end reads a held tile ahead anyway.
  if (holdsInRegisters ||
      (f->runsScalarCode && f->products == 1 && !chip->getAsyncCopier()))
    columns += llvm::sum_of(ArrayRef(f->held).drop_front(f->transposes)) / 2;
  int64_t words = columns * shape.rows;
  if (!chip->getAsyncCopier() || f->storedBytes == 1) {
    bool oneByOne = f->products == 1 && slots == 1;
    // On AMD, a tile that is widened costs as many registers as a wide one.
    int64_t bytes = chip->getAsyncCopier() ? f->storedBytes : getOperandBytes();
    words += shape.columns * bytes / 4 *
             (oneByOne ? *llvm::max_element(f->streamed)
                       : llvm::sum_of(f->streamed));
  }
  int64_t spare = chip->sizes.spareRegisters;
  return spare + (f->runsScalarCode ? spare / 4 : 0) + words / countThreads();
}

int64_t Plan::countSharedBytes() const {
  // Streamed tiles of one row to leave room for.
  constexpr int64_t kSpareRows = 2;
  int64_t staying = 0, passing = 0, streamed = 0;
  int64_t operandBytes = getOperandBytes();
  for (auto [n, columns] : llvm::enumerate(f->held)) {
    int64_t bytes = getSharedBytes({shape.rows, columns}, operandBytes);
    if (!holdsInRegisters || (n == 0 && f->transposes))
      staying += bytes;
    else
      passing = std::max(passing, bytes);
  }
  for (int64_t columns : f->streamed) {
    streamed += slots * getSharedBytes({shape.columns, columns}, operandBytes);
    // Results leave through a tile as wide as one of these.
    passing =
        std::max(passing, getSharedBytes({shape.rows, columns}) - staying);
  }
  if (f->products > 1 || f->streamsRows)
    streamed += kSpareRows * slots * getSharedBytes({1, shape.columns});
  if (f->transposes)
    streamed += getSharedBytes(shape);
  return staying + std::max(passing, streamed);
}

int64_t Plan::allowRegisters() const {
  const Sizes &sizes = chip->sizes;
  int64_t busy = sizes.registersInAll / (kBusyWarps * sizes.lanes);
  int64_t most =
      std::min(sizes.registers, sizes.registersInAll / countThreads());
  bool couldBeBusy =
      sizes.sharedBytesInAll / countSharedBytes() * warps >= kBusyWarps;
  // A transposed product is alive beside the others for a while.
  int64_t peak = countRegisters() + f->transposes * shape.columns / 2;
  return couldBeBusy && peak <= busy ? std::min(busy, most) : most;
}

int64_t Plan::countBlocks() const {
  const Sizes &sizes = chip->sizes;
  int64_t reserved = sizes.sharedBytesInAll - sizes.sharedBytes;
  return std::min(sizes.registersInAll / (allowRegisters() * countThreads()),
                  sizes.sharedBytesInAll / (countSharedBytes() + reserved));
}

/// A step that transposes has already paid for a barrier, and reduces no row.
bool Plan::suitsPairs() const {
  const Sizes &sizes = chip->sizes;
  auto divides = [&](int64_t columns) {
    return columns % (2 * sizes.block.columns) == 0;
  };
  int64_t bytes = countSharedBytes() + getSharedBytes(shape);
  int64_t reserved = sizes.sharedBytesInAll - sizes.sharedBytes;
  return f->transposes == 1 && warps > 1 && !holdsInRegisters &&
         divides(shape.columns) && llvm::all_of(f->streamed, divides) &&
         countBlocks() * (bytes + reserved) <= sizes.sharedBytesInAll;
}

/// The best plan for `shape` that fits shared memory and agrees with `wishes`.
/// Other things being equal, warps with more rows read each streamed tile fewer
/// times, and a second slot saves a barrier in each step.
static std::optional<Plan>
choosePlan(const Chip &chip, const Footprint &f, Shape shape,
           const LockstepScheduleOptions &wishes = {}) {
  const Sizes &sizes = chip.sizes;
  auto choices = [](int wish, const SmallVector<int64_t> &otherwise) {
    return wish < 0 ? otherwise : SmallVector<int64_t>{wish};
  };
  int64_t mostWarps = shape.rows / sizes.block.rows;
  SmallVector<int64_t> warpCounts = {mostWarps};
  if (f.products == 1 && !f.runsScalarCode && mostWarps == kBusyWarps)
    warpCounts.insert(warpCounts.begin(), mostWarps / sizes.mostRowBlocks);
  // With one slot, a copy into it must wait until its last tile has been used.
  bool usesAllAtOnce = f.products > 1 || f.streamed.size() == 1;
  int64_t leastSlots = usesAllAtOnce && chip.getAsyncCopier() ? 2 : 1;

  SmallVector<Plan> plans;
  for (int64_t warps : choices(wishes.warps, warpCounts))
    for (bool inRegisters :
         choices(constrainHolding(chip, f, wishes.holdInRegisters), {1, 0}))
      for (int64_t slots : choices(wishes.slots, {2, 1}))
        if (Plan plan{&chip, &f, shape, warps, slots, inRegisters};
            llvm::isPowerOf2_64(warps) && mostWarps % warps == 0 &&
            plan.countThreads() <= kMostThreads && slots >= leastSlots &&
            slots <= 2 && plan.countSharedBytes() <= sizes.sharedBytes)
          plans.push_back(plan);
  if (plans.empty())
    return std::nullopt;
  return *std::ranges::max_element(plans, {}, [](const Plan &plan) {
    return std::pair(plan.fitsRegisters(),
                     plan.fitsRegisters() && plan.isBusy());
  });
}

static bool isSupported(const Chip &chip, Shape shape) {
  return shape.rows % chip.sizes.block.rows == 0 &&
         shape.columns % chip.sizes.block.columns == 0 &&
         shape.columns < chip.sizes.getWidthLimit();
}

tile::ShapeChoice lockstep::chooseShape(const Chip &chip, const Footprint &f) {
  SmallVector<Shape> shapes;
  for (int64_t height : {f.isShort ? kShortRows : 128, kShortRows})
    for (int64_t width = 128; width >= chip.sizes.block.columns; width /= 2)
      if (isSupported(chip, {height, width}))
        shapes.push_back({height, width});

  // A step that transposes also makes a tile with a row for each of its
  // columns, or for each of a held tile's. Any other shape would pad that tile.
  auto isEfficient = [&](Shape shape) {
    int64_t held = f.held.empty() ? 0 : f.held.front();
    return shape.columns >= chip.sizes.efficientWidth &&
           (!f.transposes || shape.columns == shape.rows ||
            (held <= shape.rows && 2 * held > shape.rows));
  };
  // One pass for each wish that is given up.
  enum Wish : uint8_t { kReuses, kBusy, kEfficient, kFits, kAnything };
  for (Wish wish : {kReuses, kBusy, kEfficient, kFits, kAnything})
    for (Shape shape :
         wish == kAnything ? llvm::to_vector(llvm::reverse(shapes)) : shapes) {
      std::optional<Plan> plan = choosePlan(chip, f, shape);
      if (plan && (wish > kFits || plan->fitsRegisters()) &&
          (wish > kEfficient || isEfficient(shape)) &&
          (wish > kBusy || plan->isBusy()) &&
          (wish > kReuses || plan->warps * chip.sizes.block.rows < shape.rows))
        return {shape, wish <= kEfficient};
    }
  return {shapes.back(), /*isEfficient=*/false};
}

/// Products of FP8 that the chip lacks are exact in f16 too.
static LogicalResult widenOperands(const Chip &chip, tile::DotOp dot) {
  for (Value operand : {dot.getLhs(), dot.getRhs()}) {
    auto type = dyn_cast<RankedTensorType>(operand.getType());
    if (type && chip.isOwnFloat8(type.getElementType()))
      continue;
    if (type &&
        isa<Float8E4M3FNType, Float8E4M3FNUZType>(type.getElementType()) &&
        operand.hasOneUse() &&
        isa_and_present<tile::LoadOp, arith::TruncFOp>(operand.getDefiningOp()))
      operand.setType(type.clone(Float16Type::get(dot.getContext())));
    else if (!type || !isa<Float16Type, BFloat16Type>(type.getElementType()))
      return dot.emitError()
             << chip.name << " schedules dots of f16, bf16 or FP8 "
             << "tiles that are not yet in shared memory";
  }
  return success();
}

namespace {

struct SchedulePass : lockstep::impl::LockstepScheduleBase<SchedulePass> {
  using Base::Base;

  LogicalResult schedule(const Chip &chip, tile::StreamOp stream) {
    auto kernel = stream->getParentOfType<tile::KernelOp>();
    Shape shape{static_cast<int64_t>(stream.getHeight()),
                static_cast<int64_t>(stream.getWidth())};
    if (!isSupported(chip, shape))
      return stream.emitError()
             << chip.name << " cannot run tiles of " << shape.rows << " by "
             << shape.columns << "; use a multiple of " << chip.sizes.block.rows
             << " rows, and a multiple of " << chip.sizes.block.columns
             << " columns below " << chip.sizes.getWidthLimit();
    if (stream
            .walk([&](tile::DotOp dot) -> WalkResult {
              return widenOperands(chip, dot);
            })
            .wasInterrupted())
      return failure();

    Footprint footprint = measureFootprint(kernel, stream);
    kernel.walk([&](tile::GatherOp gather) {
      footprint.held.push_back(gather.getType().getDimSize(1));
    });
    std::optional<Plan> plan = choosePlan(
        chip, footprint, shape,
        {.warps = warps, .slots = slots, .holdInRegisters = holdInRegisters});
    if (!plan)
      return stream.emitError()
             << "no such schedule fits " << chip.name << ", which has "
             << chip.sizes.sharedBytes
             << " bytes of shared memory; warps must be "
             << "a power of two that divides "
             << shape.rows / chip.sizes.block.rows
             << ", and slots 2, or 1 where a step's tiles are used one by one";

    int64_t stored = 1;
    kernel.walk([&](tile::StoreOp store) {
      stored = std::max(stored, store.getValue().getType().getDimSize(1));
    });
    tile::LayoutAttr paired =
        pairWarps != 0 && plan->suitsPairs()
            ? chip.getPairedLayout(&getContext(), plan->warps)
            : tile::LayoutAttr();
    assignLayout(kernel,
                 paired ? paired : chip.getLayout(&getContext(), plan->warps));
    kernel.setScheduleAttr(tile::ScheduleAttr::get(
        &getContext(), plan->warps, plan->allowRegisters(), /*held_slots=*/1,
        plan->slots, plan->holdsInRegisters, stored, /*overlap=*/true,
        /*turns=*/false,
        cacheMib < 0 ? (footprint.isShort ? 0 : chip.sizes.cacheMib)
                     : cacheMib));
    return success();
  }

  void runOnOperation() override {
    if (failed(transformFor<tile::StreamOp>(
            chipName, getOperation(),
            std::bind_front(&SchedulePass::schedule, this))))
      signalPassFailure();
  }
};

} // namespace
