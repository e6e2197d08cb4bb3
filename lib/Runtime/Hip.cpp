//===- Hip.cpp - AMD's runtime, its devices and their memory --------------===//

#include "Hip.h"

#include "SymbolFinder.h"

namespace mlir::flashmsa::runtime::hip {

Api api;

static std::string describe(int result) {
  return std::string(api.hipGetErrorString(result)) + " (HIP error " +
         std::to_string(result) + ")";
}

int32_t check(int result, const std::string &action) {
  constexpr int kOutOfMemory = 2;
  if (result == 0)
    return FLASHMSA_SUCCESS;
  return fail(result == kOutOfMemory ? FLASHMSA_OUT_OF_MEMORY
                                     : FLASHMSA_DEVICE_ERROR,
              "cannot " + action + ": " + describe(result));
}

/// A copy that the process has loaded owns the caller's streams and memory.
static void *findLibrary() {
  for (int flags : {RTLD_NOLOAD, 0})
    for (const char *name :
         {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"})
      if (void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags))
        return library;
  return nullptr;
}

/// Returns why HIP cannot be used, or nothing.
static std::string loadLibrary() {
  void *library = findLibrary();
  if (!library)
    return std::string("no AMD runtime: ") + dlerror();

  SymbolFinder find{library};
#define FLASHMSA_RESOLVE_HIP(name, ...) find(api.name, #name);
  FLASHMSA_HIP_FUNCTIONS(FLASHMSA_RESOLVE_HIP)
  FLASHMSA_RESOLVE_HIP(hipGetErrorString, int)
#undef FLASHMSA_RESOLVE_HIP
  if (find.missing)
    return std::string("HIP is older than ROCm 6.0: it lacks ") + find.missing;

  if (int result = api.hipInit(0))
    return "no usable AMD GPU: " + describe(result);
  return {};
}

int32_t open() {
  static const std::string problem = loadLibrary();
  return problem.empty() ? FLASHMSA_SUCCESS : fail(FLASHMSA_NO_DEVICE, problem);
}

static int32_t getInfo(DeviceInfo &info) {
  int device = 0;
  Properties properties{};
  FLASHMSA_TRY(open());
  FLASHMSA_TRY(check(api.hipGetDevice(&device), "find the current GPU"));
  FLASHMSA_TRY(check(api.hipGetDevicePropertiesR0600(&properties, device),
                     "read the GPU's properties"));
  // Such as "gfx942:sramecc+:xnack-".
  std::string_view architecture = properties.architecture;
  info = {.name = properties.name,
          .architecture =
              std::string(architecture.substr(0, architecture.find(':')))};
  return FLASHMSA_SUCCESS;
}

static int32_t allocate(int64_t bytes, DeviceMemory &memory) {
  FLASHMSA_TRY(open());
  void *address = nullptr;
  if (bytes > 0)
    FLASHMSA_TRY(
        check(api.hipMalloc(&address, bytes),
              "allocate " + std::to_string(bytes) + " bytes on the GPU"));
  memory = DeviceMemory(address, {[](void *x) { api.hipFree(x); }});
  return FLASHMSA_SUCCESS;
}

static int32_t wait(void *stream) {
  FLASHMSA_TRY(open());
  return check(api.hipStreamSynchronize(stream), "finish the GPU's work");
}

static int32_t measure(const std::function<int32_t()> &enqueue,
                       float &milliseconds) {
  FLASHMSA_TRY(open());
  std::unique_ptr<ihipEvent_t, int (*)(Event)> start(nullptr,
                                                     api.hipEventDestroy),
      end(nullptr, api.hipEventDestroy);
  auto record = [](auto &owner) {
    Event event = nullptr;
    FLASHMSA_TRY(check(api.hipEventCreate(&event), "create an event"));
    owner.reset(event);
    return check(api.hipEventRecord(event, nullptr), "record an event");
  };
  FLASHMSA_TRY(record(start));
  FLASHMSA_TRY(enqueue());
  FLASHMSA_TRY(record(end));
  FLASHMSA_TRY(wait(nullptr));
  return check(api.hipEventElapsedTime(&milliseconds, start.get(), end.get()),
               "read the events' times");
}

/// A graph would use the host's memory again at each replay.
static int32_t refuseCapture(Stream stream) {
  int state = 0;
  FLASHMSA_TRY(open());
  FLASHMSA_TRY(check(api.hipStreamIsCapturing(stream, &state),
                     "query the stream's capture"));
  if (state == 0)
    return FLASHMSA_SUCCESS;
  return fail(FLASHMSA_INVALID_ARGUMENT,
              "this function copies between the host and the GPU, so a "
              "HIP graph cannot capture it");
}

} // namespace mlir::flashmsa::runtime::hip

namespace hip = mlir::flashmsa::runtime::hip;

const mlir::flashmsa::runtime::Platform mlir::flashmsa::runtime::kHip = {
    hip::getInfo,
    hip::allocate,
    flashmsaRtHipZero,
    flashmsaRtHipCopyToDevice,
    flashmsaRtHipCopyToHost,
    hip::wait,
    hip::measure};

int64_t flashmsaRtHipMultiprocessorCount() {
  constexpr int kMultiprocessorCount = 63;
  int device = 0, count = 0;
  if (hip::open() || hip::api.hipGetDevice(&device) ||
      hip::api.hipDeviceGetAttribute(&count, kMultiprocessorCount, device))
    return 1;
  return count;
}

int32_t flashmsaRtHipZero(void *device, int64_t bytes, void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(hip::open());
  return hip::check(hip::api.hipMemsetD8Async(device, 0, bytes, stream),
                    "fill GPU memory");
}

int32_t flashmsaRtHipCopyToDevice(void *device, const void *host, int64_t bytes,
                                  void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(hip::refuseCapture(stream));
  // HIP reads pageable memory before it returns.
  return hip::check(hip::api.hipMemcpyHtoDAsync(device, host, bytes, stream),
                    "copy to the GPU");
}

int32_t flashmsaRtHipCopyToHost(void *host, const void *device, int64_t bytes,
                                void *stream) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(hip::refuseCapture(stream));
  FLASHMSA_TRY(
      hip::check(hip::api.hipMemcpyDtoHAsync(host, device, bytes, stream),
                 "copy from the GPU"));
  return hip::wait(stream);
}
