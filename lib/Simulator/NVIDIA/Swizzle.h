//===- Swizzle.h - Swizzled addresses ---------------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_SIMULATOR_NVIDIA_SWIZZLE_H
#define FLASHMSA_LIB_SIMULATOR_NVIDIA_SWIZZLE_H

#include <cstdint>

namespace mlir::flashmsa::simulator::nvidia {

/// Where a swizzle over `bytes` (16 for none, to 128) puts an address of shared
/// memory: its bits from 7 up are added, without carry, to those from 4 up.
constexpr uint32_t swizzle(uint32_t address, uint32_t bytes) {
  return address ^ (address >> 3 & (bytes - 16));
}

} // namespace mlir::flashmsa::simulator::nvidia

#endif // FLASHMSA_LIB_SIMULATOR_NVIDIA_SWIZZLE_H
