//===- Status.h - Recording failures ----------------------------*- C++ -*-===//

#ifndef FLASHMSA_RUNTIME_STATUS_H
#define FLASHMSA_RUNTIME_STATUS_H

#include "flashmsa-c/Runtime.h"

#include <string>

namespace mlir::flashmsa::runtime {

/// Makes `message` this thread's `flashmsaLastError`, and returns `status`.
int32_t fail(int32_t status, std::string message);

} // namespace mlir::flashmsa::runtime

/// Returns from the calling function unless `call` gives FLASHMSA_SUCCESS.
#define FLASHMSA_TRY(call)                                                     \
  do {                                                                         \
    if (int32_t failure = (call))                                              \
      return failure;                                                          \
  } while (false)

#endif // FLASHMSA_RUNTIME_STATUS_H
