//===- WaitsTest.cpp - How often a collective waits, on stand-ins ---------===//
//
// Compiles a collective for a GPU, and calls it on three ranks over NCCL. The
// stand-in's kernels do nothing, so every count is the workspace's zero.
//
//===----------------------------------------------------------------------===//

#include "flashmsa-c/Cluster.h"
#include "flashmsa-c/Compiler.h"

#include <array>
#include <cstdlib>
#include <dlfcn.h>
#include <iostream>
#include <thread>
#include <vector>

constexpr int kRanks = 3;

static void check(int32_t status) {
  if (status == FLASHMSA_SUCCESS)
    return;
  std::cerr << flashmsaLastError() << "\n";
  std::_Exit(1);
}

static int countWaits() {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<int (*)()>(dlsym(driver, "standInWaits"))();
}

static FlashmsaProgram *compile(const std::string &op,
                                const std::string &clauses) {
  std::string source = R"(
    !v = tensor<?xf32>
    func.func @f(%ranks: !flashmsa.communicator, %x: !v) -> (!v, !v) {
      %k = arith.constant 5 : index
      %y, %rest = flashmsa.)" +
                       op + " %x over %ranks " + clauses + R"( : !v -> !v
      return %y, %rest : !v, !v
    })";
  FlashmsaBytes object{};
  check(flashmsaCompile(source.data(), source.size(), "sm_90a", nullptr,
                        nullptr, &object));
  FlashmsaProgram *program = nullptr;
  check(flashmsaLoad(object.data, object.size, &program));
  flashmsaFreeBytes(object);
  return program;
}

/// Returns how often the call waited.
static int call(FlashmsaFunction function, FlashmsaCommunicator *group) {
  constexpr int64_t kLength = 960;
  std::vector<float> input(kLength), output(kRanks * kLength), rest(kLength);
  std::array<FlashmsaBuffer, 4> buffers = {
      {{static_cast<void *>(&group), FLASHMSA_I64, 0, {}, {}},
       {input.data(), FLASHMSA_F32, 1, {kLength}, {1}}}};
  check(function.resultShapes(buffers.data()));
  buffers[2].data = output.data();
  buffers[3].data = rest.data();
  buffers[2].strides[0] = buffers[3].strides[0] = 1;

  struct alignas(FLASHMSA_WORKSPACE_ALIGNMENT) Line {
    std::array<char, FLASHMSA_WORKSPACE_ALIGNMENT> bytes;
  };
  int64_t bytes = 0;
  check(function.workspaceSize(buffers.data(), &bytes));
  std::vector<Line> workspace(bytes / sizeof(Line) + 1);
  int before = countWaits();
  check(function.launch(buffers.data(), workspace.data(), bytes, nullptr));
  return countWaits() - before;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cerr << "usage: waits-test OP CLAUSES\n";
    return 1;
  }
  FlashmsaProgram *program = compile(argv[1], argv[2]);
  FlashmsaFunction function{};
  check(flashmsaLookup(program, "f", &function));
  std::array<char, FLASHMSA_NCCL_ID_BYTES> id{};
  check(flashmsaNcclId(id.data()));

  std::array<int, kRanks> waits{};
  std::vector<std::jthread> threads(kRanks);
  for (int rank = 0; rank < kRanks; ++rank)
    threads[rank] = std::jthread([&, rank] {
      FlashmsaCommunicator *group = nullptr;
      check(flashmsaCommunicatorFromNccl(id.data(), rank, kRanks,
                                         /*seconds=*/60, &group));
      waits[rank] = call(function, group);
      flashmsaCommunicatorDestroy(group);
    });
  threads.clear();
  flashmsaUnload(program);
  std::cout << "waits: " << waits[0] << " " << waits[1] << " " << waits[2]
            << "\n";
}
