//===- Device.h - The GPU, for a host without a framework -------*- C++ -*-===//
//
// Functions that return int32_t return a FlashmsaStatus. Those that take no
// stream work on the current context and its null stream. Those outside
// `Platform` are CUDA's.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_RUNTIME_DEVICE_H
#define FLASHMSA_RUNTIME_DEVICE_H

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace mlir::flashmsa::runtime {

struct DeviceInfo {
  std::string name;
  /// Such as "sm_90" or "gfx942".
  std::string architecture;
  /// On NVIDIA's GPUs, the compute capability: 90 for 9.0.
  int capability = 0;

  /// Whether this GPU runs code for `chip`, such as "sm_90a".
  bool runs(std::string_view chip) const;
  /// Fails unless it does.
  int32_t require(std::string_view chip) const;
};

int32_t getDeviceInfo(DeviceInfo &info);

struct DeviceFree {
  void operator()(void *memory) const { release(memory); }

  void (*release)(void *);
};
using DeviceMemory = std::unique_ptr<void, DeviceFree>;

int32_t allocateOnDevice(int64_t bytes, DeviceMemory &memory);

/// Waits for the stream, and reports any fault of its kernels.
int32_t synchronize(void *stream = nullptr);

/// Measures the GPU's time for the work that `enqueue` queues. The stream is
/// held meanwhile, so that the host's time to queue it does not count.
int32_t timeOnDevice(const std::function<int32_t()> &enqueue,
                     float &milliseconds);

/// The same operations for the GPUs of either vendor.
struct Platform {
  int32_t (*getInfo)(DeviceInfo &info);
  int32_t (*allocate)(int64_t bytes, DeviceMemory &memory);
  int32_t (*zero)(void *device, int64_t bytes, void *stream);
  int32_t (*copyToDevice)(void *device, const void *host, int64_t bytes,
                          void *stream);
  int32_t (*copyToHost)(void *host, const void *device, int64_t bytes,
                        void *stream);
  int32_t (*synchronize)(void *stream);
  int32_t (*time)(const std::function<int32_t()> &enqueue, float &milliseconds);
};

/// HIP's `time` does not hold the stream.
extern const Platform kCuda, kHip;

} // namespace mlir::flashmsa::runtime

#endif // FLASHMSA_RUNTIME_DEVICE_H
