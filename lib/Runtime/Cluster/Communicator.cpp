//===- Communicator.cpp - Exchanges over any transport --------------------===//

#include "Communicator.h"

#include "Signature.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <dlfcn.h>
#include <utility>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

int32_t Patience::verify() const {
  constexpr double kLongest = 1e9;
  if (seconds > 0 && seconds <= kLongest)
    return FLASHMSA_SUCCESS;
  return fail(FLASHMSA_INVALID_ARGUMENT,
              "a time-out must be above 0 and at most 1e9 seconds");
}

Patience::Clock::time_point Patience::getDeadline() const {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(seconds));
}

std::string Patience::complain(const std::string &who) const {
  std::array<char, 32> number{};
  std::snprintf(number.data(), number.size(), "%g", seconds);
  return who + " did not answer within " + number.data() + " seconds";
}

/// As between NCCL and RCCL, a GPU is NVIDIA's wherever that driver loads.
static const Platform &getPlatform() {
  static const bool isCuda = dlopen("libcuda.so.1", RTLD_NOW);
  return isCuda ? kCuda : kHip;
}

int32_t runtime::read(void *host, const void *data, int64_t bytes,
                      Memory memory) {
  if (memory.onDevice)
    return getPlatform().copyToHost(host, data, bytes, memory.stream);
  std::copy_n(static_cast<const char *>(data), bytes,
              static_cast<char *>(host));
  return FLASHMSA_SUCCESS;
}

int32_t runtime::write(void *data, const void *host, int64_t bytes,
                       Memory memory) {
  if (memory.onDevice)
    return getPlatform().copyToDevice(data, host, bytes, memory.stream);
  return read(data, host, bytes, memory);
}

int32_t runtime::verifyRank(int32_t rank, int32_t ranks) {
  if (rank >= 0 && rank < ranks)
    return FLASHMSA_SUCCESS;
  return fail(FLASHMSA_INVALID_ARGUMENT, "a group of " + std::to_string(ranks) +
                                             " has no rank " +
                                             std::to_string(rank));
}

//===----------------------------------------------------------------------===//
// Exchanges
//===----------------------------------------------------------------------===//

void FlashmsaCommunicator::send(int32_t peer, const void *data, int64_t bytes) {
  if (bytes > 0 && peer != rank)
    queued.push_back({const_cast<void *>(data), bytes, peer, /*isSend=*/1});
}

void FlashmsaCommunicator::receive(int32_t peer, void *data, int64_t bytes) {
  if (bytes > 0 && peer != rank)
    queued.push_back({data, bytes, peer, /*isSend=*/0});
}

int32_t FlashmsaCommunicator::record(int32_t status) {
  if (status != FLASHMSA_SUCCESS)
    failure = flashmsaLastError();
  return status;
}

int32_t FlashmsaCommunicator::start(Memory where) {
  std::vector<FlashmsaMessage> messages = std::exchange(queued, {});
  if (!running.empty() && failure.empty())
    failure = "a call ended in the middle of an exchange";
  if (!failure.empty())
    return fail(FLASHMSA_COMMUNICATION_ERROR,
                "this communicator failed earlier: " + failure);
  FLASHMSA_TRY(record(transport->getStatus()));
  if (messages.empty())
    return FLASHMSA_SUCCESS;

  running = std::move(messages);
  memory = where;
  for (const FlashmsaMessage &message : running) {
    (message.isSend ? traffic.bytesSent : traffic.bytesReceived) +=
        message.bytes;
    traffic.messagesSent += message.isSend;
  }
  if (isStaged())
    FLASHMSA_TRY(record(stage()));
  return record(transport->start(isStaged() ? staged : running, memory.stream));
}

int32_t FlashmsaCommunicator::finish() {
  if (running.empty())
    return FLASHMSA_SUCCESS;
  FLASHMSA_TRY(record(transport->finish(memory.stream)));
  if (isStaged())
    FLASHMSA_TRY(record(unstage()));
  running = {};
  return FLASHMSA_SUCCESS;
}

int32_t FlashmsaCommunicator::exchangeOnHost(void *stream) {
  FLASHMSA_TRY(start({/*onDevice=*/false, stream}));
  return finish();
}

int32_t FlashmsaCommunicator::stage() {
  int64_t bytes = 0;
  for (const FlashmsaMessage &message : running)
    bytes += message.bytes;
  onHost.resize(bytes);
  if (transport->isOnDevice() && bytes > bytesOnDevice) {
    FLASHMSA_TRY(getPlatform().allocate(2 * bytes, onDevice));
    bytesOnDevice = 2 * bytes;
  }

  char *copies = transport->isOnDevice() ? static_cast<char *>(onDevice.get())
                                         : onHost.data();
  staged = running;
  int64_t offset = 0;
  for (FlashmsaMessage &message : staged) {
    if (message.isSend)
      FLASHMSA_TRY(read(&onHost[offset], message.data, message.bytes, memory));
    message.data = copies + offset;
    offset += message.bytes;
  }
  if (!transport->isOnDevice())
    return FLASHMSA_SUCCESS;
  return write(copies, onHost.data(), bytes, {true, memory.stream});
}

int32_t FlashmsaCommunicator::unstage() {
  if (transport->isOnDevice()) {
    FLASHMSA_TRY(read(onHost.data(), onDevice.get(), std::ssize(onHost),
                      {true, memory.stream}));
    FLASHMSA_TRY(transport->getStatus());
  }
  int64_t offset = 0;
  for (const FlashmsaMessage &message : running) {
    if (!message.isSend)
      FLASHMSA_TRY(write(message.data, &onHost[offset], message.bytes, memory));
    offset += message.bytes;
  }
  return FLASHMSA_SUCCESS;
}

int32_t FlashmsaCommunicator::greet(const Signature &signature,
                                    std::span<Note> notes, void *stream) {
  std::vector<Greeting> ours;
  for (const Note &note : notes)
    ours.push_back({signature, note});
  std::vector<Greeting> theirs = ours;
  for (int32_t peer = 0; peer < ranks; ++peer) {
    send(peer, &ours[peer], sizeof(Greeting));
    receive(peer, &theirs[peer], sizeof(Greeting));
  }
  FLASHMSA_TRY(exchangeOnHost(stream));
  FLASHMSA_TRY(agree(theirs, stream));
  for (int32_t peer = 0; peer < ranks; ++peer)
    notes[peer] = theirs[peer].note;
  return FLASHMSA_SUCCESS;
}

int32_t FlashmsaCommunicator::agree(std::span<const Greeting> greetings,
                                    void *stream) {
  // An exchange that was aborted leaves anything in its buffers.
  FLASHMSA_TRY(record(transport->getStatus()));
  FLASHMSA_TRY(answerAllReduces(greetings, stream));

  for (int32_t peer = 0; peer < ranks; ++peer)
    if (greetings[peer].signature.collective == Collective::Refusal)
      return fail(FLASHMSA_INVALID_ARGUMENT,
                  "the call failed on rank " + std::to_string(peer) +
                      ", whose own error gives the cause");

  // Against rank 0's, so that all ranks give the same message.
  for (int32_t peer = 0; peer < ranks; ++peer)
    if (greetings[peer].signature != greetings[0].signature)
      FLASHMSA_TRY(compare(greetings[0].signature, "rank 0",
                           greetings[peer].signature,
                           "rank " + std::to_string(peer)));
  return FLASHMSA_SUCCESS;
}

/// The bytes of each trade that follows `greeting` without a wait.
static std::span<const size_t> getTrades(const Greeting &greeting) {
  static constexpr size_t kTrades[] = {sizeof(int64_t), sizeof(Digest),
                                       sizeof(int64_t)};
  const auto &[collective, fields] = greeting.signature;
  if (collective != Collective::AllReduce)
    return {};
  bool isTopK =
      SelectionKind{fields[Signature::kSelection]} == SelectionKind::TopK;
  return {kTrades, isTopK ? 1 : std::size(kTrades)};
}

int32_t
FlashmsaCommunicator::answerAllReduces(std::span<const Greeting> greetings,
                                       void *stream) {
  const Digest nothing{};
  for (size_t n = getTrades(greetings[rank]).size();; ++n) {
    std::deque<Digest> ignored;
    for (int32_t peer = 0; peer < ranks; ++peer) {
      std::span<const size_t> trades = getTrades(greetings[peer]);
      if (n >= trades.size())
        continue;
      auto bytes = static_cast<int64_t>(trades[n]);
      send(peer, &nothing, bytes);
      receive(peer, &ignored.emplace_back(), bytes);
    }
    if (ignored.empty())
      return FLASHMSA_SUCCESS;
    FLASHMSA_TRY(exchangeOnHost(stream));
  }
}

//===----------------------------------------------------------------------===//
// The C interface
//===----------------------------------------------------------------------===//

namespace {
class CallersTransport : public Transport {
public:
  explicit CallersTransport(FlashmsaTransport functions)
      : functions(functions) {}

  int32_t start(std::span<const FlashmsaMessage> messages, void *) override {
    return toStatus(functions.start(functions.context, messages.data(),
                                    std::ssize(messages)));
  }
  int32_t finish(void *) override {
    return toStatus(functions.finish(functions.context));
  }

private:
  static int32_t toStatus(const char *cause) {
    return cause ? fail(FLASHMSA_COMMUNICATION_ERROR, cause) : FLASHMSA_SUCCESS;
  }

  FlashmsaTransport functions;
};
} // namespace

int32_t flashmsaCommunicatorFromTransport(const FlashmsaTransport *transport,
                                          int32_t rank, int32_t ranks,
                                          FlashmsaCommunicator **communicator) {
  FLASHMSA_TRY(verifyRank(rank, ranks));
  if (!transport || !transport->start || !transport->finish)
    return fail(FLASHMSA_INVALID_ARGUMENT,
                "a transport needs both of its functions");
  *communicator = new FlashmsaCommunicator(
      std::make_unique<CallersTransport>(*transport), rank, ranks);
  return FLASHMSA_SUCCESS;
}

void flashmsaCommunicatorDestroy(FlashmsaCommunicator *communicator) {
  delete communicator;
}

void flashmsaCommunicatorSetShapeHash(FlashmsaCommunicator *communicator,
                                      int64_t hash) {
  communicator->shapeHash = hash;
}

int32_t flashmsaCommunicatorRefuse(FlashmsaCommunicator *communicator,
                                   void *stream) {
  std::vector<FlashmsaCommunicator::Note> notes(communicator->ranks);
  int32_t status =
      communicator->greet({Collective::Refusal, {}}, notes, stream);
  return status == FLASHMSA_INVALID_ARGUMENT ? FLASHMSA_SUCCESS : status;
}

FlashmsaTraffic
flashmsaCommunicatorTraffic(const FlashmsaCommunicator *communicator) {
  return communicator->traffic;
}

int32_t flashmsaCommunicatorRank(const FlashmsaCommunicator *communicator) {
  return communicator->rank;
}

int32_t flashmsaCommunicatorSize(const FlashmsaCommunicator *communicator) {
  return communicator->ranks;
}
