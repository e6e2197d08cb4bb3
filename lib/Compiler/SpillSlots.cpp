//===- SpillSlots.cpp - Frees spill slots that nothing uses ---------------===//
//
// LLVM gives a slot to scalar registers that it evicts, and may then load them
// again from the kernel's arguments instead. The slot stays, so each launch
// would have to set up scratch memory.
//
//===----------------------------------------------------------------------===//

#include "SpillSlots.h"

#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"
#include "llvm/Target/TargetMachine.h"

namespace {

struct FreeSpillSlots : llvm::MachineFunctionPass {
  static inline char id;

  FreeSpillSlots() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(llvm::MachineFunction &function) override {
    // Other functions have slots for saved registers, whose uses come later.
    if (function.getFunction().getCallingConv() !=
        llvm::CallingConv::AMDGPU_KERNEL)
      return false;
    llvm::DenseSet<int> used;
    for (const llvm::MachineBasicBlock &block : function)
      for (const llvm::MachineInstr &instruction : block.instrs())
        for (const llvm::MachineOperand &operand : instruction.operands())
          if (operand.isFI())
            used.insert(operand.getIndex());

    llvm::MachineFrameInfo &frame = function.getFrameInfo();
    for (int slot = 0; slot < frame.getObjectIndexEnd(); ++slot)
      if (frame.isSpillSlotObjectIndex(slot) && !used.contains(slot))
        frame.RemoveStackObject(slot);
    return true;
  }
};

} // namespace

void mlir::flashmsa::freeUnusedSpillSlots() {
  static const llvm::RegisterTargetPassConfigCallback callback(
      [](llvm::TargetMachine &machine, llvm::PassManagerBase &,
         llvm::TargetPassConfig *config) {
        // That pass runs after registers are allocated, and before the frame is
        // laid out.
        if (machine.getTargetTriple().isAMDGCN())
          config->insertPass(&llvm::RemoveRedundantDebugValuesID,
                             new FreeSpillSlots);
      });
}
