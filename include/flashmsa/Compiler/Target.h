//===- Target.h - What a program is compiled for ----------------*- C++ -*-===//

#ifndef FLASHMSA_COMPILER_TARGET_H
#define FLASHMSA_COMPILER_TARGET_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/VersionTuple.h"

namespace mlir::flashmsa {

struct Target {
  /// "cpu", or a chip.
  StringRef name;
  /// The registered pipeline that lowers for it.
  StringRef pipeline;
  /// The oldest ptxas that assembles it correctly.
  llvm::VersionTuple minPtxasVersion;
  /// Whether the chip's kernels become host code that calls the simulator.
  bool isSimulated = false;

  bool isGpu() const { return name != "cpu"; }
  bool needsDevice() const { return isGpu() && !isSimulated; }

  static ArrayRef<Target> getAll();
  static Target getCpu();
  /// Takes "cpu", a chip, or a chip and ":simulated".
  static llvm::Expected<Target> lookup(StringRef name);
};

} // namespace mlir::flashmsa

#endif // FLASHMSA_COMPILER_TARGET_H
