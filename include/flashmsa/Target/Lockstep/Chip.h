//===- Chip.h - What a GPU supplies to run tile kernels ---------*- C++ -*-===//

#ifndef FLASHMSA_TARGET_LOCKSTEP_CHIP_H
#define FLASHMSA_TARGET_LOCKSTEP_CHIP_H

#include "flashmsa/Target/Lockstep/SharedTile.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::flashmsa::lockstep {

/// A dot, in one thread. Tiles in registers are given as the pieces of their
/// fragments.
///
/// One of FP8 has two forms: a left factor in registers with a right one that
/// is not transposed, or a left one in shared memory with a right one that is.
/// Its depth is a multiple of 32.
struct Dot {
  struct Factor {
    /// Without it, the tile is in `pieces`. Only the left one may be.
    std::optional<SharedTile> shared;
    ValueRange pieces;
    bool isTransposed;
  };

  Factor lhs, rhs;
  /// Empty for a dot that starts from zero.
  ValueRange accumulator;
  Type element;
  /// Of the result, and of each thread's share of it.
  tile::Shape shape, registers;
  int64_t depth;
  /// Those that have rows of their own. Any further ones are paired with them.
  int64_t warps;
  /// Both i32.
  Expr lane, warp;

  /// The accumulator's element, by its row and column among the thread's own.
  Value getStart(int64_t row, int64_t column) const {
    if (accumulator.empty())
      return lane.getEmitter().f32(0);
    return accumulator[row * registers.columns + column];
  }
};

/// The format of FP8 that a GPU's dots take. Any other is widened to f16.
enum class Float8 : uint8_t { None, Fn, Fnuz };

/// The sizes of a GPU.
struct Sizes {
  /// A thread has fewer than 64 columns, whose flags it keeps in one integer.
  int64_t getWidthLimit() const { return 64 * lanesInRow; }

  /// The threads of a warp, and those among them that share a row of a tile.
  int64_t lanes, lanesInRow;
  /// The rows that a warp multiplies at once, and the columns of which a stream
  /// needs a multiple.
  tile::Shape block;
  /// The most blocks of rows that a warp should take.
  int64_t mostRowBlocks;
  /// The least width at which dots do not wait for shared memory.
  int64_t efficientWidth;
  /// For one block, and for all the blocks of a multiprocessor.
  int64_t sharedBytes, sharedBytesInAll;
  /// For one thread, and for a multiprocessor.
  int64_t registers, registersInAll;
  /// Those to leave for addresses, operands and temporaries.
  int64_t spareRegisters;
  Swizzle swizzle;
  /// The streamed data that the cache keeps.
  int64_t cacheMib;
  Float8 float8 = Float8::None;
};

/// Copies from global to shared memory that bypass registers.
class AsyncCopier {
public:
  virtual ~AsyncCopier() = default;

  /// Fills 16 bytes: so many `bytes` from `global`, and then zeros.
  virtual void start(Value shared, Value global, Expr bytes) const = 0;
  /// Waits for all that the thread has started.
  virtual void await(Emitter &e) const = 0;
};

/// A GPU's sizes, and its instructions.
class Chip {
public:
  Chip(StringRef name, const Sizes &sizes) : name(name), sizes(sizes) {}
  virtual ~Chip() = default;

  /// Makes `chip` known by its name, for the rest of the process.
  static void add(std::unique_ptr<Chip> chip);
  /// Null for a name that is not known.
  static const Chip *find(StringRef name);
  /// The same, with an error at `op`.
  static const Chip *find(StringRef name, Operation *op);

  /// Adds the dialects of its instructions.
  virtual void getDialects(DialectRegistry &registry) const = 0;

  /// The layout of a dot's result, and of its left operand. Its columns start
  /// with a digit that counts registers, and their period divides 8.
  virtual tile::LayoutAttr getLayout(MLIRContext *context,
                                     int64_t warps) const = 0;
  /// A layout in which two warps share each row, and take its blocks of columns
  /// in turn. Null if the chip's dots cannot give it.
  virtual tile::LayoutAttr getPairedLayout(MLIRContext *context,
                                           int64_t warps) const {
    return {};
  }
  /// Returns the elements of the result's fragment.
  virtual SmallVector<Value> multiply(const Dot &dot) const = 0;
  /// Whether `element` is the FP8 that its dots take.
  bool isOwnFloat8(Type element) const;
  /// Four f32s within the range of that format, rounded to it, as an i32.
  virtual Expr narrow(ArrayRef<Expr> four) const { return {}; }
  /// An integer with a bit from each lane of the warp.
  virtual Expr ballot(Expr bit) const = 0;
  /// Null if tiles must travel through registers.
  virtual const AsyncCopier *getAsyncCopier() const { return nullptr; }
  /// LLVM's name for the scope of atomics that the whole GPU sees.
  virtual StringRef getAtomicScope() const = 0;
  /// Tells the back end how many blocks should share a multiprocessor.
  virtual void setOccupancy(gpu::GPUFuncOp kernel, int64_t blocks,
                            int64_t warps) const = 0;

  const StringRef name;
  const Sizes sizes;
};

} // namespace mlir::flashmsa::lockstep

#endif // FLASHMSA_TARGET_LOCKSTEP_CHIP_H
