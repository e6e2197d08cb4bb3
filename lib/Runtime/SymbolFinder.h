//===- SymbolFinder.h - Functions of a loaded library -----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_RUNTIME_SYMBOLFINDER_H
#define FLASHMSA_LIB_RUNTIME_SYMBOLFINDER_H

#include <dlfcn.h>

namespace mlir::flashmsa::runtime {

/// Looks functions up in a library, and remembers one that is missing.
struct SymbolFinder {
  template <typename Function>
  void operator()(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function)
      missing = name;
  }

  void *library;
  const char *missing = nullptr;
};

} // namespace mlir::flashmsa::runtime

#endif // FLASHMSA_LIB_RUNTIME_SYMBOLFINDER_H
