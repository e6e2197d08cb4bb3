//===- SpillSlots.h - Frees spill slots that nothing uses -------*- C++ -*-===//

#ifndef FLASHMSA_LIB_COMPILER_SPILLSLOTS_H
#define FLASHMSA_LIB_COMPILER_SPILLSLOTS_H

namespace mlir::flashmsa {

/// Has LLVM's AMD back end free unused spill slots, from now on.
void freeUnusedSpillSlots();

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_COMPILER_SPILLSLOTS_H
