//===- Entries.cpp - The functions of Protocol.h --------------------------===//
//
// A query cannot fail, so for a wrong handle it describes a rank that is alone
// and has nothing. The first call that returns a status then gives the error.
//
//===----------------------------------------------------------------------===//

#include "Plan.h"
#include "Signature.h"

#include <random>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

template <typename T = void>
static T *at(int64_t address) {
  return reinterpret_cast<T *>(address);
}

static Memory getMemory(int64_t onDevice, int64_t stream) {
  return {onDevice != 0, at(stream)};
}

template <typename T, typename Body>
static int32_t with(int64_t handle, Body body) {
  if (T *object = T::find(handle))
    return body(*object);
  return fail(FLASHMSA_INVALID_ARGUMENT,
              std::string("an argument is not the address of a living ") +
                  (std::is_same_v<T, FlashmsaPlan> ? "FlashmsaPlan"
                                                   : "FlashmsaCommunicator"));
}

int64_t flashmsaRtOnDevice() { return 1; }

//===----------------------------------------------------------------------===//
// Communicators
//===----------------------------------------------------------------------===//

int64_t flashmsaRtRank(int64_t communicator) {
  FlashmsaCommunicator *group = FlashmsaCommunicator::find(communicator);
  return group ? group->rank : 0;
}

int64_t flashmsaRtRanks(int64_t communicator) {
  FlashmsaCommunicator *group = FlashmsaCommunicator::find(communicator);
  return group ? group->ranks : 1;
}

int64_t flashmsaRtShapeHash(int64_t communicator) {
  FlashmsaCommunicator *group = FlashmsaCommunicator::find(communicator);
  return group ? group->shapeHash : 0;
}

int64_t flashmsaRtSeed() {
  thread_local std::mt19937_64 generator(std::random_device{}());
  return static_cast<int64_t>(generator());
}

int32_t flashmsaRtReadContacts(int64_t communicator, int64_t contacts,
                               int64_t onHost, int64_t onDevice,
                               int64_t stream) {
  return with<FlashmsaCommunicator>(communicator, [&](auto &group) -> int32_t {
    Memory memory = getMemory(onDevice, stream);
    std::span<Contact> copies(at<Contact>(onHost), group.ranks);
    FLASHMSA_TRY(
        read(copies.data(), at(contacts), copies.size_bytes(), memory));
    std::vector<Greeting> greetings;
    for (const Contact &contact : copies)
      greetings.push_back(contact.theirs);
    return group.agree(greetings, memory.stream);
  });
}

int32_t flashmsaRtSend(int64_t communicator, int64_t peer, int64_t data,
                       int64_t bytes) {
  return with<FlashmsaCommunicator>(communicator, [&](auto &group) {
    group.send(static_cast<int32_t>(peer), at(data), bytes);
    return FLASHMSA_SUCCESS;
  });
}

int32_t flashmsaRtReceive(int64_t communicator, int64_t peer, int64_t data,
                          int64_t bytes) {
  return with<FlashmsaCommunicator>(communicator, [&](auto &group) {
    group.receive(static_cast<int32_t>(peer), at(data), bytes);
    return FLASHMSA_SUCCESS;
  });
}

int32_t flashmsaRtStartExchange(int64_t communicator, int64_t onDevice,
                                int64_t stream) {
  return with<FlashmsaCommunicator>(communicator, [&](auto &group) {
    return group.start(getMemory(onDevice, stream));
  });
}

int32_t flashmsaRtFinishExchange(int64_t communicator) {
  return with<FlashmsaCommunicator>(communicator,
                                    [](auto &group) { return group.finish(); });
}

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

static FlashmsaPlan::Rows &getRows(FlashmsaPlan &plan, int64_t kind) {
  return RowKind{kind} == RowKind::Queries ? plan.queries : plan.keys;
}

int64_t flashmsaRtPlanCommunicator(int64_t plan) {
  FlashmsaPlan *found = FlashmsaPlan::find(plan);
  return found ? reinterpret_cast<int64_t>(&found->communicator) : 0;
}

int64_t flashmsaRtPlanSize(int64_t plan, int64_t kind, int64_t size) {
  FlashmsaPlan *found = FlashmsaPlan::find(plan);
  if (!found)
    return 0;
  const auto &[shards, route] = getRows(*found, kind);
  int32_t rank = found->communicator.rank;
  switch (PlanSize{size}) {
  case PlanSize::Start:
    return shards.starts[rank];
  case PlanSize::Total:
    return shards.starts.back();
  case PlanSize::Sent:
    return route.countSent();
  case PlanSize::Staying:
    return route.countStaying();
  case PlanSize::Received:
    return route.countReceived();
  case PlanSize::Pieces:
    return found->signature ? shards.countPieces(rank) : 0;
  }
  return 0;
}

int32_t flashmsaRtCheckShards(int64_t plan, int64_t queries, int64_t keys) {
  return with<FlashmsaPlan>(plan, [&](FlashmsaPlan &found) -> int32_t {
    int32_t rank = found.communicator.rank;
    int64_t ownQueries = found.queries.shards.getLength(rank),
            ownKeys = found.keys.shards.getLength(rank);
    if (queries == ownQueries && keys == ownKeys)
      return FLASHMSA_SUCCESS;
    auto describe = [](int64_t queries, int64_t keys) {
      return std::to_string(queries) + " queries and " + std::to_string(keys) +
             " keys";
    };
    return fail(
        FLASHMSA_INVALID_ARGUMENT,
        "sharded attention: the plan is for " + describe(ownQueries, ownKeys) +
            " on this rank, but the call has " + describe(queries, keys));
  });
}

int32_t flashmsaRtMakePlan(int64_t plan, int64_t signature, int64_t tiles,
                           int64_t live, int64_t onDevice, int64_t stream) {
  return with<FlashmsaPlan>(plan, [&](FlashmsaPlan &found) {
    return found.make(*at<Signature>(signature), at(tiles), at(live),
                      getMemory(onDevice, stream));
  });
}

int32_t flashmsaRtCheckPlan(int64_t plan, int64_t signature) {
  return with<FlashmsaPlan>(plan, [&](FlashmsaPlan &found) {
    if (!found.signature)
      return fail(FLASHMSA_INVALID_ARGUMENT,
                  "sharded attention: the plan is not made yet; first call the "
                  "function whose name ends in _plan");
    return compare(*found.signature, "the plan", *at<Signature>(signature),
                   "the call");
  });
}

int32_t flashmsaRtWriteTable(int64_t plan, int64_t kind, int64_t table,
                             int64_t onDevice, int64_t stream) {
  return with<FlashmsaPlan>(plan, [&](FlashmsaPlan &found) {
    const auto &[shards, route] = getRows(found, kind);
    std::vector<int32_t> entries =
        route.makeTable(shards, found.communicator.rank);
    return write(at(table), entries.data(), std::span(entries).size_bytes(),
                 getMemory(onDevice, stream));
  });
}

int32_t flashmsaRtRoute(int64_t plan, int64_t kind, int64_t back, int64_t slots,
                        int64_t slotBytes) {
  return with<FlashmsaPlan>(plan, [&](FlashmsaPlan &found) {
    getRows(found, kind)
        .route.post(found.communicator, back, at<char>(slots), slotBytes);
    return FLASHMSA_SUCCESS;
  });
}
