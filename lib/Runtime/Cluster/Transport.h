//===- Transport.h - What moves messages between ranks ----------*- C++ -*-===//

#ifndef FLASHMSA_LIB_RUNTIME_CLUSTER_TRANSPORT_H
#define FLASHMSA_LIB_RUNTIME_CLUSTER_TRANSPORT_H

#include "flashmsa-c/Cluster.h"
#include "flashmsa/Runtime/Status.h"

#include <chrono>
#include <span>

namespace mlir::flashmsa::runtime {

class Transport {
public:
  virtual ~Transport() = default;

  /// Whether messages lie in a GPU's memory, and are ordered by its streams.
  virtual bool isOnDevice() const { return false; }

  /// `messages` stays valid until `finish` has returned.
  virtual int32_t start(std::span<const FlashmsaMessage> messages,
                        void *stream) = 0;
  /// Waits for the messages, or on a device makes `stream` do so.
  virtual int32_t finish(void *stream) = 0;
  /// Whether what `finish` left to a stream has gone well so far.
  virtual int32_t getStatus() { return FLASHMSA_SUCCESS; }
};

/// How long to wait for another rank.
class Patience {
public:
  using Clock = std::chrono::steady_clock;

  explicit Patience(double seconds) : seconds(seconds) {}

  int32_t verify() const;
  Clock::time_point getDeadline() const;
  /// "`who` did not answer within ...".
  std::string complain(const std::string &who) const;

private:
  double seconds;
};

} // namespace mlir::flashmsa::runtime

#endif // FLASHMSA_LIB_RUNTIME_CLUSTER_TRANSPORT_H
