//===- Nccl.cpp - NCCL or RCCL, loaded on first use -----------------------===//
//
// Messages move on a stream of their own, beside the caller's kernels. The host
// does not wait for them, so a watchdog ends those that take too long.
//
//===----------------------------------------------------------------------===//

#include "../Driver.h"
#include "../SymbolFinder.h"
#include "Communicator.h"

#include <condition_variable>
#include <thread>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

namespace {

struct NcclId {
  char bytes[FLASHMSA_NCCL_ID_BYTES];
};

/// The library, and the streams and events of its vendor. Those of CUDA and HIP
/// differ only in their names.
struct Nccl {
  /// Why it cannot be used, or nothing.
  std::string load();

  int (*getUniqueId)(NcclId *), (*commInitRank)(void **, int, NcclId, int);
  int (*commDestroy)(void *), (*commAbort)(void *);
  int (*commGetAsyncError)(void *, int *);
  int (*groupStart)(), (*groupEnd)();
  int (*send)(void *, size_t, int, int, void *, void *);
  int (*recv)(void *, size_t, int, int, void *, void *);
  const char *(*getErrorString)(int);

  int (*streamCreate)(void **, unsigned, int), (*streamDestroy)(void *);
  int (*streamWait)(void *, void *, unsigned), (*streamSynchronize)(void *);
  int (*eventCreate)(void **, unsigned), (*eventDestroy)(void *);
  int (*eventRecord)(void *, void *), (*eventQuery)(void *);

  bool isCuda = false;
};

Nccl nccl;

std::string Nccl::load() {
  SymbolFinder gpu{dlopen("libcuda.so.1", RTLD_NOW)};
  isCuda = gpu.library;
  for (const char *name : {"libamdhip64.so.7", "libamdhip64.so.6"})
    if (!gpu.library)
      gpu.library = dlopen(name, RTLD_NOW);
  if (!gpu.library)
    return "NCCL and RCCL need a GPU, and there is no driver for one";
  SymbolFinder find{dlopen(isCuda ? "libnccl.so.2" : "librccl.so.1", RTLD_NOW)};
  if (!find.library)
    return std::string("cannot load the collective library: ") + dlerror();

  find(getUniqueId, "ncclGetUniqueId");
  find(commInitRank, "ncclCommInitRank");
  find(commDestroy, "ncclCommDestroy");
  find(commAbort, "ncclCommAbort");
  find(commGetAsyncError, "ncclCommGetAsyncError");
  find(groupStart, "ncclGroupStart");
  find(groupEnd, "ncclGroupEnd");
  find(send, "ncclSend");
  find(recv, "ncclRecv");
  find(getErrorString, "ncclGetErrorString");

  auto either = [&](auto &function, const char *cuda, const char *hip) {
    gpu(function, isCuda ? cuda : hip);
  };
  either(streamCreate, "cuStreamCreateWithPriority",
         "hipStreamCreateWithPriority");
  either(streamDestroy, "cuStreamDestroy_v2", "hipStreamDestroy");
  either(streamWait, "cuStreamWaitEvent", "hipStreamWaitEvent");
  either(streamSynchronize, "cuStreamSynchronize", "hipStreamSynchronize");
  either(eventCreate, "cuEventCreate", "hipEventCreateWithFlags");
  either(eventDestroy, "cuEventDestroy_v2", "hipEventDestroy");
  either(eventRecord, "cuEventRecord", "hipEventRecord");
  either(eventQuery, "cuEventQuery", "hipEventQuery");
  if (const char *missing = find.missing ? find.missing : gpu.missing)
    return std::string("the GPU's libraries are too old: they lack ") + missing;
  return {};
}

int32_t loadNccl() {
  static const std::string problem = nccl.load();
  return problem.empty() ? FLASHMSA_SUCCESS : fail(FLASHMSA_NO_DEVICE, problem);
}

int32_t checkNccl(int code) {
  return code == 0 ? FLASHMSA_SUCCESS
                   : fail(FLASHMSA_COMMUNICATION_ERROR,
                          std::string("NCCL: ") + nccl.getErrorString(code));
}

int32_t checkStream(int code) {
  return code == 0 ? FLASHMSA_SUCCESS
                   : fail(FLASHMSA_DEVICE_ERROR,
                          "cannot order an exchange on the GPU: error " +
                              std::to_string(code));
}

class NcclTransport : public Transport {
public:
  explicit NcclTransport(Patience patience) : patience(patience) {}

  int32_t join(const NcclId &id, int32_t rank, int32_t ranks) {
    constexpr unsigned kNonBlocking = 1, kWithoutTiming = 2;
    constexpr int kUrgent = -1;
    ContextScope scope;
    FLASHMSA_TRY(enter(scope));
    FLASHMSA_TRY(checkStream(nccl.streamCreate(&own, kNonBlocking, kUrgent)));
    FLASHMSA_TRY(checkStream(nccl.eventCreate(&ready, kWithoutTiming)));
    FLASHMSA_TRY(checkStream(nccl.eventCreate(&done, kWithoutTiming)));
    FLASHMSA_TRY(checkNccl(nccl.commInitRank(&group, ranks, id, rank)));
    watchdog =
        std::jthread([this](const std::stop_token &stop) { watch(stop); });
    return FLASHMSA_SUCCESS;
  }

  ~NcclTransport() override {
    ContextScope scope;
    if (!own || enter(scope) != FLASHMSA_SUCCESS)
      return;
    nccl.streamSynchronize(own);
    watchdog = {};
    // Aborting could lose what has left the GPU, but not yet this host.
    if (group && failure.empty())
      nccl.commDestroy(group);
    nccl.eventDestroy(ready);
    nccl.eventDestroy(done);
    nccl.streamDestroy(own);
  }

  bool isOnDevice() const override { return true; }

  int32_t start(std::span<const FlashmsaMessage> messages,
                void *stream) override {
    ContextScope scope;
    FLASHMSA_TRY(enter(scope));
    FLASHMSA_TRY(checkStream(nccl.eventRecord(ready, stream)));
    FLASHMSA_TRY(checkStream(nccl.streamWait(own, ready, 0)));
    // The first message to a rank connects to it, which can block.
    setState(State::Queueing);
    int32_t status = queue(messages);
    setState(State::Running);
    FLASHMSA_TRY(getStatus());
    return status;
  }

  int32_t finish(void *stream) override {
    ContextScope scope;
    FLASHMSA_TRY(enter(scope));
    return checkStream(nccl.streamWait(stream, done, 0));
  }

  int32_t getStatus() override {
    std::scoped_lock lock(mutex);
    return failure.empty() ? FLASHMSA_SUCCESS
                           : fail(FLASHMSA_COMMUNICATION_ERROR, failure);
  }

private:
  enum class State : uint8_t { Idle, Queueing, Running };

  int32_t enter(ContextScope &scope) const {
    return nccl.isCuda ? scope.enter(own) : FLASHMSA_SUCCESS;
  }

  int32_t queue(std::span<const FlashmsaMessage> messages) {
    constexpr int kBytes = 1;
    FLASHMSA_TRY(getStatus());
    FLASHMSA_TRY(checkNccl(nccl.groupStart()));
    int code = 0;
    for (const FlashmsaMessage &message : messages)
      if (code == 0)
        code = (message.isSend ? nccl.send : nccl.recv)(
            message.data, message.bytes, kBytes, message.peer, group, own);
    int ended = nccl.groupEnd();
    FLASHMSA_TRY(checkNccl(code ? code : ended));
    return checkStream(nccl.eventRecord(done, own));
  }

  void setState(State next) {
    std::scoped_lock lock(mutex);
    state = next;
    deadline = patience.getDeadline();
  }

  /// Aborting ends NCCL's kernels, so that the streams behind them go on.
  void watch(const std::stop_token &stop) {
    using namespace std::chrono_literals;
    ContextScope scope;
    if (enter(scope) != FLASHMSA_SUCCESS)
      return;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    while (failure.empty()) {
      if (never.wait_for(lock, stop, 100ms,
                         [&] { return stop.stop_requested(); }))
        return;
      if (state == State::Running && nccl.eventQuery(done) == 0)
        state = State::Idle;
      int code = 0;
      if (state == State::Running)
        nccl.commGetAsyncError(group, &code);
      if (code != 0)
        failure = std::string("NCCL: ") + nccl.getErrorString(code);
      else if (state != State::Idle && Patience::Clock::now() > deadline)
        failure = patience.complain("another rank");
    }
    lock.unlock();
    nccl.commAbort(group);
  }

  Patience patience;
  void *group = nullptr, *own = nullptr, *ready = nullptr, *done = nullptr;

  std::mutex mutex;
  State state = State::Idle;
  Patience::Clock::time_point deadline;
  std::string failure;
  std::jthread watchdog;
};

} // namespace

int32_t flashmsaNcclId(void *id) {
  FLASHMSA_TRY(loadNccl());
  return checkNccl(nccl.getUniqueId(static_cast<NcclId *>(id)));
}

int32_t flashmsaCommunicatorFromNccl(const void *id, int32_t rank,
                                     int32_t ranks, double seconds,
                                     FlashmsaCommunicator **communicator) {
  Patience patience(seconds);
  FLASHMSA_TRY(patience.verify());
  FLASHMSA_TRY(verifyRank(rank, ranks));
  FLASHMSA_TRY(loadNccl());
  auto transport = std::make_unique<NcclTransport>(patience);
  FLASHMSA_TRY(transport->join(*static_cast<const NcclId *>(id), rank, ranks));
  *communicator = new FlashmsaCommunicator(std::move(transport), rank, ranks);
  return FLASHMSA_SUCCESS;
}
