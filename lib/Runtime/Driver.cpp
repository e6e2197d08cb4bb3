//===- Driver.cpp - The CUDA driver, loaded on first use ------------------===//

#include "Driver.h"

#include "SymbolFinder.h"

#include <atomic>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

Driver runtime::driver;

static std::string describe(CUresult result) {
  const char *text = nullptr;
  driver.cuGetErrorString(result, &text);
  return std::string(text ? text : "unknown error") + " (CUDA error " +
         std::to_string(result) + ")";
}

int32_t runtime::check(CUresult result, const char *action) {
  constexpr CUresult kOutOfMemory = 2;
  if (result == 0)
    return FLASHMSA_SUCCESS;
  return fail(result == kOutOfMemory ? FLASHMSA_OUT_OF_MEMORY
                                     : FLASHMSA_DEVICE_ERROR,
              std::string("cannot ") + action + ": " + describe(result));
}

/// Returns why the driver cannot be used, or nothing.
static std::string loadDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return std::string("no NVIDIA driver: ") + dlerror();

  SymbolFinder find{library};
#define FLASHMSA_RESOLVE(name, suffix, ...) find(driver.name, #name suffix);
  FLASHMSA_DRIVER_FUNCTIONS(FLASHMSA_RESOLVE)
#undef FLASHMSA_RESOLVE
  if (find.missing)
    return std::string("the NVIDIA driver is too old: it lacks ") +
           find.missing;

  if (CUresult result = driver.cuInit(0))
    return "no usable NVIDIA GPU: " + describe(result);
  return {};
}

/// The primary context of device 0, which then stays until the process ends.
static int32_t getDefaultContext(CUcontext &context) {
  static std::atomic<CUcontext> retained;
  context = retained;
  if (context)
    return FLASHMSA_SUCCESS;
  CUdevice device = 0;
  FLASHMSA_TRY(check(driver.cuDeviceGet(&device, 0), "open GPU 0"));
  FLASHMSA_TRY(check(driver.cuDevicePrimaryCtxRetain(&context, device),
                     "create a context on GPU 0"));
  retained = context;
  return FLASHMSA_SUCCESS;
}

/// The null, legacy and per-thread streams belong to the current context.
static bool isDefaultStream(CUstream stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 2;
}

int32_t ContextScope::enter(CUstream stream) {
  static const std::string problem = loadDriver();
  if (!problem.empty())
    return fail(FLASHMSA_NO_DEVICE, problem);

  CUcontext current = nullptr;
  FLASHMSA_TRY(
      check(driver.cuCtxGetCurrent(&current), "find the current context"));
  CUcontext wanted = current;
  if (!isDefaultStream(stream))
    FLASHMSA_TRY(check(driver.cuStreamGetCtx(stream, &wanted),
                       "find the stream's context"));
  else if (!current)
    FLASHMSA_TRY(getDefaultContext(wanted));

  if (wanted != current) {
    FLASHMSA_TRY(check(driver.cuCtxPushCurrent(wanted), "enter a context"));
    pushed = true;
  }
  return FLASHMSA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext context = nullptr;
  if (pushed)
    driver.cuCtxPopCurrent(&context);
}

int32_t ContextScope::getDevice(CUdevice &device) const {
  return check(driver.cuCtxGetDevice(&device), "find the current GPU");
}
