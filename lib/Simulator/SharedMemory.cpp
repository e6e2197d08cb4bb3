//===- SharedMemory.cpp - A block's shared memory -------------------------===//

#include "SharedMemory.h"

#include "Block.h"

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::simulator;

constexpr uint32_t kWordBytes = 4;

SharedMemory::SharedMemory(uint32_t bytes)
    : data(bytes, kPoison), chunks(llvm::divideCeil(bytes, kChunkBytes)) {}

MutableArrayRef<SharedMemory::Chunk>
SharedMemory::check(Thread &thread, uint32_t address, uint32_t bytes,
                    uint32_t alignment, bool writes) {
  StringRef verb = writes ? "writes" : "reads";
  int64_t offset = int64_t{address} - kBase;
  if (offset < 0 || offset + bytes > std::ssize(data))
    thread.fault("{} shared memory out of range: {} bytes at offset {} of {}",
                 verb, bytes, offset, data.size());
  if (address % alignment != 0)
    thread.fault("{} shared memory at offset {}, which is no multiple of {}",
                 verb, offset, alignment);

  MutableArrayRef touched(&getChunk(address),
                          &getChunk(address + bytes - 1) + 1);
  for (const Chunk &chunk : touched) {
    if (chunk.isAwaited)
      thread.fault("{} shared memory at offset {} before a copy to it has "
                   "landed",
                   verb, offset);
    if (writes && chunk.readers)
      thread.fault("writes shared memory at offset {} while an asynchronous "
                   "operation may still read it",
                   offset);
  }
  noteAccess(thread, address, bytes, writes);
  return touched;
}

MutableArrayRef<SharedMemory::Word> SharedMemory::getWords(uint32_t address,
                                                           uint32_t bytes) {
  words.resize(llvm::divideCeil(data.size(), kWordBytes));
  uint32_t offset = address - kBase;
  MutableArrayRef touched(&words[offset / kWordBytes],
                          &words[(offset + bytes - 1) / kWordBytes] + 1);
  for (Word &word : touched)
    if (word.barriers != barriers)
      word = {barriers};
  return touched;
}

void SharedMemory::noteAccess(Thread &thread, uint32_t address, uint32_t bytes,
                              bool writes) {
  if (!seeksRaces)
    return;
  if (!thread.block.launch.hardware.barriersWait)
    thread.inFlight.push_back({address, bytes, writes});
  uint32_t self = 1U << thread.getWarp().index;
  for (Word &word : getWords(address, bytes)) {
    if (uint32_t others =
            (word.writers | (writes ? word.readers : 0)) & ~self) {
      int other = std::countr_zero(others);
      thread.fault(
          word.late >> other & 1
              ? "{} shared memory at offset {} with no wait before the "
                "barrier since warp {} {} it"
              : "{} shared memory at offset {} with no barrier since warp {} "
                "{} it",
          StringRef(writes ? "writes" : "reads"), address - kBase, other,
          StringRef(word.writers >> other & 1 ? "wrote" : "read"));
    }
    (writes ? word.writers : word.readers) |= self;
  }
}

void SharedMemory::carryOver(const Thread &thread) {
  uint32_t self = 1U << thread.getWarp().index;
  for (auto [address, bytes, writes] : thread.inFlight)
    for (Word &word : getWords(address, bytes)) {
      (writes ? word.writers : word.readers) |= self;
      word.late |= self;
    }
}

char *SharedMemory::read(Thread &thread, uint32_t address, uint32_t bytes,
                         uint32_t alignment) {
  (void)check(thread, address, bytes, alignment, /*writes=*/false);
  return getBytes(address);
}

char *SharedMemory::write(Thread &thread, uint32_t address, uint32_t bytes,
                          uint32_t alignment) {
  for (Chunk &chunk : check(thread, address, bytes, alignment, /*writes=*/true))
    chunk.fence = fences + 1;
  return getBytes(address);
}

void SharedMemory::beginRead(Thread &thread, uint32_t address) {
  Chunk &chunk =
      check(thread, address, kChunkBytes, kChunkBytes, /*writes=*/false)[0];
  if (chunk.fence > fences)
    thread.fault("reads shared memory at offset {} with no proxy fence since a "
                 "thread wrote it",
                 address - kBase);
  ++chunk.readers;
}

const char *SharedMemory::endRead(uint32_t address) {
  --getChunk(address).readers;
  return getBytes(address);
}

void SharedMemory::beginWrite(Thread &thread, uint32_t address) {
  check(thread, address, kChunkBytes, kChunkBytes,
        /*writes=*/true)[0] = {.isAwaited = true};
  std::memset(getBytes(address), kPoison, kChunkBytes);
}

char *SharedMemory::endWrite(uint32_t address) {
  getChunk(address).isAwaited = false;
  return getBytes(address);
}

int64_t simulator::countBankConflicts(ArrayRef<uint32_t> addresses,
                                      uint32_t bytes, uint32_t banks) {
  SmallVector<uint32_t, 64> words;
  for (uint32_t address : addresses)
    for (uint32_t offset = 0; offset < bytes; offset += kWordBytes)
      words.push_back((address + offset) / kWordBytes);

  // A bank gives one word in a pass, to any number of lanes.
  llvm::sort(words);
  SmallVector<int64_t, 64> passes(banks);
  for (uint32_t word : llvm::make_range(words.begin(), llvm::unique(words)))
    ++passes[word % banks];
  return std::max<int64_t>(*llvm::max_element(passes) - 1, 0);
}
