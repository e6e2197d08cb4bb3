//===- CacheOps.cpp - Ops on caches of keys and values --------------------===//
//
// The numbers in comments are those of the constraints in CacheOps.td.
//
//===----------------------------------------------------------------------===//

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

using namespace mlir;
using namespace mlir::flashmsa;

SmallVector<AppendOp::Agreement, 0> AppendOp::getAgreements() {
  struct Operand {
    StringRef name;
    Value tensor;
  };
  Operand key{"the key", getKey()}, value{"the value", getValue()},
      keys{"the key cache", getKeyCache()},
      values{"the value cache", getValueCache()};

  SmallVector<Agreement, 0> all;
  auto same = [&](Axis axis, Operand a, Operand b) {
    all.push_back(
        {{a.tensor, axis},
         {b.tensor, axis},
         (a.name + " and " + b.name + " differ in " + getAxisName(axis))
             .str()});
  };
  Size sequences{getStarts(), 0}, heads{getKey(), kHeads};
  auto perSequence = [&](Operand a) {
    if (a.tensor)
      all.push_back({{a.tensor, 0},
                     sequences,
                     a.name.str() + " and the starts differ in sequences"});
  };

  // (2), (3), (4)
  for (Operand other : {value, keys, values})
    same(kHeads, other, key);
  for (Axis axis : {kBatch, kLength}) {
    same(axis, value, key);
    same(axis, values, keys);
  }
  same(kDim, keys, key);
  same(kDim, values, value);

  // (5)
  perSequence({"the counts", getCounts()});
  perSequence(getPageTable() ? Operand{"the page table", getPageTable()}
                             : keys);
  if (getCuSeqlens()) {
    all.push_back({{getCuSeqlens(), 0, /*excess=*/1},
                   sequences,
                   "cu_seqlens needs one more entry than there are starts"});
    all.push_back(
        {{getKey(), kBatch}, {}, "packed tokens need a batch size of 1"});
  } else {
    perSequence(key);
  }

  // (6)
  for (Operand scale : {Operand{"the key's scale", getKeyScale()},
                        Operand{"the value's scale", getValueScale()}}) {
    int64_t rank =
        scale.tensor ? cast<ShapedType>(scale.tensor.getType()).getRank() : 0;
    if (rank == 2)
      perSequence(scale);
    if (rank >= 1)
      all.push_back({{scale.tensor, rank - 1},
                     heads,
                     scale.name.str() + " needs an entry for each head"});
  }
  return all;
}

static std::optional<int64_t> getIfStatic(AppendOp::Size size) {
  if (!size.tensor)
    return 1;
  int64_t known = cast<ShapedType>(size.tensor.getType()).getDimSize(size.axis);
  if (ShapedType::isDynamic(known))
    return std::nullopt;
  return known - size.excess;
}

LogicalResult AppendOp::verify() {
  // (1)
  if (getCounts() && getCuSeqlens())
    return emitOpError("takes 'counts' or 'cu_seqlens', not both");
  for (const Agreement &sizes : getAgreements()) {
    std::optional<int64_t> a = getIfStatic(sizes.a), b = getIfStatic(sizes.b);
    if (a && b && *a != *b)
      return emitOpError(sizes.complaint);
  }
  return success();
}
