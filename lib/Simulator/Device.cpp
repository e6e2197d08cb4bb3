//===- Device.cpp - Global memory, and the runtime over it ----------------===//

#include "Device.h"

#include "Block.h"
#include "flashmsa/Runtime/Protocol.h"
#include "flashmsa/Runtime/Status.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;
using llvm::formatv;
using runtime::fail;

Hardware Hardware::get(StringRef chip) {
  int64_t kib = llvm::StringSwitch<int64_t>(chip)
                    .Cases({"sm_75", "gfx942"}, 64)
                    .Cases({"sm_86", "sm_89", "sm_120"}, 99)
                    .Case("gfx950", 160)
                    .Case("sm_80", 163)
                    .Default(227);
  return {.lanes = chip.starts_with("gfx") ? 64U : kWarpSize,
          .banks = chip == "gfx950" ? 64U : 32U,
          .sharedBytes = kib * 1024,
          .barriersWait = !chip.starts_with("gfx"),
          .hasFnuz = chip == "gfx942"};
}

void Device::map(const void *data, int64_t bytes, std::string name) {
  allocations.push_back(
      {reinterpret_cast<uintptr_t>(data), bytes, std::move(name)});
}

bool Device::isMapped(const void *address, int64_t bytes) const {
  return llvm::any_of(allocations, [&](const Allocation &allocation) {
    int64_t offset = allocation.getOffset(address);
    return offset >= 0 && offset <= allocation.bytes - bytes;
  });
}

std::string Device::locate(const void *address, int64_t bytes) const {
  auto getDistance = [&](const Allocation &allocation) {
    auto offset = static_cast<double>(allocation.getOffset(address));
    return std::max(-offset, offset - static_cast<double>(allocation.bytes));
  };
  const Allocation &nearest = *llvm::min_element(
      allocations, [&](const Allocation &a, const Allocation &b) {
        return getDistance(a) < getDistance(b);
      });
  return formatv("global memory out of range: {} bytes at offset {} of {}, "
                 "which has {}",
                 bytes, nearest.getOffset(address), nearest.name,
                 nearest.bytes);
}

//===----------------------------------------------------------------------===//
// The functions of flashmsa-c/Runtime.h
//===----------------------------------------------------------------------===//

/// The device of the call that this thread is simulating.
static thread_local Device *device;

static int32_t requireDevice() {
  return device ? FLASHMSA_SUCCESS
                : fail(FLASHMSA_NO_DEVICE, "this program was compiled for the "
                                           "simulator; call flashmsaSimulate");
}

static int32_t requireMapped(const void *address, int64_t bytes) {
  FLASHMSA_TRY(requireDevice());
  if (device->isMapped(address, bytes))
    return FLASHMSA_SUCCESS;
  return fail(FLASHMSA_DEVICE_ERROR,
              "the host touches " + device->locate(address, bytes));
}

static int32_t zero(void *global, int64_t bytes, void *) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(requireMapped(global, bytes));
  std::memset(global, 0, bytes);
  return FLASHMSA_SUCCESS;
}

template <bool toDevice>
static int32_t copy(void *to, const void *from, int64_t bytes, void *) {
  if (bytes <= 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(requireMapped(toDevice ? to : from, bytes));
  std::memcpy(to, from, bytes);
  return FLASHMSA_SUCCESS;
}

static int64_t getMultiprocessorCount() {
  return device ? device->simulation.multiprocessors : 1;
}

/// The limits that the driver's manual gives for `cuTensorMapEncodeTiled`.
static bool isEncodable(const TensorMap &map) {
  constexpr int64_t kAlignment = 16, kMaxBoxRows = 256;
  bool fine = reinterpret_cast<uintptr_t>(map.data) % kAlignment == 0 &&
              map.boxRows > 0 && map.boxRows <= kMaxBoxRows &&
              (map.sizes[0] == 1 || map.strides[0] == map.elementBytes);
  for (int64_t axis : llvm::seq<int64_t>(1, map.rank))
    fine &= map.sizes[axis] == 1 || (map.strides[axis] % kAlignment == 0 &&
                                     llvm::isUInt<40>(map.strides[axis]));
  return fine;
}

static int32_t encodeTensorMap(void *address, void *data, int64_t elementBytes,
                               int64_t rank, const int64_t *sizes,
                               const int64_t *strides, int64_t boxRows) {
  FLASHMSA_TRY(requireDevice());
  if (rank < 2 || rank > TensorMap::kMaxRank ||
      !llvm::is_contained({1, 2, 4, 8}, elementBytes))
    return fail(FLASHMSA_INVALID_ARGUMENT,
                "TMA cannot move a tensor of this rank or element size");
  // The map of an empty tensor is not valid, and must stay unused.
  device->tensorMaps.erase(address);
  if (llvm::is_contained(ArrayRef(sizes, rank), 0))
    return FLASHMSA_SUCCESS;

  TensorMap map{static_cast<char *>(data), elementBytes, rank, boxRows, {}, {}};
  for (int64_t axis : llvm::seq(rank)) {
    map.sizes[axis] = sizes[rank - 1 - axis];
    map.strides[axis] = strides[rank - 1 - axis] * elementBytes;
  }
  if (!isEncodable(map))
    return fail(FLASHMSA_INVALID_ARGUMENT,
                "TMA cannot move a tensor with this address, stride or box");
  device->tensorMaps[address] = map;
  return FLASHMSA_SUCCESS;
}

static int32_t launch(FlashmsaKernel *handle, int64_t blocks, int64_t threads,
                      int64_t sharedBytes, void **parameters, void *) {
  constexpr int64_t kMaxThreads = 1024;
  Hardware hardware = Hardware::get(handle->chip);
  if (blocks == 0)
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(requireDevice());
  const auto *kernel = static_cast<const Kernel *>(handle->image);
  while (kernel->name && StringRef(kernel->name) != handle->name)
    ++kernel;
  if (!kernel->name)
    return fail(FLASHMSA_DEVICE_ERROR,
                formatv("there is no kernel '{}'", handle->name));
  if (!llvm::isUInt<31>(blocks) || threads <= 0 || threads > kMaxThreads ||
      sharedBytes < 0 || sharedBytes > hardware.sharedBytes)
    return fail(FLASHMSA_INVALID_ARGUMENT,
                formatv("cannot launch kernel '{}' with {} blocks of {} "
                        "threads and {} bytes of shared memory",
                        kernel->name, blocks, threads, sharedBytes));

  ++device->simulation.launches;
  Launch grid{*kernel,
              hardware,
              parameters,
              static_cast<uint32_t>(blocks),
              static_cast<uint32_t>(threads),
              static_cast<uint32_t>(sharedBytes)};
  for (uint32_t index : llvm::seq(grid.blocks))
    FLASHMSA_TRY(ThreadBlock(*device, grid, index).run());
  return FLASHMSA_SUCCESS;
}

void simulator::forEachSymbol(SymbolCallback define) {
  // The real function shows that its stand-in has the same type.
  auto replace = [&]<typename F>(StringRef name, F *, F *standIn) {
    define((kRuntimePrefix + name).str(), reinterpret_cast<void *>(standIn));
  };
  replace("CheckBuffers", flashmsaRtCheckBuffers, flashmsaRtCheckBuffers);
  replace("CopyToDevice", flashmsaRtCopyToDevice, copy<true>);
  replace("CopyToHost", flashmsaRtCopyToHost, copy<false>);
  replace("EncodeTensorMap", flashmsaRtEncodeTensorMap, encodeTensorMap);
  replace("Fail", flashmsaRtFail, flashmsaRtFail);
  replace("Launch", flashmsaRtLaunch, launch);
  replace("LaunchEarly", flashmsaRtLaunchEarly, launch);
  replace("MultiprocessorCount", flashmsaRtMultiprocessorCount,
          getMultiprocessorCount);
  replace("Zero", flashmsaRtZero, zero);
  // Ranks talk as they do on the CPU, since that is where the buffers are.
#define FLASHMSA_KEEP(result, name, ...)                                       \
  replace(#name, flashmsaRt##name, flashmsaRt##name);
  FLASHMSA_CLUSTER_FUNCTIONS(FLASHMSA_KEEP)
#undef FLASHMSA_KEEP
  replace("OnDevice", flashmsaRtOnDevice, +[] { return int64_t{0}; });
  define(kExecuteFunction, reinterpret_cast<void *>(ThreadBlock::execute));
}

//===----------------------------------------------------------------------===//
// A call
//===----------------------------------------------------------------------===//

static int64_t getElementBytes(int32_t type) {
  switch (type) {
  case FLASHMSA_BOOL:
  case FLASHMSA_I8:
  case FLASHMSA_F8E4M3FN:
  case FLASHMSA_F8E4M3FNUZ:
    return 1;
  case FLASHMSA_I16:
  case FLASHMSA_F16:
  case FLASHMSA_BF16:
    return 2;
  case FLASHMSA_I32:
  case FLASHMSA_F32:
    return 4;
  default:
    return 8;
  }
}

/// The bytes from the first element of `buffer` to the end of its last.
static int64_t getSpan(const FlashmsaBuffer &buffer) {
  int64_t elements = 1;
  for (int32_t axis : llvm::seq(buffer.rank)) {
    if (buffer.sizes[axis] == 0)
      return 0;
    elements += (buffer.sizes[axis] - 1) * buffer.strides[axis];
  }
  return elements * getElementBytes(buffer.elementType);
}

int32_t simulator::simulate(const FlashmsaFunction &function,
                            ArrayRef<FlashmsaBuffer> buffers,
                            FlashmsaSimulation &simulation) {
  constexpr int64_t kMaxMultiprocessors = 1024;
  if (simulation.multiprocessors < 1 ||
      simulation.multiprocessors > kMaxMultiprocessors)
    return fail(FLASHMSA_INVALID_ARGUMENT,
                formatv("the simulator takes 1 to {} multiprocessors, not {}",
                        kMaxMultiprocessors, simulation.multiprocessors));
  Device gpu(simulation);
  llvm::SaveAndRestore<Device *> current(device, &gpu);

  // This also checks the buffers.
  int64_t bytes = 0;
  FLASHMSA_TRY(function.workspaceSize(buffers.data(), &bytes));
  auto workspace = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      bytes, "", llvm::Align(FLASHMSA_WORKSPACE_ALIGNMENT));
  if (!workspace)
    return fail(FLASHMSA_OUT_OF_MEMORY, "out of host memory");
  llvm::fill(workspace->getBuffer(), kPoison);

  for (auto [n, buffer] : llvm::enumerate(buffers))
    gpu.map(buffer.data, getSpan(buffer), formatv("buffer {}", n));
  gpu.map(workspace->getBufferStart(), bytes, "the workspace");
  return function.launch(buffers.data(), workspace->getBufferStart(), bytes,
                         /*stream=*/nullptr);
}
