//===- Communicator.h - Exchanges over any transport ------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_RUNTIME_CLUSTER_COMMUNICATOR_H
#define FLASHMSA_LIB_RUNTIME_CLUSTER_COMMUNICATOR_H

#include "Handle.h"
#include "Transport.h"
#include "flashmsa/Runtime/Device.h"
#include "flashmsa/Runtime/Protocol.h"

#include <vector>

namespace mlir::flashmsa::runtime {

/// Copies between `memory` and the host. A read waits for the stream.
int32_t read(void *host, const void *data, int64_t bytes, Memory memory);
int32_t write(void *data, const void *host, int64_t bytes, Memory memory);

int32_t verifyRank(int32_t rank, int32_t ranks);

} // namespace mlir::flashmsa::runtime

/// Collects messages, and exchanges them all at once.
struct FlashmsaCommunicator
    : mlir::flashmsa::runtime::Handle<FlashmsaCommunicator> {
  using Greeting = mlir::flashmsa::runtime::Greeting;
  using Memory = mlir::flashmsa::runtime::Memory;
  using Signature = mlir::flashmsa::runtime::Signature;
  using Transport = mlir::flashmsa::runtime::Transport;

  FlashmsaCommunicator(std::unique_ptr<Transport> transport, int32_t rank,
                       int32_t ranks)
      : rank(rank), ranks(ranks), transport(std::move(transport)) {}

  /// These leave out a message that is empty, or is for this rank.
  void send(int32_t peer, const void *data, int64_t bytes);
  void receive(int32_t peer, void *data, int64_t bytes);

  template <typename Range>
  void send(int32_t peer, const Range &items) {
    send(peer, items.data(), std::span(items).size_bytes());
  }
  template <typename Range>
  void receive(int32_t peer, Range &&items) {
    receive(peer, items.data(), std::span(items).size_bytes());
  }

  int32_t start(Memory memory);
  int32_t finish();
  /// Both, for messages in host memory.
  int32_t exchangeOnHost(void *stream);

  using Note = decltype(Greeting::note);
  /// Gives each rank its note, and replaces that with the one from it. Fails on
  /// all ranks unless all have one signature.
  int32_t greet(const Signature &signature, std::span<Note> notes,
                void *stream);
  /// The same check, of the greetings that came from each rank.
  int32_t agree(std::span<const Greeting> greetings, void *stream);

  const int32_t rank, ranks;
  FlashmsaTraffic traffic{};
  int64_t shapeHash = 0;

private:
  bool isStaged() const { return memory.onDevice != transport->isOnDevice(); }
  int32_t stage();
  int32_t unstage();
  /// Makes the trades that other ranks have queued, and this one has not.
  int32_t answerAllReduces(std::span<const Greeting> greetings, void *stream);
  /// Makes a failure final.
  int32_t record(int32_t status);

  std::vector<FlashmsaMessage> queued, running;
  Memory memory;
  std::string failure;

  /// Copies of the running messages where the transport can reach them.
  std::vector<FlashmsaMessage> staged;
  std::vector<char> onHost;
  mlir::flashmsa::runtime::DeviceMemory onDevice;
  int64_t bytesOnDevice = 0;

  /// Last, so that it stops before the copies go.
  std::unique_ptr<Transport> transport;
};

#endif // FLASHMSA_LIB_RUNTIME_CLUSTER_COMMUNICATOR_H
