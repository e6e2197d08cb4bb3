//===- Array.h - Arguments and results on the host --------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_TOOLS_ARRAY_H
#define FLASHMSA_LIB_TOOLS_ARRAY_H

#include "flashmsa-c/Runtime.h"

#include "mlir/IR/Types.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::flashmsa {

/// Whether a value of `type` is an address in the runtime, passed as an i64.
bool isHandle(Type type);

/// How the elements of a scalar or tensor type are passed, if they can be.
std::optional<FlashmsaElementType> getBufferElementType(Type type);

bool isFloat8(FlashmsaElementType type);
/// The value of `bits` in either format of FP8.
double decodeFloat8(FlashmsaElementType type, uint8_t bits);

/// "2x?x64", or "scalar".
std::string formatShape(ArrayRef<int64_t> shape);

/// A row-major array in host memory, of rank 0 for a scalar.
class Array {
public:
  /// An array with every byte set to `fill`.
  static llvm::Expected<Array>
  create(FlashmsaElementType type, ArrayRef<int64_t> shape, uint8_t fill = 0);

  FlashmsaElementType getType() const { return type; }
  StringRef getTypeName() const;
  bool isFloat() const { return type >= FLASHMSA_F16; }
  ArrayRef<int64_t> getShape() const { return shape; }
  int64_t size() const;
  MutableArrayRef<char> getBytes() const { return storage->getBuffer(); }

  /// "2x300xf32".
  std::string describe() const;
  FlashmsaBuffer getBuffer() const;

  double get(int64_t index) const;

  /// These round to a floating-point type. They return false for a value that
  /// an integer type cannot hold.
  bool setFloat(int64_t index, double value);
  bool setInteger(int64_t index, int64_t value);

private:
  Array(FlashmsaElementType type, ArrayRef<int64_t> shape,
        std::unique_ptr<llvm::WritableMemoryBuffer> storage)
      : type(type), shape(shape), storage(std::move(storage)) {}

  template <typename T>
  T &at(int64_t index) const {
    return reinterpret_cast<T *>(storage->getBufferStart())[index];
  }

  FlashmsaElementType type;
  SmallVector<int64_t> shape;
  std::unique_ptr<llvm::WritableMemoryBuffer> storage;
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_TOOLS_ARRAY_H
