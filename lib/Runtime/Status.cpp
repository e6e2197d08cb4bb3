//===- Status.cpp - Recording failures ------------------------------------===//

#include "flashmsa/Runtime/Status.h"

#include <utility>

using namespace mlir::flashmsa;

static thread_local std::string lastError;

int32_t runtime::fail(int32_t status, std::string message) {
  lastError = std::move(message);
  return status;
}

const char *flashmsaLastError() { return lastError.c_str(); }

int32_t flashmsaRtFail(int32_t status, const char *message, int64_t a,
                       int64_t b) {
  std::string text = message;
  for (int64_t value : {a, b})
    if (size_t at = text.find("{}"); at != std::string::npos)
      text.replace(at, 2, std::to_string(value));
  return runtime::fail(status, std::move(text));
}
