//===- Places.h - The sequence that each stored row belongs to --*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_PLACES_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_PLACES_H

#include "flashmsa/Dialect/FlashMSA/Transforms/Sequences.h"
#include "flashmsa/Support/TensorEmitter.h"

namespace mlir::flashmsa::reference {

struct Place {
  /// The sequence, and the row counted from its start. Both are 0 or more.
  Expr sequence, row;
  Expr isUsed;
};

/// The inverse of `Sequences::Side`.
class Places {
public:
  Places(TensorEmitter &e, Expr count, const Sequences::Side &side);

  bool isPacked() const { return owners != nullptr; }

  /// The place of the row `n` of the batch `b`. Pages count as gathered.
  Place operator()(Expr b, Expr n) const;

private:
  TensorEmitter &e;
  Sequences::Side side;
  /// For each packed row, the sequence that uses it, or −1.
  Value owners;
};

} // namespace mlir::flashmsa::reference

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOLINALG_PLACES_H
