//===- Layout.h - How an axis is spread over threads ------------*- C++ -*-===//

#ifndef FLASHMSA_DIALECT_TILE_IR_LAYOUT_H
#define FLASHMSA_DIALECT_TILE_IR_LAYOUT_H

#include "flashmsa/Support/Expr.h"

#include "mlir/IR/DialectImplementation.h"

namespace mlir::flashmsa::tile {

constexpr int64_t kWarpSize = 32;

/// One digit of a position along an axis. See `#tile.layout`.
struct Digit {
  int64_t size;
  /// The step in the thread's number from one value to the next, or 0 if the
  /// digit counts registers.
  int64_t threadStride = 0;

  bool isRegister() const { return threadStride == 0; }
  bool operator==(const Digit &) const = default;
};

llvm::hash_code hash_value(Digit digit); // NOLINT(readability-*)
AsmPrinter &operator<<(AsmPrinter &printer, Digit digit);

/// The layout of one axis. An element's position is the sum of an offset for
/// its thread and an offset for its register.
class AxisLayout {
public:
  explicit AxisLayout(ArrayRef<Digit> digits) : digits(digits) {}

  /// The extent after which the pattern repeats.
  int64_t getPeriod() const;
  bool fits(int64_t extent) const {
    return extent == 1 || extent % getPeriod() == 0;
  }
  int64_t getNumRegisters(int64_t extent) const;

  /// Grows with `reg`.
  int64_t getRegisterOffset(int64_t reg) const;
  Expr getThreadOffset(Expr thread) const;
  /// How many registers have an offset below `limit`, which is not negative.
  Expr countRegistersBelow(Expr limit) const;

  /// The bits of the thread's number that select a position along this axis.
  int64_t getThreadBits() const;

private:
  ArrayRef<Digit> digits;
};

} // namespace mlir::flashmsa::tile

template <>
struct mlir::FieldParser<mlir::flashmsa::tile::Digit> {
  static FailureOr<flashmsa::tile::Digit> parse(AsmParser &parser);
};

#endif // FLASHMSA_DIALECT_TILE_IR_LAYOUT_H
