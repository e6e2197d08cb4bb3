//===- Memory.cpp - Allocating, filling and copying GPU memory ------------===//

#include "Driver.h"
#include "flashmsa/Runtime/Device.h"

#include <cstdlib>
#include <cstring>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

static void freeOnDevice(void *memory) {
  ContextScope scope;
  if (scope.enter() == FLASHMSA_SUCCESS)
    driver.cuMemFree(memory);
}

int32_t runtime::allocateOnDevice(int64_t bytes, DeviceMemory &memory) {
  ContextScope scope;
  FLASHMSA_TRY(scope.enter());
  void *address = nullptr;
  if (bytes > 0) {
    std::string action =
        "allocate " + std::to_string(bytes) + " bytes on the GPU";
    FLASHMSA_TRY(check(driver.cuMemAlloc(&address, bytes), action.c_str()));
  }
  memory = DeviceMemory(address, {freeOnDevice});
  return FLASHMSA_SUCCESS;
}

int32_t flashmsaRtZero(void *device, int64_t bytes, void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  ContextScope scope;
  FLASHMSA_TRY(scope.enter(stream));
  return check(driver.cuMemsetD8Async(device, 0, bytes, stream),
               "fill GPU memory");
}

/// Finds the graph that `stream` is being captured into, or null.
static int32_t getCapturingGraph(CUstream stream, CUgraph &graph) {
  constexpr int kActive = 1;
  int state = 0;
  FLASHMSA_TRY(check(driver.cuStreamGetCaptureInfo(stream, &state, nullptr,
                                                   &graph, nullptr, nullptr),
                     "query the stream's capture"));
  if (state != kActive)
    graph = nullptr;
  return FLASHMSA_SUCCESS;
}

/// Points `host` at a copy of its bytes that lives as long as `graph`.
static int32_t copyIntoGraph(CUgraph graph, const void *&host, int64_t bytes) {
  constexpr unsigned kNoDestructorSync = 1, kMoveReference = 1;
  void *copy = std::malloc(bytes);
  if (!copy)
    return fail(FLASHMSA_OUT_OF_MEMORY, "out of host memory");
  host = std::memcpy(copy, host, bytes);

  CUuserObject owner = nullptr;
  CUresult result =
      driver.cuUserObjectCreate(&owner, copy, std::free, 1, kNoDestructorSync);
  if (result)
    std::free(copy);
  else
    result = driver.cuGraphRetainUserObject(graph, owner, 1, kMoveReference);
  return check(result, "attach data to a CUDA graph");
}

int32_t flashmsaRtCopyToDevice(void *device, const void *host, int64_t bytes,
                               void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  ContextScope scope;
  CUgraph graph = nullptr;
  FLASHMSA_TRY(scope.enter(stream));
  FLASHMSA_TRY(getCapturingGraph(stream, graph));
  // The driver reads pageable memory before it returns, but a graph reads it at
  // every replay.
  if (graph)
    FLASHMSA_TRY(copyIntoGraph(graph, host, bytes));
  return check(driver.cuMemcpyHtoDAsync(device, host, bytes, stream),
               "copy to the GPU");
}

int32_t flashmsaRtCopyToHost(void *host, const void *device, int64_t bytes,
                             void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  ContextScope scope;
  CUgraph graph = nullptr;
  FLASHMSA_TRY(scope.enter(stream));
  FLASHMSA_TRY(getCapturingGraph(stream, graph));
  if (graph)
    return fail(FLASHMSA_INVALID_ARGUMENT,
                "this function reads GPU memory on the host, so a CUDA graph "
                "cannot capture it");
  FLASHMSA_TRY(check(driver.cuMemcpyDtoHAsync(host, device, bytes, stream),
                     "copy from the GPU"));
  return synchronize(stream);
}
