//===- Fiber.cpp - A call that can be suspended ---------------------------===//
//
// `setcontext` makes a system call, so it only enters a stack for the first
// time. Every later switch is a `_longjmp`.
//
//===----------------------------------------------------------------------===//

#include "Fiber.h"

#include <cstdint>
#include <sys/mman.h>
#include <ucontext.h>

using namespace mlir::flashmsa::simulator;

/// Unoptimised kernels have large frames. Pages cost nothing until touched.
constexpr size_t kStackBytes = size_t{8} << 20;
constexpr size_t kGuardBytes = size_t{1} << 20;

/// `_longjmp` itself. What _FORTIFY_SOURCE puts in its place refuses to change
/// stacks.
[[noreturn]] void jumpToStack(std::jmp_buf target, int value) asm("_longjmp");

[[gnu::noinline]] static void transfer(std::jmp_buf from, std::jmp_buf to) {
  if (!_setjmp(from))
    jumpToStack(to, 1);
}

static thread_local Fiber *starting;

void Fiber::serve() {
  for (Fiber &self = *starting;; self.job = nullptr) {
    self.suspend();
    self.job();
  }
}

std::unique_ptr<Fiber> Fiber::create() {
  void *stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK,
                     /*fd=*/-1, 0);
  if (stack == MAP_FAILED)
    return nullptr;
  mprotect(stack, kGuardBytes, PROT_NONE);
  starting = new Fiber(static_cast<char *>(stack));

  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (!_setjmp(starting->outside))
    setcontext(&context);
  return std::unique_ptr<Fiber>(starting);
}

Fiber::~Fiber() { munmap(stack, kStackBytes); }

void Fiber::resume() { transfer(outside, inside); }

void Fiber::suspend() { transfer(inside, outside); }

bool Fiber::isOnStack(const void *address, size_t bytes) const {
  uintptr_t offset = reinterpret_cast<uintptr_t>(address) -
                     reinterpret_cast<uintptr_t>(stack + kGuardBytes);
  return offset <= kStackBytes - kGuardBytes - bytes;
}
