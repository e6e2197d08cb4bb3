//===- Driver.h - The CUDA driver, loaded on first use ----------*- C++ -*-===//
//
// The few entry points that we call are declared here, so that flashmsa builds
// without a CUDA toolkit and runs on the CPU without a driver.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_LIB_RUNTIME_DRIVER_H
#define FLASHMSA_LIB_RUNTIME_DRIVER_H

#include "flashmsa/Runtime/Status.h"

#include <cstddef>
#include <cstdint>

namespace mlir::flashmsa::runtime {

using CUresult = int;
using CUdevice = int;
using CUcontext = struct CUctx_st *;
using CUevent = struct CUevent_st *;
using CUfunction = struct CUfunc_st *;
using CUgraph = struct CUgraph_st *;
using CUkernel = struct CUkern_st *;
using CUlibrary = struct CUlib_st *;
using CUuserObject = struct CUuserObject_st *;
using CUstream = void *;
using CUhostFn = void (*)(void *);

enum class DeviceAttribute : int32_t {
  MultiprocessorCount = 16,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
};

struct LaunchAttribute {
  enum : uint8_t { kProgrammaticSerialization = 6 };
  int32_t id;
  alignas(8) int32_t value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], sharedBytes;
  CUstream stream;
  const LaunchAttribute *attributes;
  unsigned numAttributes;
};

// Name, the suffix of its symbol, parameters.
// clang-format off
#define FLASHMSA_DRIVER_FUNCTIONS(X)                                           \
  X(cuCtxGetCurrent, "", CUcontext *)                                          \
  X(cuCtxGetDevice, "", CUdevice *)                                            \
  X(cuCtxPopCurrent, "_v2", CUcontext *)                                       \
  X(cuCtxPushCurrent, "_v2", CUcontext)                                        \
  X(cuDeviceGet, "", CUdevice *, int)                                          \
  X(cuDeviceGetAttribute, "", int *, DeviceAttribute, CUdevice)                \
  X(cuDeviceGetName, "", char *, int, CUdevice)                                \
  X(cuDevicePrimaryCtxRetain, "", CUcontext *, CUdevice)                       \
  X(cuDriverGetVersion, "", int *)                                             \
  X(cuEventCreate, "", CUevent *, unsigned)                                    \
  X(cuEventDestroy, "_v2", CUevent)                                            \
  X(cuEventElapsedTime, "", float *, CUevent, CUevent)                         \
  X(cuEventRecord, "", CUevent, CUstream)                                      \
  X(cuGetErrorString, "", CUresult, const char **)                             \
  X(cuGraphRetainUserObject, "", CUgraph, CUuserObject, unsigned, unsigned)    \
  X(cuInit, "", unsigned)                                                      \
  X(cuKernelGetFunction, "", CUfunction *, CUkernel)                           \
  X(cuKernelSetAttribute, "", int, int, CUkernel, CUdevice)                    \
  X(cuLaunchHostFunc, "", CUstream, CUhostFn, void *)                          \
  X(cuLaunchKernelEx, "", const LaunchConfig *, CUkernel, void **, void **)    \
  X(cuLibraryGetKernel, "", CUkernel *, CUlibrary, const char *)               \
  X(cuLibraryLoadData, "", CUlibrary *, const void *, int *, void **,          \
    unsigned, int *, void **, unsigned)                                        \
  X(cuLibraryUnload, "", CUlibrary)                                            \
  X(cuMemAlloc, "_v2", void **, size_t)                                        \
  X(cuMemFree, "_v2", void *)                                                  \
  X(cuMemcpyDtoHAsync, "_v2", void *, const void *, size_t, CUstream)          \
  X(cuMemcpyHtoDAsync, "_v2", void *, const void *, size_t, CUstream)          \
  X(cuMemsetD8Async, "", void *, unsigned char, size_t, CUstream)              \
  X(cuStreamGetCaptureInfo, "_v2", CUstream, int *, uint64_t *, CUgraph *,     \
    const void **, size_t *)                                                   \
  X(cuStreamGetCtx, "", CUstream, CUcontext *)                                 \
  X(cuStreamSynchronize, "", CUstream)                                         \
  X(cuTensorMapEncodeTiled, "", void *, int, uint32_t, void *,                 \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,    \
    int, int, int, int)                                                        \
  X(cuThreadExchangeStreamCaptureMode, "", int *)                              \
  X(cuUserObjectCreate, "", CUuserObject *, void *, CUhostFn, unsigned,        \
    unsigned)
// clang-format on

struct Driver {
#define FLASHMSA_DECLARE(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
  FLASHMSA_DRIVER_FUNCTIONS(FLASHMSA_DECLARE)
#undef FLASHMSA_DECLARE
};

/// Ready once any `ContextScope::enter` has succeeded.
extern Driver driver;

/// The status for the result of an attempt to do `action`.
int32_t check(CUresult result, const char *action);

/// Makes a context current, and restores the caller's at the end of the scope.
class ContextScope {
public:
  ContextScope() = default;
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

  /// Loads the driver and enters the context of `stream`. For a default stream
  /// that is the thread's own, or else the primary context of device 0.
  int32_t enter(CUstream stream = nullptr);

  int32_t getDevice(CUdevice &device) const;

private:
  bool pushed = false;
};

} // namespace mlir::flashmsa::runtime

#endif // FLASHMSA_LIB_RUNTIME_DRIVER_H
