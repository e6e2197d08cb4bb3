//===- Device.h - The simulated GPU, for one call ---------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_SIMULATOR_DEVICE_H
#define FLASHMSA_LIB_SIMULATOR_DEVICE_H

#include "Fiber.h"
#include "flashmsa/Simulator/Simulator.h"

#include <array>

namespace mlir::flashmsa::simulator {

/// Takes the place of "flashmsaRt" in the names of the runtime's functions.
inline constexpr StringLiteral kRuntimePrefix = "simulator.";

/// The image of a `gpu.module` is an array of these, and then a null name.
struct Kernel {
  const char *name;
  /// Runs one thread.
  void (*entry)(void **parameters);
};

/// What a descriptor of the copy engine says. Axes are innermost first, and
/// strides count bytes.
struct TensorMap {
  static constexpr int64_t kMaxRank = 5;
  static constexpr int64_t kBoxRowBytes = 128;

  char *data;
  int64_t elementBytes, rank, boxRows;
  std::array<int64_t, kMaxRank> sizes, strides;
};

/// Global memory is the host's own, of which only the call's buffers and its
/// workspace may be touched.
class Device {
public:
  explicit Device(FlashmsaSimulation &simulation) : simulation(simulation) {}

  void map(const void *data, int64_t bytes, std::string name);
  bool isMapped(const void *address, int64_t bytes) const;
  /// Says where an access that is not mapped lies.
  std::string locate(const void *address, int64_t bytes) const;

  FlashmsaSimulation &simulation;
  /// By the address at which the host encoded them.
  DenseMap<const void *, TensorMap> tensorMaps;
  std::vector<std::unique_ptr<Fiber>> idleFibers;

private:
  struct Allocation {
    uintptr_t start;
    int64_t bytes;
    std::string name;

    int64_t getOffset(const void *address) const {
      return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) - start);
    }
  };
  std::vector<Allocation> allocations;
};

} // namespace mlir::flashmsa::simulator

#endif // FLASHMSA_LIB_SIMULATOR_DEVICE_H
