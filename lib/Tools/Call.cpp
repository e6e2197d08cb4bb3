//===- Call.cpp - Calling a compiled function -----------------------------===//

#include "Call.h"

#include "Common.h"
#include "flashmsa/Runtime/Status.h"

#include <chrono>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::Error;
using llvm::Expected;

Expected<void *> Call::place(const Array &array) {
  MutableArrayRef<char> bytes = array.getBytes();
  if (!target.needsDevice())
    return bytes.data();
  auto size = static_cast<int64_t>(bytes.size());
  runtime::DeviceMemory &memory = deviceMemory.emplace_back();
  if (Error error = toError(runtime::allocateOnDevice(size, memory)))
    return error;
  if (Error error = toError(
          flashmsaRtCopyToDevice(memory.get(), bytes.data(), size, nullptr)))
    return error;
  return memory.get();
}

Error Call::addBuffer(const Array &array, Type type) {
  FlashmsaBuffer &buffer = buffers.emplace_back(array.getBuffer());
  if (!isa<TensorType>(type))
    return Error::success();
  return place(array).moveInto(buffer.data);
}

Error Call::addResults(TypeRange types, uint8_t fill) {
  std::vector<FlashmsaBuffer> shapes = buffers;
  shapes.resize(buffers.size() + types.size());
  if (Error error = toError(function.resultShapes(shapes.data())))
    return error;

  for (auto [shape, type] :
       llvm::zip_equal(ArrayRef(shapes).take_back(types.size()), types)) {
    Expected<Array> result =
        Array::create(static_cast<FlashmsaElementType>(shape.elementType),
                      ArrayRef(shape.sizes, shape.rank), fill);
    if (!result)
      return result.takeError();
    if (Error error = addBuffer(results.emplace_back(std::move(*result)), type))
      return error;
  }
  return Error::success();
}

Error Call::addWorkspace(uint8_t fill) {
  if (Error error =
          toError(function.workspaceSize(buffers.data(), &workspaceBytes)))
    return error;
  if (Error error = Array::create(FLASHMSA_I8, workspaceBytes, fill)
                        .moveInto(hostWorkspace))
    return error;
  return place(*hostWorkspace).moveInto(workspace);
}

Expected<Call> Call::prepare(FlashmsaFunction function, FunctionType type,
                             Target target, ArrayRef<Array> arguments,
                             uint8_t fill) {
  Call call(function, target);
  for (auto [array, input] : llvm::zip_equal(arguments, type.getInputs()))
    if (Error error = call.addBuffer(array, input))
      return error;
  if (Error error = call.addResults(type.getResults(), fill))
    return error;
  if (!target.isSimulated)
    if (Error error = call.addWorkspace(fill))
      return error;
  return call;
}

int32_t Call::launch() {
  return function.launch(buffers.data(), workspace, workspaceBytes, nullptr);
}

Error Call::run() {
  if (Error error = toError(launch()))
    return error;
  if (!target.isGpu())
    return Error::success();
  if (Error error = toError(runtime::synchronize()))
    return error;

  for (auto [result, buffer] :
       llvm::zip_equal(results, ArrayRef(buffers).take_back(results.size()))) {
    MutableArrayRef<char> bytes = result.getBytes();
    if (buffer.data != bytes.data())
      if (Error error = toError(flashmsaRtCopyToHost(
              bytes.data(), buffer.data, static_cast<int64_t>(bytes.size()),
              nullptr)))
        return error;
  }
  return Error::success();
}

Error Call::simulate(FlashmsaSimulation &simulation) {
  return toError(
      flashmsaSimulate(&function, buffers.data(), buffers.size(), &simulation));
}

static int32_t timeOnHost(function_ref<int32_t()> work, float &milliseconds) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
  int32_t status = work();
  milliseconds =
      std::chrono::duration<float, std::milli>(Clock::now() - start).count();
  return status;
}

Expected<SmallVector<float>> Call::benchmark() {
  constexpr size_t kMinRuns = 5, kMaxRuns = 40;
  constexpr float kBudgetMilliseconds = 500;
  // Overwriting this much before each run empties the GPU's L2 cache.
  constexpr int64_t kFlushBytes = int64_t{128} << 20;

  runtime::DeviceMemory flush;
  if (target.isGpu())
    if (Error error = toError(runtime::allocateOnDevice(kFlushBytes, flush)))
      return error;
  auto work = [&] { return launch(); };
  auto measure = [&](float &milliseconds) {
    if (!target.isGpu())
      return timeOnHost(work, milliseconds);
    FLASHMSA_TRY(runtime::fillOnDevice(flush.get(), 0, kFlushBytes));
    return runtime::timeOnDevice(work, milliseconds);
  };

  SmallVector<float> times;
  while (times.size() < kMinRuns ||
         (times.size() < kMaxRuns && llvm::sum_of(times) < kBudgetMilliseconds))
    if (Error error = toError(measure(times.emplace_back())))
      return error;
  llvm::sort(times);
  return times;
}
