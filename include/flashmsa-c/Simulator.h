/*===- Simulator.h - Running GPU code on the host -----------------*- C -*-===*\
 *
 * A program compiled for a target such as "sm_90a:simulated" has its kernels as
 * host code, in which each hardware operation calls a model of the GPU.
 *
\*===----------------------------------------------------------------------===*/

#ifndef FLASHMSA_C_SIMULATOR_H
#define FLASHMSA_C_SIMULATOR_H

#include "flashmsa-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The simulated GPU's size, and counters to which each call adds. */
typedef struct {
  int64_t multiprocessors;

  int64_t launches;
  /** Boxes of tensors that the copy engine moved. */
  int64_t boxesLoaded, boxesStored;
  /** Bytes of global memory that it read and wrote, in copies of any kind. */
  int64_t bytesLoaded, bytesStored;
  int64_t matrixInstructions;
  /** The extra passes that accesses to shared memory took. */
  int64_t bankConflicts;
} FlashmsaSimulation;

/** Calls `function` on `count` buffers in host memory, with a workspace of its
 * own. A fault or a deadlock in a kernel is a FLASHMSA_DEVICE_ERROR. */
int32_t flashmsaSimulate(const FlashmsaFunction *function,
                         const FlashmsaBuffer *buffers, size_t count,
                         FlashmsaSimulation *simulation);

#ifdef __cplusplus
}
#endif

#endif /* FLASHMSA_C_SIMULATOR_H */
