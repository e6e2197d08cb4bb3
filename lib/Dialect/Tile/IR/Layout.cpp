//===- Layout.cpp - How an axis is spread over threads --------------------===//

#include "flashmsa/Dialect/Tile/IR/Layout.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::tile;

llvm::hash_code tile::hash_value(Digit digit) {
  return llvm::hash_combine(digit.size, digit.threadStride);
}

AsmPrinter &tile::operator<<(AsmPrinter &printer, Digit digit) {
  printer << digit.size;
  if (!digit.isRegister())
    printer << ':' << digit.threadStride;
  return printer;
}

FailureOr<Digit> FieldParser<Digit>::parse(AsmParser &parser) {
  Digit digit{};
  if (parser.parseInteger(digit.size) ||
      (succeeded(parser.parseOptionalColon()) &&
       parser.parseInteger(digit.threadStride)))
    return failure();
  return digit;
}

int64_t AxisLayout::getPeriod() const {
  int64_t period = 1;
  for (Digit digit : digits)
    period *= digit.size;
  return period;
}

int64_t AxisLayout::getNumRegisters(int64_t extent) const {
  for (Digit digit : digits)
    if (!digit.isRegister())
      extent /= digit.size;
  return std::max<int64_t>(extent, 1);
}

int64_t AxisLayout::getRegisterOffset(int64_t reg) const {
  int64_t offset = 0, weight = 1;
  for (Digit digit : digits) {
    if (digit.isRegister()) {
      offset += reg % digit.size * weight;
      reg /= digit.size;
    }
    weight *= digit.size;
  }
  return offset + reg * weight;
}

Expr AxisLayout::getThreadOffset(Expr thread) const {
  Expr offset = thread.getEmitter().constant(thread.getType(), 0);
  int64_t weight = 1;
  for (Digit digit : digits) {
    if (!digit.isRegister())
      offset =
          offset + urem(udiv(thread, digit.threadStride), digit.size) * weight;
    weight *= digit.size;
  }
  return offset;
}

Expr AxisLayout::countRegistersBelow(Expr limit) const {
  int64_t weight = getPeriod();
  int64_t inner = getNumRegisters(weight);
  Expr count = udiv(limit, weight) * inner;
  Expr rest = urem(limit, weight);
  for (Digit digit : llvm::reverse(digits)) {
    weight /= digit.size;
    if (!digit.isRegister()) {
      // Past the first `weight` positions, the elements are other threads'.
      rest = min(rest, weight);
      continue;
    }
    inner /= digit.size;
    count = count + udiv(rest, weight) * inner;
    rest = urem(rest, weight);
  }
  return count + rest;
}

int64_t AxisLayout::getThreadBits() const {
  int64_t bits = 0;
  for (Digit digit : digits)
    bits |= (static_cast<int64_t>(llvm::PowerOf2Ceil(digit.size)) - 1) *
            digit.threadStride;
  return bits;
}
