//===- TensorMap.cpp - TMA descriptors ------------------------------------===//

#include "Driver.h"

#include <algorithm>
#include <array>
#include <cstring>

using namespace mlir::flashmsa::runtime;

static constexpr size_t kMapBytes = 128;
static constexpr int64_t kMaxRank = 5;
static constexpr int64_t kBoxBytes = 128;
/// Of the address, and of every stride but the innermost.
static constexpr int64_t kAlignment = 16;
static constexpr int64_t kStrideLimit = int64_t{1} << 40;

/// The driver's unsigned type of this size, or -1. Copies need no more.
static int getDataType(int64_t elementBytes) {
  switch (elementBytes) {
  case 1:
    return 0;
  case 2:
    return 1;
  case 4:
    return 2;
  case 8:
    return 4;
  default:
    return -1;
  }
}

static int32_t reject(const char *message, int64_t a = 0, int64_t b = 0) {
  return flashmsaRtFail(FLASHMSA_INVALID_ARGUMENT, message, a, b);
}

int32_t flashmsaRtEncodeTensorMap(void *map, void *data, int64_t elementBytes,
                                  int64_t rank, const int64_t *sizes,
                                  const int64_t *strides, int64_t boxRows) {
  int dataType = getDataType(elementBytes);
  if (rank < 2 || rank > kMaxRank || dataType < 0)
    return reject(
        "TMA cannot move a tensor of rank {} with elements of {} bytes", rank,
        elementBytes);
  if (std::find(sizes, sizes + rank, 0) != sizes + rank) {
    std::memset(map, 0, kMapBytes);
    return FLASHMSA_SUCCESS;
  }
  if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0)
    return reject("TMA needs a tensor's address to be a multiple of {} bytes",
                  kAlignment);
  if (sizes[rank - 1] != 1 && strides[rank - 1] != 1)
    return reject("TMA needs a tensor's last axis to have stride 1, not {}",
                  strides[rank - 1]);

  // The driver lists axes innermost first, and leaves out the first stride.
  std::array<uint64_t, kMaxRank> extents{};
  std::array<uint64_t, kMaxRank - 1> byteStrides{};
  extents[0] = sizes[rank - 1];
  for (int64_t i = 1; i < rank; ++i) {
    int64_t axis = rank - 1 - i;
    int64_t bytes = kAlignment;
    if (sizes[axis] != 1 &&
        (__builtin_mul_overflow(strides[axis], elementBytes, &bytes) ||
         bytes < 0 || bytes >= kStrideLimit || bytes % kAlignment != 0))
      return reject("TMA needs strides that are multiples of 16 bytes, from 0 "
                    "to below 2^40, but axis {} has a stride of {} elements",
                    axis, strides[axis]);
    extents[i] = sizes[axis];
    byteStrides[i - 1] = bytes;
  }
  std::array<uint32_t, kMaxRank> box{
      static_cast<uint32_t>(kBoxBytes / elementBytes),
      static_cast<uint32_t>(boxRows), 1, 1, 1};
  std::array<uint32_t, kMaxRank> steps{1, 1, 1, 1, 1};

  constexpr int kNoInterleave = 0, kSwizzle128 = 3, kPromote128 = 2,
                kFillZeros = 0;
  ContextScope scope;
  FLASHMSA_TRY(scope.enter());
  return check(driver.cuTensorMapEncodeTiled(
                   map, dataType, rank, data, extents.data(),
                   byteStrides.data(), box.data(), steps.data(), kNoInterleave,
                   kSwizzle128, kPromote128, kFillZeros),
               "encode a TMA descriptor");
}
