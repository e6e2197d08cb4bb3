//===- Mpi.cpp - MPI, loaded on first use ---------------------------------===//
//
// The two families of MPI differ in their handles: those of MPICH's ABI are
// integers, and Open MPI's are pointers. A register holds either.
//
//===----------------------------------------------------------------------===//

#include "../SymbolFinder.h"
#include "Communicator.h"

#include <cstdlib>
#include <thread>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

namespace {

using MpiHandle = uintptr_t;

struct Mpi {
  /// Why it cannot be used, or nothing.
  std::string load();

  int (*initialized)(int *), (*finalized)(int *), (*finalize)();
  int (*initThread)(int *, char ***, int, int *);
  int (*commSplit)(MpiHandle, int, int, MpiHandle *), (*commFree)(MpiHandle *);
  int (*commRank)(MpiHandle, int *), (*commSize)(MpiHandle, int *);
  int (*commSetErrhandler)(MpiHandle, MpiHandle);
  int (*isend)(void *, int, MpiHandle, int, int, MpiHandle, MpiHandle *);
  int (*irecv)(void *, int, MpiHandle, int, int, MpiHandle, MpiHandle *);
  int (*test)(MpiHandle *, int *, void *), (*cancel)(MpiHandle *);
  int (*errorString)(int, char *, int *);

  MpiHandle world = 0x44000000, byte = 0x4c00010d, errorsReturn = 0x54000001;
  /// After a failure, what all ranks must do together would hang.
  bool hasFailed = false;
};

Mpi mpi;

bool isMpiRunning() {
  int ended = 0;
  mpi.finalized(&ended);
  return !ended && !mpi.hasFailed;
}

std::string Mpi::load() {
  bool isOpenMpi = std::getenv("OMPI_COMM_WORLD_SIZE");
  SymbolFinder find{nullptr};
  for (const char *name : {"libmpich.so.12", "libmpi.so.12", "libmpi.so.40"})
    if (!find.library && (!isOpenMpi || std::string(name).ends_with("40")))
      find.library = dlopen(name, RTLD_NOW | RTLD_GLOBAL);
  if (!find.library)
    return std::string("there is no MPICH or Open MPI library: ") + dlerror();

  find(initialized, "MPI_Initialized");
  find(finalized, "MPI_Finalized");
  find(finalize, "MPI_Finalize");
  find(initThread, "MPI_Init_thread");
  find(commSplit, "MPI_Comm_split");
  find(commFree, "MPI_Comm_free");
  find(commRank, "MPI_Comm_rank");
  find(commSize, "MPI_Comm_size");
  find(commSetErrhandler, "MPI_Comm_set_errhandler");
  find(isend, "MPI_Isend");
  find(irecv, "MPI_Irecv");
  find(test, "MPI_Test");
  find(cancel, "MPI_Cancel");
  find(errorString, "MPI_Error_string");
  if (dlsym(find.library, "ompi_mpi_comm_world")) {
    find(world, "ompi_mpi_comm_world");
    find(byte, "ompi_mpi_byte");
    find(errorsReturn, "ompi_mpi_errors_return");
  }
  if (find.missing)
    return std::string("the MPI library lacks ") + find.missing;

  constexpr int kThreadMultiple = 3;
  int ready = 0, provided = 0;
  initialized(&ready);
  if (ready)
    return {};
  if (initThread(nullptr, nullptr, kThreadMultiple, &provided))
    return "MPI_Init_thread failed";
  std::atexit([] {
    if (isMpiRunning())
      mpi.finalize();
  });
  return {};
}

int32_t checkMpi(int code) {
  if (code == 0)
    return FLASHMSA_SUCCESS;
  std::array<char, 1024> text{};
  int length = 0;
  mpi.errorString(code, text.data(), &length);
  mpi.hasFailed = true;
  return fail(FLASHMSA_COMMUNICATION_ERROR, std::string("MPI: ") + text.data());
}

class MpiTransport : public Transport {
public:
  MpiTransport(MpiHandle group, Patience patience)
      : group(group), patience(patience) {}
  ~MpiTransport() override {
    if (isMpiRunning())
      mpi.commFree(&group);
  }

  int32_t start(std::span<const FlashmsaMessage> messages, void *) override {
    constexpr int64_t kLongest = int64_t{1} << 30;
    for (const FlashmsaMessage &message : messages) {
      for (int64_t at = 0; at < message.bytes; at += kLongest) {
        Request &request = requests.emplace_back(Request{0, message.peer});
        FLASHMSA_TRY(checkMpi((message.isSend ? mpi.isend : mpi.irecv)(
            static_cast<char *>(message.data) + at,
            static_cast<int>(std::min(kLongest, message.bytes - at)), mpi.byte,
            message.peer, /*tag=*/0, group, &request.handle)));
      }
    }
    return FLASHMSA_SUCCESS;
  }

  int32_t finish(void *) override {
    auto deadline = patience.getDeadline();
    for (; !requests.empty(); requests.pop_back()) {
      if (int32_t status = wait(requests.back(), deadline)) {
        for (Request &request : requests)
          mpi.cancel(&request.handle);
        mpi.hasFailed = true;
        return status;
      }
    }
    return FLASHMSA_SUCCESS;
  }

private:
  struct Request {
    MpiHandle handle;
    int32_t peer;
  };

  /// Spins for a short while, and then leaves the core to others.
  int32_t wait(Request &request, Patience::Clock::time_point deadline) const {
    using namespace std::chrono_literals;
    auto restless = Patience::Clock::now() + 2ms;
    std::array<int64_t, 8> status{};
    while (true) {
      int done = 0;
      FLASHMSA_TRY(checkMpi(mpi.test(&request.handle, &done, status.data())));
      if (done)
        return FLASHMSA_SUCCESS;
      auto now = Patience::Clock::now();
      if (now > deadline)
        return fail(FLASHMSA_COMMUNICATION_ERROR,
                    patience.complain("rank " + std::to_string(request.peer)));
      if (now > restless)
        std::this_thread::sleep_for(20us);
    }
  }

  MpiHandle group;
  Patience patience;
  std::vector<Request> requests;
};

} // namespace

int32_t flashmsaCommunicatorFromMpi(int32_t color, double seconds,
                                    FlashmsaCommunicator **communicator) {
  Patience patience(seconds);
  FLASHMSA_TRY(patience.verify());
  if (color < 0)
    return fail(FLASHMSA_INVALID_ARGUMENT, "a color cannot be negative");
  static const std::string problem = mpi.load();
  if (!problem.empty())
    return fail(FLASHMSA_COMMUNICATION_ERROR, problem);

  MpiHandle group = 0;
  int rank = 0, ranks = 0;
  FLASHMSA_TRY(checkMpi(mpi.commSplit(mpi.world, color, /*key=*/0, &group)));
  FLASHMSA_TRY(checkMpi(mpi.commSetErrhandler(group, mpi.errorsReturn)));
  FLASHMSA_TRY(checkMpi(mpi.commRank(group, &rank)));
  FLASHMSA_TRY(checkMpi(mpi.commSize(group, &ranks)));
  *communicator = new FlashmsaCommunicator(
      std::make_unique<MpiTransport>(group, patience), rank, ranks);
  return FLASHMSA_SUCCESS;
}
