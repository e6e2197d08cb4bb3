//===- Hopper.h - The hopper dialect ----------------------------*- C++ -*-===//

#ifndef FLASHMSA_TARGET_NVIDIA_HOPPER_H
#define FLASHMSA_TARGET_NVIDIA_HOPPER_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "flashmsa/Target/NVIDIA/HopperDialect.h.inc"

#define GET_OP_CLASSES
#include "flashmsa/Target/NVIDIA/HopperOps.h.inc"

#endif // FLASHMSA_TARGET_NVIDIA_HOPPER_H
