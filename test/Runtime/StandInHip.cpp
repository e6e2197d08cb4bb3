//===- StandInHip.cpp - A libamdhip64.so for tests ------------------------===//
//
// One GPU whose memory is the host's and whose kernels do nothing. It is built
// on HIP's own headers, so it has their signatures, layouts and constants.
// Calls that matter are printed to standard error. STAND_IN_ARCHITECTURE names
// the GPU (gfx942); with "none" there is none.
//
//===----------------------------------------------------------------------===//

#if __has_include(<hip/hip_runtime_api.h>)

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <elf.h>
#include <string>
#include <string_view>

static std::string getArchitecture() {
  const char *name = std::getenv("STAND_IN_ARCHITECTURE");
  return name ? name : "gfx942";
}

static thread_local hipStreamCaptureMode captureMode =
    hipStreamCaptureModeGlobal;

#define TRACE(...) std::fprintf(stderr, "hip: " __VA_ARGS__)

template <typename T, typename U>
static hipError_t give(T *out, U value) {
  *out = value;
  return hipSuccess;
}

// NOLINTBEGIN(readability-identifier-naming)

hipError_t hipInit(unsigned) {
  return getArchitecture() == "none" ? hipErrorNoDevice : hipSuccess;
}
const char *hipGetErrorString(hipError_t) { return "stand-in error"; }
hipError_t hipGetDevice(int *device) { return give(device, 0); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int) {
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "Stand-in");
  std::snprintf(properties->gcnArchName, sizeof(properties->gcnArchName),
                "%s:sramecc+:xnack-", getArchitecture().c_str());
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute,
                                 int) {
  if (attribute != hipDeviceAttributeMultiprocessorCount)
    return hipErrorInvalidValue;
  TRACE("count compute units\n");
  return give(value, 304);
}

hipError_t hipMalloc(void **memory, size_t bytes) {
  return give(memory, std::aligned_alloc(256, (bytes + 255) / 256 * 256));
}

hipError_t hipFree(void *memory) {
  std::free(memory);
  return hipSuccess;
}

hipError_t hipMemsetD8Async(hipDeviceptr_t memory, unsigned char value,
                            size_t bytes, hipStream_t) {
  TRACE("fill %zu bytes\n", bytes);
  std::memset(memory, value, bytes);
  return hipSuccess;
}

#if HIP_VERSION_MAJOR >= 7
using HostSource = const void *;
#else
using HostSource = void *;
#endif

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, HostSource from, size_t bytes,
                              hipStream_t) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t bytes,
                              hipStream_t) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned, int) {
  return give(stream, reinterpret_cast<hipStream_t>(new char));
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  delete reinterpret_cast<char *>(stream);
  return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) {
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus *status) {
  return give(status, hipStreamCaptureStatusNone);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  std::swap(*mode, captureMode);
  return hipSuccess;
}

/// A module is its image, up to the section headers at its end.
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  const auto *header = static_cast<const Elf64_Ehdr *>(image);
  if (captureMode != hipStreamCaptureModeRelaxed)
    return hipErrorStreamCaptureUnsupported;
  if (header->e_machine != EM_AMDGPU || header->e_type != ET_DYN)
    return hipErrorInvalidImage;
  TRACE("load\n");
  auto *bytes =
      new std::string_view(static_cast<const char *>(image), header->e_shoff);
  return give(module, reinterpret_cast<hipModule_t>(bytes));
}

hipError_t hipModuleUnload(hipModule_t module) {
  TRACE("unload\n");
  delete reinterpret_cast<std::string_view *>(module);
  return hipSuccess;
}

/// A function is the name of its kernel descriptor.
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module,
                                const char *name) {
  std::string_view bytes = *reinterpret_cast<std::string_view *>(module);
  size_t place = bytes.find(std::string(name) + ".kd" + '\0');
  if (place == std::string_view::npos)
    return hipErrorNotFound;
  return give(function, reinterpret_cast<hipFunction_t>(
                            const_cast<char *>(bytes.data() + place)));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks,
                                 unsigned blocksY, unsigned blocksZ,
                                 unsigned threads, unsigned threadsY,
                                 unsigned threadsZ, unsigned sharedBytes,
                                 hipStream_t, void **parameters, void **extra) {
  if (blocksY * blocksZ * threadsY * threadsZ != 1 || !parameters || extra)
    return hipErrorInvalidValue;
  TRACE("launch %s with %u blocks of %u threads and %u bytes\n",
        reinterpret_cast<const char *>(function), blocks, threads, sharedBytes);
  return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t *event) {
  return give(event, reinterpret_cast<hipEvent_t>(new char));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned) {
  return hipEventCreate(event);
}

hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }

hipError_t hipEventDestroy(hipEvent_t event) {
  delete reinterpret_cast<char *>(event);
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t, hipStream_t) {
  TRACE("record\n");
  return hipSuccess;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t, hipEvent_t) {
  return give(milliseconds, 125.0F);
}

// NOLINTEND(readability-identifier-naming)

#endif
