//===- StandInDriver.cpp - A libcuda.so.1 for tests -----------------------===//
//
// Two GPUs whose memory is the host's and whose kernels do nothing. Calls that
// matter are printed to standard error. The environment chooses:
//
//   STAND_IN_CAPABILITY   the GPUs' compute capability (90); 0 for no GPU
//   STAND_IN_VERSION      the CUDA version (13000); older ones load no code
//   STAND_IN_FULL         the name of a call that runs out of memory
//
// Stream 0x10 is on GPU 0, 0x11 is on GPU 1, and 0x20 is being captured. The
// context of GPU n is n + 1.
//
//===----------------------------------------------------------------------===//

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace {
using Handle = uintptr_t;

enum Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NoDevice = 100,
  InvalidImage = 200,
  InvalidContext = 201,
  NotFound = 500,
};

constexpr Handle kCapturingStream = 0x20;
constexpr int kRelaxedCapture = 2;

thread_local std::vector<Handle> contexts;
thread_local int captureMode, waits;

/// The last copy that was captured, and what the graph owns.
struct {
  void *target;
  const void *source;
  size_t bytes;
  void *object;
  void (*destroy)(void *);
} graph;
} // namespace

static int getSetting(const char *name, int otherwise) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : otherwise;
}

static int getCapability() { return getSetting("STAND_IN_CAPABILITY", 90); }
static int getVersion() { return getSetting("STAND_IN_VERSION", 13000); }
static bool isFull(std::string_view call) {
  const char *name = std::getenv("STAND_IN_FULL");
  return name && name == call;
}
static Handle getContext() { return contexts.empty() ? 0 : contexts.back(); }

template <typename T, typename U>
static Result give(T *out, U value) {
  *out = static_cast<T>(value);
  return Success;
}

template <typename T>
static std::string join(const T *values, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i)
    text += (i ? "," : "") + std::to_string(values[i]);
  return text;
}

#define TRACE(...) std::fprintf(stderr, "driver: " __VA_ARGS__)

// The driver's names are not ours to choose.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuInit(unsigned) { return getCapability() ? Success : NoDevice; }
Result cuDriverGetVersion(int *version) { return give(version, getVersion()); }
Result cuGetErrorString(Result, const char **text) {
  return give(text, "stand-in error");
}

Result cuDeviceGet(int *device, int ordinal) { return give(device, ordinal); }
Result cuDeviceGetName(char *name, int size, int device) {
  std::snprintf(name, size, "Stand-in %d", device);
  return Success;
}
Result cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
  case 16:
    return give(value, 132 - device);
  case 75:
    return give(value, getCapability() / 10);
  case 76:
    return give(value, getCapability() % 10);
  default:
    return InvalidValue;
  }
}

Result cuDevicePrimaryCtxRetain(Handle *context, int device) {
  return isFull(__func__) ? OutOfMemory : give(context, device + 1);
}
Result cuCtxGetCurrent(Handle *context) { return give(context, getContext()); }
Result cuCtxGetDevice(int *device) {
  return getContext() ? give(device, getContext() - 1) : InvalidContext;
}
Result cuCtxPushCurrent_v2(Handle context) {
  contexts.push_back(context);
  return Success;
}
Result cuCtxPopCurrent_v2(Handle *context) {
  *context = contexts.back();
  contexts.pop_back();
  return Success;
}

Result cuStreamGetCtx(Handle stream, Handle *context) {
  return give(context, stream % 2 + 1);
}
Result cuStreamCreateWithPriority(Handle *stream, unsigned, int) {
  return getContext() ? give(stream, 0x30 + getContext() - 1) : InvalidContext;
}
Result cuStreamDestroy_v2(Handle) { return Success; }
Result cuStreamWaitEvent(Handle, Handle, unsigned) { return Success; }
Result cuStreamSynchronize(Handle) {
  ++waits;
  return Success;
}
/// How often this thread has waited for a stream.
int standInWaits() { return waits; }
Result cuStreamGetCaptureInfo_v2(Handle stream, int *state, uint64_t *,
                                 void **capturing, const void **, size_t *) {
  *capturing = &graph;
  return give(state, stream == kCapturingStream);
}
Result cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return Success;
}
Result cuUserObjectCreate(void **handle, void *object, void (*destroy)(void *),
                          unsigned, unsigned) {
  graph.destroy = destroy;
  return give(handle, object);
}
Result cuGraphRetainUserObject(void *, void *handle, unsigned, unsigned) {
  return give(&graph.object, handle);
}
/// Replays the captured copy, and destroys the graph.
void standInReplay() {
  std::memcpy(graph.target, graph.source, graph.bytes);
  graph.destroy(graph.object);
}

Result cuLibraryLoadData(const void **library, const void *image, int *,
                         void **, unsigned, int *, void **, unsigned) {
  if (getVersion() < 13000 || std::memcmp(image, "\177ELF", 4) != 0)
    return InvalidImage;
  if (isFull(__func__))
    return OutOfMemory;
  TRACE("load%s\n",
        captureMode == kRelaxedCapture ? "" : ", breaking captures");
  return give(library, image);
}
Result cuLibraryUnload(const void *) {
  TRACE("unload\n");
  return Success;
}
Result cuLibraryGetKernel(const char **kernel, const void *, const char *name) {
  return std::strcmp(name, "absent") == 0 ? NotFound : give(kernel, name);
}
Result cuKernelGetFunction(const char **function, const char *kernel) {
  return isFull(__func__) ? OutOfMemory : give(function, kernel);
}
Result cuKernelSetAttribute(int attribute, int bytes, const char *kernel,
                            int device) {
  if (attribute != 8 || bytes > 227 * 1024)
    return InvalidValue;
  TRACE("allow %s shared=%d gpu=%d\n", kernel, bytes, device);
  return Success;
}
struct Config {
  unsigned grid[3], block[3], shared;
  Handle stream;
  const int *attributes;
  unsigned count;
};
Result cuLaunchKernelEx(const Config *config, const char *kernel, void **,
                        void **) {
  if (!getContext())
    return InvalidContext;
  if (isFull(__func__))
    return OutOfMemory;
  bool early = config->count == 1 && config->attributes[0] == 6 &&
               config->attributes[2] == 1;
  TRACE("launch %s blocks=%u threads=%u shared=%u stream=%#zx gpu=%zu%s\n",
        kernel, config->grid[0], config->block[0], config->shared,
        config->stream, getContext() - 1, early ? " early" : "");
  return Success;
}
Result cuLaunchHostFunc(Handle, void (*)(void *), void *) {
  TRACE("hold\n");
  return Success;
}

Result cuMemAlloc_v2(void **address, size_t bytes) {
  if (bytes > size_t{1} << 32)
    return OutOfMemory;
  return give(address, std::aligned_alloc(256, (bytes + 255) / 256 * 256));
}
Result cuMemFree_v2(void *address) {
  std::free(address);
  return Success;
}
Result cuMemsetD8Async(void *address, unsigned char value, size_t bytes,
                       Handle) {
  TRACE("fill %zu bytes\n", bytes);
  std::memset(address, value, bytes);
  return Success;
}
Result cuMemcpyHtoDAsync_v2(void *target, const void *source, size_t bytes,
                            Handle stream) {
  if (stream != kCapturingStream) {
    std::memcpy(target, source, bytes);
    return Success;
  }
  graph.target = target;
  graph.source = source;
  return give(&graph.bytes, bytes);
}
Result cuMemcpyDtoHAsync_v2(void *target, const void *source, size_t bytes,
                            Handle) {
  std::memcpy(target, source, bytes);
  return Success;
}

Result cuEventCreate(Handle *event, unsigned) { return give(event, 1); }
Result cuEventDestroy_v2(Handle) { return Success; }
Result cuEventQuery(Handle) { return Success; }
Result cuEventRecord(Handle, Handle) {
  TRACE("record\n");
  return Success;
}
Result cuEventElapsedTime(float *milliseconds, Handle, Handle) {
  return give(milliseconds, 125);
}

Result cuTensorMapEncodeTiled(void *, int type, uint32_t rank, void *,
                              const uint64_t *sizes, const uint64_t *strides,
                              const uint32_t *box, const uint32_t *steps,
                              int interleave, int swizzle, int promotion,
                              int fill) {
  if (!getContext())
    return InvalidContext;
  TRACE("map type=%d sizes=%s strides=%s box=%s steps=%s modes=%d,%d,%d,%d\n",
        type, join(sizes, rank).c_str(), join(strides, rank - 1).c_str(),
        join(box, rank).c_str(), join(steps, rank).c_str(), interleave, swizzle,
        promotion, fill);
  return Success;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
