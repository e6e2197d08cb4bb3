//===- Sizes.h - Dynamic sizes for random arguments -------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_SIZES_H
#define FLASHMSA_LIB_TOOLS_SIZES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/Error.h"

#include <array>

namespace mlir::flashmsa {

/// Chooses the dynamic sizes of a function's arguments so that they agree. Each
/// axis gets a role, such as the batch or the keys' length, from the way that
/// the function uses it, and each role gets one size.
class SizeChooser {
public:
  enum class Role : uint8_t {
    Batch,
    Heads,
    KvHeads,
    Length,
    KvLength,
    Dim,
    ValueDim,
    /// An axis of a table, long enough for any position.
    Position,
  };

  /// Each of `choices` is `role=size`.
  static llvm::Expected<SizeChooser> create(func::FuncOp function,
                                            ArrayRef<std::string> choices);

  /// Makes the other arguments agree with one whose shape is given.
  void observe(BlockArgument argument, ArrayRef<int64_t> shape);

  SmallVector<int64_t> choose(BlockArgument argument) const;

private:
  int64_t getSize(Role role) const;

  std::array<std::optional<int64_t>, static_cast<size_t>(Role::Position)> sizes;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_SIZES_H
