//===- Npy.cpp - NumPy's file format --------------------------------------===//
//
// A file is a magic string, a version, the length of the header, the header as
// a Python dictionary, and the elements.
//
//===----------------------------------------------------------------------===//

#include "Npy.h"

#include "Common.h"
#include "flashmsa/Runtime/Float16.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"

#include <bit>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
namespace endian = llvm::support::endian;

static constexpr llvm::StringLiteral kMagic = "\x93NUMPY";

namespace {
struct Dtype {
  llvm::endianness order;
  /// 'b', 'i', 'u', 'f', or 'V' for plain bytes, as which NumPy saves bf16 and
  /// FP8.
  char kind;
  unsigned bytes;

  static std::optional<Dtype> parse(StringRef text);
  uint64_t readBits(const char *element) const;
  /// Converts `element` into `array`, and returns false if it does not fit.
  bool convert(const char *element, Array &array, int64_t index) const;
};

struct Header {
  StringRef dtype;
  bool fortranOrder = false;
  SmallVector<int64_t> shape;
};
} // namespace

std::optional<Dtype> Dtype::parse(StringRef text) {
  constexpr StringRef kKnown[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                  "u4", "u8", "f2", "f4", "f8", "V1", "V2"};
  llvm::endianness order = llvm::endianness::native;
  if (text.consume_front("<"))
    order = llvm::endianness::little;
  else if (text.consume_front(">"))
    order = llvm::endianness::big;
  else
    text = text.ltrim("|=");
  if (!llvm::is_contained(kKnown, text))
    return std::nullopt;
  return Dtype{order, text[0], llvm::hexDigitValue(text[1])};
}

uint64_t Dtype::readBits(const char *element) const {
  switch (bytes) {
  case 1:
    return static_cast<uint8_t>(*element);
  case 2:
    return endian::read16(element, order);
  case 4:
    return endian::read32(element, order);
  default:
    return endian::read64(element, order);
  }
}

bool Dtype::convert(const char *element, Array &array, int64_t index) const {
  uint64_t bits = readBits(element);
  if (kind == 'i')
    return array.setInteger(index, llvm::SignExtend64(bits, 8 * bytes));
  if (kind == 'b')
    return array.setInteger(index, bits != 0);
  if (kind == 'u')
    return llvm::isUInt<63>(bits)
               ? array.setInteger(index, static_cast<int64_t>(bits))
               : array.setFloat(index, static_cast<double>(bits));
  if (bytes == 1)
    return array.setFloat(index, decodeFloat8(array.getType(), bits));
  if (bytes == 2)
    return array.setFloat(
        index, (kind == 'V' ? runtime::kBF16 : runtime::kF16).decode(bits));
  if (bytes == 4)
    return array.setFloat(index,
                          std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return array.setFloat(index, std::bit_cast<double>(bits));
}

static bool consumeToken(StringRef &text, StringRef token) {
  text = text.ltrim();
  return text.consume_front(token);
}

static bool consumeString(StringRef &text, StringRef &value) {
  for (StringRef quote : {"'", "\""}) {
    if (consumeToken(text, quote)) {
      std::tie(value, text) = text.split(quote);
      return true;
    }
  }
  return false;
}

static bool consumeShape(StringRef &text, SmallVectorImpl<int64_t> &shape) {
  shape.clear();
  if (!consumeToken(text, "("))
    return false;
  while (!consumeToken(text, ")")) {
    int64_t size = 0;
    if (text.consumeInteger(10, size) || size < 0)
      return false;
    shape.push_back(size);
    text.consume_front("L"); // Python 2 wrote this.
    consumeToken(text, ",");
  }
  return true;
}

static Expected<Header> parseHeader(StringRef text) {
  Header header;
  bool hasOrder = false, hasShape = false;
  bool valid = consumeToken(text, "{");
  while (valid && !consumeToken(text, "}")) {
    StringRef key;
    valid = consumeString(text, key) && consumeToken(text, ":");
    if (valid && key == "descr") {
      if (consumeToken(text, "["))
        return createStringError("it holds records, not numbers");
      valid = consumeString(text, header.dtype);
    } else if (valid && key == "fortran_order") {
      header.fortranOrder = consumeToken(text, "True");
      valid = hasOrder = header.fortranOrder || consumeToken(text, "False");
    } else {
      valid = hasShape =
          valid && key == "shape" && consumeShape(text, header.shape);
    }
    consumeToken(text, ",");
  }
  if (!valid || !hasOrder || !hasShape || header.dtype.empty())
    return createStringError("its header is malformed");
  return header;
}

/// Parses all that precedes the elements, and removes it from `file`.
static Expected<Header> consumeHeader(StringRef &file) {
  if (!file.consume_front(kMagic))
    return createStringError("it is not a .npy file");
  constexpr size_t kVersionBytes = 2;
  if (file.size() < kVersionBytes + sizeof(uint32_t))
    return createStringError("its header is truncated");
  unsigned version = static_cast<uint8_t>(file[0]);
  if (version < 1 || version > 3)
    return createStringError("its format has version " + Twine(version) +
                             ", and only 1 to 3 can be read");

  Dtype lengthType{llvm::endianness::little, 'u', version == 1 ? 2U : 4U};
  size_t length = lengthType.readBits(file.data() + kVersionBytes);
  file = file.drop_front(kVersionBytes + lengthType.bytes);
  if (file.size() < length)
    return createStringError("its header is truncated");
  StringRef text = file.take_front(length);
  file = file.drop_front(length);
  return parseHeader(text);
}

/// The row-major index of the element at `position` in column-major order.
static int64_t fromFortranOrder(int64_t position, ArrayRef<int64_t> shape) {
  int64_t index = 0;
  for (int64_t size : shape) {
    index = index * size + position % size;
    position /= size;
  }
  return index;
}

Expected<Array> flashmsa::parseNpy(StringRef file, FlashmsaElementType type,
                                   bool widen) {
  Expected<Header> header = consumeHeader(file);
  if (!header)
    return header.takeError();
  std::optional<Dtype> dtype = Dtype::parse(header->dtype);
  if (!dtype)
    return createStringError("its dtype '" + header->dtype +
                             "' is not a boolean, integer or float of up to 64 "
                             "bits");
  if (dtype->kind == 'V' &&
      !(dtype->bytes == 1 ? isFloat8(type) : type == FLASHMSA_BF16))
    return createStringError(
        "its dtype '" + header->dtype +
        "' is plain bytes, which can only be read as " +
        (dtype->bytes == 1 ? "f8E4M3FN or f8E4M3FNUZ" : "bf16") +
        "; save it as float32");

  uint64_t bytes = dtype->bytes;
  for (int64_t size : header->shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  if (file.size() < bytes)
    return createStringError("it is truncated: " + Twine(file.size()) +
                             " bytes are too few for the shape " +
                             formatShape(header->shape));

  Expected<Array> array =
      Array::create(widen ? FLASHMSA_F64 : type, header->shape);
  if (!array)
    return array;
  for (int64_t i = 0, end = array->size(); i < end; ++i) {
    int64_t index =
        header->fortranOrder ? fromFortranOrder(i, header->shape) : i;
    if (!dtype->convert(file.data() + i * dtype->bytes, *array, index))
      return createStringError("its element " + Twine(index) +
                               " is not a value of " + array->getTypeName());
  }
  return array;
}

Expected<Array> flashmsa::readNpy(StringRef path, FlashmsaElementType type,
                                  bool widen) {
  auto file = readFile(path);
  if (!file)
    return file.takeError();
  Expected<Array> array = parseNpy((*file)->getBuffer(), type, widen);
  if (!array)
    return createStringError("cannot read '" + path +
                             "': " + toString(array.takeError()));
  return array;
}

Error flashmsa::writeNpy(StringRef path, const Array &array) {
  if (array.getType() == FLASHMSA_BF16) {
    Expected<Array> wide = Array::create(FLASHMSA_F32, array.getShape());
    if (!wide)
      return wide.takeError();
    for (int64_t i = 0, end = array.size(); i < end; ++i)
      wide->setFloat(i, array.get(i));
    return writeNpy(path, *wide);
  }

  static_assert(llvm::endianness::native == llvm::endianness::little);
  // Indexed by FlashmsaElementType.
  constexpr StringRef kDtypes[] = {"|b1", "|i1", "<i2", "<i4", "<i8", "<f2",
                                   "",    "<f4", "<f8", "|V1", "|V1"};
  std::string header = "{'descr': '" + kDtypes[array.getType()].str() +
                       "', 'fortran_order': False, 'shape': (";
  for (int64_t size : array.getShape())
    header += std::to_string(size) + ", ";
  header += ")}";

  // Version 1.0, then the header's length. The elements are aligned to 64.
  char prefix[4] = {1, 0};
  size_t used = kMagic.size() + sizeof(prefix) + header.size() + 1;
  header.append(llvm::alignTo(used, 64) - used, ' ').push_back('\n');
  endian::write16le(prefix + 2, header.size());
  return writeFile(path, {kMagic, StringRef(prefix, sizeof(prefix)), header,
                          llvm::toStringRef(ArrayRef<char>(array.getBytes()))});
}
