//===- Float16.cpp - 16-bit floats on the host ----------------------------===//

#include "flashmsa/Runtime/Float16.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

using namespace mlir::flashmsa::runtime;

static constexpr int kSign = 0x8000;

static int getInfinity(int fractionBits) { return kSign - (1 << fractionBits); }

/// The exponent of the smallest normal value, which subnormal values share.
static int getMinExponent(int fractionBits) {
  return 2 - (1 << (14 - fractionBits));
}

static double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

uint16_t Float16Format::encode(double value) const {
  int sign = std::signbit(value) ? kSign : 0;
  int infinity = getInfinity(fractionBits);
  if (std::isnan(value))
    return sign | infinity | 1 << (fractionBits - 1);

  int minExponent = getMinExponent(fractionBits);
  int exponent = std::max(std::ilogb(value), minExponent);
  if (exponent > 1 - minExponent)
    return sign | infinity;

  // The significand's leading one, and a carry out of it, add to the exponent.
  auto significand = static_cast<int>(
      std::lrint(std::fabs(value) * powerOfTwo(fractionBits - exponent)));
  return sign | (((exponent - minExponent) << fractionBits) + significand);
}

double Float16Format::decode(uint16_t bits) const {
  double sign = bits & kSign ? -1 : 1;
  int magnitude = bits & ~kSign;
  if (magnitude > getInfinity(fractionBits))
    return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == getInfinity(fractionBits))
    return sign * std::numeric_limits<double>::infinity();

  int binade = std::max((magnitude >> fractionBits) - 1, 0);
  int significand = magnitude - (binade << fractionBits);
  return sign * significand *
         powerOfTwo(binade + getMinExponent(fractionBits) - fractionBits);
}
