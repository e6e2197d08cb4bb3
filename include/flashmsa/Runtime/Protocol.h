//===- Protocol.h - How generated code talks to other ranks -----*- C++ -*-===//
//
// What the passes of lib/Cluster and the runtime must agree on. Handles,
// addresses and streams all travel as integers.
//
//===----------------------------------------------------------------------===//

#ifndef FLASHMSA_RUNTIME_PROTOCOL_H
#define FLASHMSA_RUNTIME_PROTOCOL_H

#include <array>
#include <cstdint>

namespace mlir::flashmsa::runtime {

/// What ranks do together, with the fields of its signature.
enum class Collective : int64_t {
  /// Element type, length, block, kind of selection, the caller's hash of the
  /// shape.
  AllReduce,
  ReduceScatter,
  AllGather,
  /// Whether to balance.
  Shards,
  /// Block, element type (negated with a remainder), batch size, heads, key
  /// heads, dim, value dim, a hash of the mask's ops and scalars, and one of
  /// its tables.
  Attention,
  /// In place of a call that failed before it could greet.
  Refusal,
};

/// A field of a sparse collective's signature.
enum class SelectionKind : int64_t { Threshold, TopK, Mask };

/// What every rank must have the same. Its size never varies, so that ranks can
/// compare theirs whatever each is doing.
struct Signature {
  static constexpr int kFields = 9;
  /// Fields of `Collective::Attention`.
  static constexpr int kBlock = 0, kHeads = 3, kKeyHeads = 4, kTables = 8;
  /// A field of the sparse collectives.
  static constexpr int kSelection = 3;
  Collective collective;
  std::array<int64_t, kFields> fields;
};

/// The first message of anything that ranks do together.
struct Greeting {
  Signature signature;
  std::array<int64_t, 2> note;
};

/// What a sparse collective and one peer tell each other before any entries
/// travel. A greeting's note counts the entries for the peer, and under top-k
/// also those of them that could make a sum that is not finite.
///
/// An all-reduce goes on before its host has seen any signature. Under top-k it
/// trades bounds, and otherwise seeds, then a `Digest` and then bounds. Seeds
/// and bounds have one size, so a rank that makes fewer of those trades than
/// another can make up for the rest before it fails.
struct Contact {
  Greeting ours, theirs;
  int64_t ourSeed, theirSeed;
  /// The most sums that an owner passes on.
  int64_t ourBound, theirBound;
  /// Whether the message for the peer was packed as a dense one.
  int64_t isPackedDense;
};

/// What a rank keeps of an owner's entries, in a size that never varies.
struct Digest {
  static constexpr int kSamples = 4096;
  /// A hash of which entries those are.
  int64_t hash;
  /// Whether it keeps each entry of a sample, which the owner's seed picks.
  std::array<int64_t, kSamples / 64> sample;
};

enum class RowKind : int64_t { Queries, Keys };

/// The sequence is cut into blocks, and a *piece* is the part of a block that
/// one rank owns. Pieces travel in a buffer whose *slots* each have room for a
/// block: first those that are sent, then those that stay, and then those that
/// are received. The rank computes on the last two kinds.
///
/// A piece of queries that is sent is either a *guest*, which one rank computes
/// whole, or a *visitor*, which meets the own keys of each rank that it goes
/// to.
///
/// A table of i32 describes the buffer. It has, one after another:
///
///   begin[slots], end[slots]   the positions of each slot's piece
///   visits[slots]              whether that is a visitor
///   away[pieces]               whether an own piece is another rank's guest
///   first[pieces + 1]          where an own piece's entries start in `copies`
///   copies[sent + staying]     the slots that hold it
enum class PlanSize : int64_t {
  /// The position of the rank's first row, and the rows of all ranks.
  Start,
  Total,
  /// Slots.
  Sent,
  Staying,
  Received,
  Pieces,
};

/// Where a function's buffers are.
struct Memory {
  bool onDevice = false;
  void *stream = nullptr;
};

} // namespace mlir::flashmsa::runtime

// Those that return i64 are queries, which a workspace's size may depend on.
// The others return a status.
// clang-format off
#define FLASHMSA_CLUSTER_FUNCTIONS(X)                                          \
  X(int64_t, OnDevice)                                                         \
  X(int64_t, Rank, int64_t communicator)                                       \
  X(int64_t, Ranks, int64_t communicator)                                      \
  X(int64_t, ShapeHash, int64_t communicator)                                  \
  /* Another random number each time. */                                       \
  X(int64_t, Seed)                                                             \
  /* Waits for the stream, copies a Contact for each rank to `onHost`, and */  \
  /* fails unless all have one signature.                                  */  \
  X(int32_t, ReadContacts, int64_t communicator, int64_t contacts,             \
    int64_t onHost, int64_t onDevice, int64_t stream)                          \
  /* These add a message to the next exchange, unless it is empty. */          \
  X(int32_t, Send, int64_t communicator, int64_t peer, int64_t data,           \
    int64_t bytes)                                                             \
  X(int32_t, Receive, int64_t communicator, int64_t peer, int64_t data,        \
    int64_t bytes)                                                             \
  /* Work that is queued between these two runs beside the exchange. */        \
  X(int32_t, StartExchange, int64_t communicator, int64_t onDevice,            \
    int64_t stream)                                                            \
  X(int32_t, FinishExchange, int64_t communicator)                             \
  X(int64_t, PlanCommunicator, int64_t plan)                                   \
  X(int64_t, PlanSize, int64_t plan, int64_t kind, int64_t size)               \
  /* Checks that the plan is for shards of these lengths. */                   \
  X(int32_t, CheckShards, int64_t plan, int64_t queries, int64_t keys)         \
  /* `tiles` has an i64 for each own piece of queries, and then the hash of */ \
  /* the tables. `live` has for each piece a bit for each block of keys, in */ \
  /* words of 32.                                                           */ \
  X(int32_t, MakePlan, int64_t plan, int64_t signature, int64_t tiles,         \
    int64_t live, int64_t onDevice, int64_t stream)                            \
  /* Checks that the plan was made for this signature, tables aside. */        \
  X(int32_t, CheckPlan, int64_t plan, int64_t signature)                       \
  X(int32_t, WriteTable, int64_t plan, int64_t kind, int64_t table,            \
    int64_t onDevice, int64_t stream)                                          \
  /* Adds the messages that fill the received slots from the sent ones, or */  \
  /* `back` the other way round.                                           */  \
  X(int32_t, Route, int64_t plan, int64_t kind, int64_t back, int64_t slots,   \
    int64_t slotBytes)
// clang-format on

extern "C" {
#define FLASHMSA_DECLARE(result, name, ...)                                    \
  result flashmsaRt##name(__VA_ARGS__);
FLASHMSA_CLUSTER_FUNCTIONS(FLASHMSA_DECLARE)
#undef FLASHMSA_DECLARE
}

#endif // FLASHMSA_RUNTIME_PROTOCOL_H
