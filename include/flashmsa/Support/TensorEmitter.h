//===- TensorEmitter.h - Linalg ops in index notation -----------*- C++ -*-===//

#ifndef FLASHMSA_SUPPORT_TENSOREMITTER_H
#define FLASHMSA_SUPPORT_TENSOREMITTER_H

#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// A tensor, with a letter for the loop that runs along each of its axes.
struct Indexed {
  Value tensor;
  StringRef axes;
};

class TensorEmitter : public Emitter {
public:
  using Emitter::Emitter;

  /// Runs `loops`, outermost first, and sets each element of `output` to `body`
  /// of the elements of `inputs` and its own. Loops that `output` lacks reduce.
  Value generic(StringRef loops, ArrayRef<Indexed> inputs, Indexed output,
                function_ref<Expr(ArrayRef<Expr>)> body);

  /// A tensor of the type `type` that holds `body` of the elements of `inputs`,
  /// which all have its shape.
  Value map(ArrayRef<Value> inputs, Type type,
            function_ref<Expr(ArrayRef<Expr>)> body);

  /// The position along loop `n` of the enclosing generic op.
  Expr position(unsigned n);
  /// The positions along its first `count` loops.
  Exprs positions(unsigned count);

  Expr read(Value tensor, ArrayRef<Expr> indices);

  /// The sizes of a tensor. A scalar has none.
  Exprs sizesOf(Value value);

  Value empty(ArrayRef<Expr> sizes, Type element);
  /// A tensor of the type `type`, whose dynamic sizes are among `sizes`.
  Value emptyOfType(Type type, ArrayRef<Expr> sizes);
  Value filled(Value tensor, double value);
  /// A tensor of f64.
  Value filled(ArrayRef<Expr> sizes, double value);
};

inline Expr toF32(Expr x) { return x.to(x.getEmitter().getF32Type()); }
inline Expr toF64(Expr x) { return x.to(x.getEmitter().getF64Type()); }

} // namespace mlir::flashmsa

#endif // FLASHMSA_SUPPORT_TENSOREMITTER_H
