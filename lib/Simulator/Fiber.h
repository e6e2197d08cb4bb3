//===- Fiber.h - A call that can be suspended -------------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_SIMULATOR_FIBER_H
#define FLASHMSA_LIB_SIMULATOR_FIBER_H

#include <csetjmp>
#include <cstddef>
#include <functional>
#include <memory>

namespace mlir::flashmsa::simulator {

/// A stack, on which one job after another runs. A fiber may be destroyed while
/// its job is suspended, and the job's destructors then never run.
class Fiber {
public:
  /// Returns null if there is no memory for the stack.
  static std::unique_ptr<Fiber> create();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;
  ~Fiber();

  /// Gives an idle fiber the job that `resume` will start.
  void assign(std::function<void()> next) { job = std::move(next); }
  bool isIdle() const { return !job; }

  /// Runs the job until it ends or calls `suspend`.
  void resume();
  void suspend();

  bool isOnStack(const void *address, size_t bytes) const;

private:
  explicit Fiber(char *stack) : stack(stack) {}
  static void serve();

  char *stack;
  std::function<void()> job;
  std::jmp_buf inside, outside;
};

} // namespace mlir::flashmsa::simulator

#endif // FLASHMSA_LIB_SIMULATOR_FIBER_H
