//===- Target.cpp - What a program is compiled for ------------------------===//

#include "flashmsa/Compiler/Target.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::flashmsa;

static constexpr Target kTargets[] = {
    {"cpu", "flashmsa-to-cpu", {}},
    // Before 13.3, ptxas can overwrite the register operand of a wgmma that is
    // in flight.
    {"sm_90a", "flashmsa-to-nvvm", llvm::VersionTuple(13, 3)},
};

ArrayRef<Target> Target::getAll() { return kTargets; }

Target Target::getCpu() { return kTargets[0]; }

llvm::Expected<Target> Target::lookup(StringRef name) {
  SmallVector<StringRef> names;
  StringRef chip = name;
  bool isSimulated = chip.consume_back(":simulated");
  for (Target target : kTargets) {
    target.isSimulated = isSimulated;
    if (target.name == chip && isSimulated && !target.isGpu())
      return llvm::createStringError("only a GPU can be simulated");
    if (target.name == chip)
      return target;
    names.push_back(target.name);
  }
  return llvm::createStringError("unknown target '" + chip +
                                 "'; the targets are " +
                                 llvm::join(names, ", "));
}
