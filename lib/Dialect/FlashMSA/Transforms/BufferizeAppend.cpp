//===- BufferizeAppend.cpp - Appending to a cache, in place ---------------===//

#include "flashmsa/Dialect/FlashMSA/Transforms/BufferizeAppend.h"

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Support/Check.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::flashmsa {
namespace {

/// Emits the loop of one op. It names operands by their tensors.
class Appender : public Emitter {
public:
  Appender(AppendOp op, OpBuilder &builder, const IRMapping &buffers)
      : Emitter(op.getLoc(), builder), op(op), buffers(buffers) {}

  void checkAgreements() {
    auto get = [&](AppendOp::Size x) {
      return x.tensor ? size(x.tensor, x.axis) - x.excess : index(1);
    };
    for (const AppendOp::Agreement &sizes : op.getAgreements())
      require(eq(get(sizes.a), get(sizes.b)),
              "flashmsa.append: " + sizes.complaint);
  }

  /// A point for each element of the wider of a key and a value.
  void emitLoop() {
    Value k = op.getKey(), v = op.getValue();
    Exprs extents = {size(k, kBatch), size(k, kLength), size(k, kHeads),
                     max(size(k, kDim), size(v, kDim))};
    parallel(extents, [&](ArrayRef<Expr> x) {
      Expr b = x[0], row = x[1], h = x[2], d = x[3];
      withToken(b, row, [&](Expr s, Expr t) {
        withSlot(s, integer(op.getStarts(), s) + t, [&](Expr page, Expr slot) {
          auto put = [&](Value tokens, Value cache, Value scale) {
            when(d < size(tokens, kDim), [&] {
              Type stored = cast<ShapedType>(cache.getType()).getElementType();
              Expr element = read(tokens, {b, h, row, d});
              memref::StoreOp::create(
                  *this, convert(element, readScale(scale, s, h), stored),
                  buffers.lookup(cache), toValues({page, h, slot, d}));
            });
          };
          put(k, op.getKeyCache(), op.getKeyScale());
          put(v, op.getValueCache(), op.getValueScale());
        });
      });
    });
  }

private:
  using Body = function_ref<void(Expr, Expr)>;

  Expr size(Value tensor, int64_t axis) {
    return dim(buffers.lookup(tensor), axis);
  }
  Expr read(Value tensor, ArrayRef<Expr> indices) {
    return make<memref::LoadOp>(buffers.lookup(tensor), toValues(indices));
  }
  Expr integer(Value tensor, ArrayRef<Expr> indices) {
    return read(tensor, indices).to(getIndexType());
  }
  static Expr within(Expr x, Expr end) { return (x >= 0) & (x < end); }

  /// Runs `body` on the sequence of a row and its number there, if it has one.
  void withToken(Expr b, Expr row, Body body) {
    if (Value counts = op.getCounts())
      return when(row < integer(counts, b), [&] { body(b, row); });
    Value ends = op.getCuSeqlens();
    if (!ends)
      return body(b, row);

    // The first sequence that ends after the row.
    Expr sequences = size(op.getStarts(), 0);
    Expr s = partitionPoint(
        sequences, [&](Expr n) { return integer(ends, n + 1) <= row; });
    Expr t = row - integer(ends, s);
    when((s < sequences) & (t >= 0), [&] { body(s, t); });
  }

  /// Runs `body` on the place of a position in the caches, if it has one.
  void withSlot(Expr s, Expr position, Body body) {
    Value table = op.getPageTable();
    Expr rows = size(op.getKeyCache(), kLength);
    if (!table)
      return when(within(position, rows), [&] { body(s, position); });
    when(within(position, size(table, 1) * rows), [&] {
      Expr page = integer(table, {s, udiv(position, rows)});
      when(within(page, size(op.getKeyCache(), kBatch)),
           [&] { body(page, urem(position, rows)); });
    });
  }

  /// Null without a scale.
  Expr readScale(Value scale, Expr s, Expr h) {
    if (!scale)
      return {};
    int64_t rank = cast<ShapedType>(scale.getType()).getRank();
    return read(scale, ArrayRef<Expr>({s, h}).take_back(rank));
  }

  Expr convert(Expr x, Expr scale, Type stored) {
    if (!scale && x.getType() == stored)
      return x;
    x = x.to(getF32Type());
    if (scale)
      x = x / scale;
    if (isa<Float8E4M3FNType, Float8E4M3FNUZType>(stored)) {
      double most =
          APFloat::getLargest(cast<FloatType>(stored).getFloatSemantics())
              .convertToDouble();
      x = select(x > most, most, select(x < -most, -most, x));
    }
    return x.to(stored);
  }

  AppendOp op;
  const IRMapping &buffers;
};

struct AppendModel
    : bufferization::DstBufferizableOpInterfaceExternalModel<AppendModel,
                                                             AppendOp> {
  static LogicalResult
  bufferize(Operation *op, RewriterBase &rewriter,
            const bufferization::BufferizationOptions &options,
            bufferization::BufferizationState &state) {
    IRMapping buffers;
    for (Value tensor : op->getOperands()) {
      FailureOr<Value> buffer = getBuffer(rewriter, tensor, options, state);
      if (failed(buffer))
        return failure();
      buffers.map(tensor, *buffer);
    }
    auto append = cast<AppendOp>(op);
    Appender e(append, rewriter, buffers);
    e.checkAgreements();
    e.emitLoop();
    bufferization::replaceOpWithBufferizedValues(
        rewriter, op,
        {buffers.lookup(append.getKeyCache()),
         buffers.lookup(append.getValueCache())});
    return success();
  }
};

} // namespace

void registerAppendBufferization(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FlashMSADialect *) {
    AppendOp::attachInterface<AppendModel>(*context);
    context->loadDialect<cf::ControlFlowDialect, memref::MemRefDialect,
                         scf::SCFDialect>();
  });
}

} // namespace mlir::flashmsa
