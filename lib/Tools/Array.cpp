//===- Array.cpp - Arguments and results on the host ----------------------===//

#include "Array.h"

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Runtime/Float16.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

namespace {
struct ElementInfo {
  StringRef name;
  unsigned bits;

  int64_t getBytes() const { return (bits + 7) / 8; }
};
} // namespace

/// Indexed by FlashmsaElementType.
static constexpr ElementInfo kElements[] = {
    {"i1", 1},   {"i8", 8},       {"i16", 16},      {"i32", 32},
    {"i64", 64}, {"f16", 16},     {"bf16", 16},     {"f32", 32},
    {"f64", 64}, {"f8E4M3FN", 8}, {"f8E4M3FNUZ", 8}};

bool flashmsa::isHandle(Type type) {
  return isa<CommunicatorType, PlanType>(type);
}

std::optional<FlashmsaElementType> flashmsa::getBufferElementType(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    type = tensor.getElementType();
  if (type.isIndex() || isHandle(type))
    return FLASHMSA_I64;
  std::string name;
  llvm::raw_string_ostream(name) << type;
  for (auto [index, element] : llvm::enumerate(kElements))
    if (element.name == name)
      return static_cast<FlashmsaElementType>(index);
  return std::nullopt;
}

bool flashmsa::isFloat8(FlashmsaElementType type) {
  return type == FLASHMSA_F8E4M3FN || type == FLASHMSA_F8E4M3FNUZ;
}

static const llvm::fltSemantics &getFloat8Format(FlashmsaElementType type) {
  return type == FLASHMSA_F8E4M3FN ? APFloat::Float8E4M3FN()
                                   : APFloat::Float8E4M3FNUZ();
}

static uint8_t encodeFloat8(FlashmsaElementType type, double value) {
  APFloat number(value);
  bool inexact = false;
  number.convert(getFloat8Format(type), APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

double flashmsa::decodeFloat8(FlashmsaElementType type, uint8_t bits) {
  return APFloat(getFloat8Format(type), APInt(8, bits)).convertToDouble();
}

std::string flashmsa::formatShape(ArrayRef<int64_t> shape) {
  if (shape.empty())
    return "scalar";
  auto format = [](int64_t size) {
    return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
  };
  return llvm::join(llvm::map_range(shape, format), "x");
}

llvm::Expected<Array> Array::create(FlashmsaElementType type,
                                    ArrayRef<int64_t> shape, uint8_t fill) {
  if (shape.size() > FLASHMSA_MAX_RANK)
    return llvm::createStringError("rank " + Twine(shape.size()) +
                                   " is past the limit of " +
                                   Twine(FLASHMSA_MAX_RANK));

  // The strides of an empty array must not overflow either.
  int64_t bytes = kElements[type].getBytes();
  bool overflows = llvm::any_of(shape, [&](int64_t size) {
    return llvm::MulOverflow(bytes, std::max<int64_t>(size, 1), bytes);
  });
  std::unique_ptr<llvm::WritableMemoryBuffer> storage;
  if (!overflows)
    storage = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        llvm::is_contained(shape, 0) ? 0 : bytes, "",
        llvm::Align(FLASHMSA_WORKSPACE_ALIGNMENT));
  if (!storage)
    return llvm::createStringError("not enough memory for an array of " +
                                   formatShape(shape) + "x" +
                                   kElements[type].name);
  llvm::fill(storage->getBuffer(), static_cast<char>(fill));
  return Array(type, shape, std::move(storage));
}

StringRef Array::getTypeName() const { return kElements[type].name; }

int64_t Array::size() const { return llvm::product_of(shape); }

std::string Array::describe() const {
  return (shape.empty() ? "" : formatShape(shape) + "x") + getTypeName().str();
}

FlashmsaBuffer Array::getBuffer() const {
  FlashmsaBuffer buffer{};
  buffer.data = storage->getBufferStart();
  buffer.elementType = type;
  buffer.rank = static_cast<int32_t>(shape.size());
  int64_t stride = 1;
  for (int32_t axis = buffer.rank - 1; axis >= 0; --axis) {
    buffer.sizes[axis] = shape[axis];
    buffer.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return buffer;
}

double Array::get(int64_t index) const {
  switch (type) {
  case FLASHMSA_BOOL:
  case FLASHMSA_I8:
    return at<int8_t>(index);
  case FLASHMSA_I16:
    return at<int16_t>(index);
  case FLASHMSA_I32:
    return at<int32_t>(index);
  case FLASHMSA_I64:
    return static_cast<double>(at<int64_t>(index));
  case FLASHMSA_F8E4M3FN:
  case FLASHMSA_F8E4M3FNUZ:
    return decodeFloat8(type, at<uint8_t>(index));
  case FLASHMSA_F16:
    return runtime::kF16.decode(at<uint16_t>(index));
  case FLASHMSA_BF16:
    return runtime::kBF16.decode(at<uint16_t>(index));
  case FLASHMSA_F32:
    return at<float>(index);
  case FLASHMSA_F64:
    return at<double>(index);
  }
  llvm_unreachable("unknown element type");
}

bool Array::setFloat(int64_t index, double value) {
  switch (type) {
  case FLASHMSA_F8E4M3FN:
  case FLASHMSA_F8E4M3FNUZ:
    at<uint8_t>(index) = encodeFloat8(type, value);
    return true;
  case FLASHMSA_F16:
    at<uint16_t>(index) = runtime::kF16.encode(value);
    return true;
  case FLASHMSA_BF16:
    at<uint16_t>(index) = runtime::kBF16.encode(value);
    return true;
  case FLASHMSA_F32:
    at<float>(index) = static_cast<float>(value);
    return true;
  case FLASHMSA_F64:
    at<double>(index) = value;
    return true;
  default:
    return value == std::trunc(value) && std::fabs(value) < 0x1p63 &&
           setInteger(index, static_cast<int64_t>(value));
  }
}

bool Array::setInteger(int64_t index, int64_t value) {
  switch (type) {
  case FLASHMSA_BOOL:
    at<bool>(index) = value != 0;
    return true;
  case FLASHMSA_I8:
    at<uint8_t>(index) = value;
    break;
  case FLASHMSA_I16:
    at<uint16_t>(index) = value;
    break;
  case FLASHMSA_I32:
    at<uint32_t>(index) = value;
    break;
  case FLASHMSA_I64:
    at<int64_t>(index) = value;
    break;
  default:
    return setFloat(index, static_cast<double>(value));
  }
  // MLIR's integers have no sign, so either reading of the bits will do.
  unsigned bits = kElements[type].bits;
  return llvm::isIntN(bits, value) || llvm::isUIntN(bits, value);
}
