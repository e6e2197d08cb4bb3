//===- Buffers.h - The border between tensors and tile programs -*- C++ -*-===//

#ifndef FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BUFFERS_H
#define FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BUFFERS_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Expr.h"

namespace mlir::flashmsa {

/// A read-only buffer with the contents of `tensor`, or `tensor` itself if it
/// is a buffer or a scalar.
Value toBuffer(Emitter &e, Value tensor);

/// Gives the users of `tensors` the contents of `buffers` instead. A tensor
/// that is not used needs none.
void replace(Emitter &e, ValueRange tensors, ValueRange buffers);

/// The sizes of a buffer. A scalar has none.
Exprs getSizes(Emitter &e, Value buffer);

/// Whether each row is made of aligned runs of `count` neighbouring elements.
Expr hasAlignedRuns(Emitter &e, Value buffer, int64_t count);
/// Such a run as a vector. The buffer's type must have a last stride of 1.
Expr loadVector(Value buffer, ArrayRef<Expr> at, int64_t count);
/// Neighbouring elements as f32. Only such a run can be loaded `atOnce`.
Exprs loadRun(Value buffer, ArrayRef<Expr> at, int64_t count, bool atOnce);
/// Stores such a run `atOnce`, or else those of its elements that lie before
/// `end` in their row. They are converted to the buffer's type.
void storeRun(ArrayRef<Expr> values, Value buffer, ArrayRef<Expr> at,
              Expr atOnce, Expr end);

/// An element of a buffer of floats, as f32.
Expr loadElement(Value buffer, ArrayRef<Expr> at);
/// Converts `value` to the buffer's type.
void storeElement(Expr value, Value buffer, ArrayRef<Expr> at);

/// The same for a buffer of i32.
Expr loadWord(Value buffer, ArrayRef<Expr> at);
void storeWord(Expr word, Value buffer, ArrayRef<Expr> at);

/// Emits a parallel loop over the indices of `buffer`.
void forEachElement(Emitter &e, Value buffer,
                    function_ref<void(ArrayRef<Expr>)> body);

/// Makes the regions of `op` read buffers where they read tensors. Fails, with
/// an error, if they still hold a named mask or another use of a tensor.
LogicalResult bufferizeTables(AttentionOpInterface op);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_CONVERSION_FLASHMSATOTILE_BUFFERS_H
