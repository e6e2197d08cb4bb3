//===- Float16.h - 16-bit floats on the host --------------------*- C++ -*-===//

#ifndef FLASHMSA_RUNTIME_FLOAT16_H
#define FLASHMSA_RUNTIME_FLOAT16_H

#include <cstdint>

namespace mlir::flashmsa::runtime {

/// A binary floating-point format of 16 bits.
struct Float16Format {
  int fractionBits;

  /// Rounds to the nearest value, and ties to even.
  uint16_t encode(double value) const;
  double decode(uint16_t bits) const;
};

inline constexpr Float16Format kF16{10};
inline constexpr Float16Format kBF16{7};

} // namespace mlir::flashmsa::runtime

#endif // FLASHMSA_RUNTIME_FLOAT16_H
