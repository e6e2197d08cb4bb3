//===- SharedMemory.h - A block's shared memory -----------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_SIMULATOR_SHAREDMEMORY_H
#define FLASHMSA_LIB_SIMULATOR_SHAREDMEMORY_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace mlir::flashmsa::simulator {

struct Thread;

/// Fills memory that holds nothing yet. It is a NaN in every float type.
constexpr char kPoison = -1;

/// The bytes, and which asynchronous operations are using them. Each method
/// faults `thread` if its access is out of range or races with one of those.
class SharedMemory {
public:
  /// The address of the first byte.
  static constexpr uint32_t kBase = 1024;
  /// The unit in which asynchronous operations move data.
  static constexpr uint32_t kChunkBytes = 16;

  struct Access {
    uint32_t address, bytes;
    bool writes;
  };

  explicit SharedMemory(uint32_t bytes);

  /// Accesses by a thread, of `bytes` at a multiple of `alignment`.
  char *read(Thread &thread, uint32_t address, uint32_t bytes,
             uint32_t alignment);
  char *write(Thread &thread, uint32_t address, uint32_t bytes,
              uint32_t alignment);

  /// An asynchronous operation claims a chunk when it is issued, and touches
  /// the bytes when it completes.
  void beginRead(Thread &thread, uint32_t address);
  const char *endRead(uint32_t address);
  void beginWrite(Thread &thread, uint32_t address);
  char *endWrite(uint32_t address);

  /// Lets asynchronous operations see what threads have written so far.
  void fence() { ++fences; }

  /// Between two barriers of the whole block, no warp may touch a word that
  /// another writes. That holds whatever order the threads happen to run in.
  void noteAccess(Thread &thread, uint32_t address, uint32_t bytes,
                  bool writes);
  void synchronize() { ++barriers; }
  /// What `thread` still has in flight at a barrier counts after it too.
  void carryOver(const Thread &thread);
  /// For a block that has other ways to order its warps.
  void stopSeekingRaces() { seeksRaces = false; }

private:
  /// The warps that have used a word since so many barriers, and those among
  /// them whose use began before the last.
  struct Word {
    uint32_t barriers = 0, readers = 0, writers = 0, late = 0;
  };
  struct Chunk {
    uint32_t readers = 0;
    /// The number of the fence that publishes the last write by a thread.
    uint32_t fence = 0;
    bool isAwaited = false;
  };

  Chunk &getChunk(uint32_t address) {
    return chunks[(address - kBase) / kChunkBytes];
  }
  char *getBytes(uint32_t address) { return &data[address - kBase]; }
  MutableArrayRef<Chunk> check(Thread &thread, uint32_t address, uint32_t bytes,
                               uint32_t alignment, bool writes);
  MutableArrayRef<Word> getWords(uint32_t address, uint32_t bytes);

  std::vector<char> data;
  std::vector<Chunk> chunks;
  std::vector<Word> words;
  uint32_t fences = 0, barriers = 0;
  bool seeksRaces = true;
};

/// The passes beyond the first that so many `banks` need to serve `bytes` at
/// each of `addresses` together.
int64_t countBankConflicts(ArrayRef<uint32_t> addresses, uint32_t bytes,
                           uint32_t banks);

} // namespace mlir::flashmsa::simulator

#endif // FLASHMSA_LIB_SIMULATOR_SHAREDMEMORY_H
