//===- Signature.cpp - Saying how two signatures differ -------------------===//

#include "Signature.h"

#include "flashmsa/Runtime/Status.h"

#include <span>

using namespace mlir::flashmsa;
using namespace mlir::flashmsa::runtime;

namespace {
struct Field {
  const char *name;
  /// Whether its value means something to a reader.
  bool isNumber = true;
};
} // namespace

static const char *getName(Collective collective) {
  switch (collective) {
  case Collective::AllReduce:
    return "sparse_all_reduce";
  case Collective::ReduceScatter:
    return "sparse_reduce_scatter";
  case Collective::AllGather:
    return "sparse_all_gather";
  case Collective::Shards:
  case Collective::Attention:
    return "sharded attention";
  case Collective::Refusal:
    break;
  }
  return "something else";
}

static std::span<const Field> getFields(Collective collective) {
  static constexpr Field kSparse[] = {{"the element type", false},
                                      {"the length"},
                                      {"the block"},
                                      {"how entries are selected", false},
                                      {"the shape", false}};
  static constexpr Field kShards[] = {{"whether to balance", false}};
  static constexpr Field kAttention[] = {
      {"the block"},
      {"the element type, or on keeping a remainder (precise)", false},
      {"the batch size"},
      {"the query's heads"},
      {"the key's heads"},
      {"the dim"},
      {"the value's dim"},
      {"the mask", false},
      {"a table that the mask reads", false}};
  if (collective == Collective::Shards)
    return kShards;
  if (collective == Collective::Attention)
    return kAttention;
  return kSparse;
}

int32_t runtime::compare(const Signature &a, const std::string &nameOfA,
                         const Signature &b, const std::string &nameOfB) {
  std::string both = nameOfA + " and " + nameOfB + " disagree on ";
  if (a.collective != b.collective)
    return fail(FLASHMSA_INVALID_ARGUMENT,
                both + "what to run: " + getName(a.collective) + " and " +
                    getName(b.collective));
  std::span<const Field> fields = getFields(a.collective);
  for (size_t n = 0; n < fields.size(); ++n) {
    if (a.fields[n] == b.fields[n])
      continue;
    std::string message =
        getName(a.collective) + (": " + both) + fields[n].name;
    if (fields[n].isNumber)
      message += ": " + std::to_string(a.fields[n]) + " and " +
                 std::to_string(b.fields[n]);
    return fail(FLASHMSA_INVALID_ARGUMENT, message);
  }
  return FLASHMSA_SUCCESS;
}
