//===- Chip.cpp - The list of chips ---------------------------------------===//

#include "flashmsa/Target/Lockstep/Chip.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::flashmsa::lockstep;

static std::vector<std::unique_ptr<Chip>> &getChips() {
  static std::vector<std::unique_ptr<Chip>> chips;
  return chips;
}

void Chip::add(std::unique_ptr<Chip> chip) {
  if (!find(chip->name))
    getChips().push_back(std::move(chip));
}

bool Chip::isOwnFloat8(Type element) const {
  return sizes.float8 == Float8::Fn
             ? isa_and_present<Float8E4M3FNType>(element)
             : sizes.float8 == Float8::Fnuz &&
                   isa_and_present<Float8E4M3FNUZType>(element);
}

const Chip *Chip::find(StringRef name) {
  for (const std::unique_ptr<Chip> &chip : getChips())
    if (chip->name == name)
      return chip.get();
  return nullptr;
}

const Chip *Chip::find(StringRef name, Operation *op) {
  if (const Chip *chip = find(name))
    return chip;
  auto names =
      llvm::map_range(getChips(), [](auto &chip) { return chip->name; });
  emitError(op->getLoc()) << "unknown chip '" << name << "'; the chips are "
                          << llvm::join(names, ", ");
  return nullptr;
}
