//===- Check.h - Checks that compiled functions make ------------*- C++ -*-===//

#ifndef FLASHMSA_SUPPORT_CHECK_H
#define FLASHMSA_SUPPORT_CHECK_H

#include "flashmsa/Support/Expr.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::flashmsa {

/// Makes the compiled function fail with `message` unless `condition` holds.
inline void require(Expr condition, const Twine &message) {
  if (!matchPattern(condition, m_One()))
    cf::AssertOp::create(condition.getEmitter(), condition, message.str());
}

} // namespace mlir::flashmsa

#endif // FLASHMSA_SUPPORT_CHECK_H
