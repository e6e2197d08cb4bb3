//===- LowerTiles.cpp - From tiles to loops over vectors ------------------===//

#include "Copies.h"
#include "Panel.h"

#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

#include <cmath>
#include <numeric>

namespace mlir::flashmsa::cpu {
#define GEN_PASS_DEF_CPULOWERTILES
#include "flashmsa/Target/CPU/Passes.h.inc"
} // namespace mlir::flashmsa::cpu

using namespace mlir;
using namespace mlir::flashmsa;
using namespace mlir::flashmsa::cpu;
using namespace mlir::flashmsa::tile;

/// The tiles of a step then stay in the first two levels of cache. Threads
/// would have to add to each other's results if a step transposed.
ShapeChoice cpu::chooseShape(const Footprint &footprint) {
  return {{footprint.isShort ? 16 : 64, 64}, footprint.transposes == 0};
}

namespace {

/// Lowers the body of one grid, op by op.
class TileLowering {
public:
  /// A dot keeps so many vectors of `sums` in registers.
  TileLowering(GridOp grid, int64_t lanes, int64_t sums)
      : e(grid, lanes, grid.getBody().front()), sums(sums) {}

  LogicalResult lower(Block &block);

private:
  LogicalResult lower(Operation *op);
  LogicalResult lowerIf(scf::IfOp op);
  LogicalResult lowerStream(StreamOp op);
  LogicalResult lowerDot(DotOp op);
  LogicalResult lowerLoad(LoadOp op);
  void lowerReduce(ReduceOp op);

  /// A buffer for `tile`, which its uses then read.
  Buffer define(Value tile, int64_t height);
  /// Has the uses of `tile`, which becomes a pointer, read what it points to.
  void toPointer(Value tile);
  void fill(const Buffer &to, Value tile);
  /// The buffer that holds `tile`, after filling one if there is none.
  Buffer getBuffer(Value tile);
  template <typename Op>
  RowIndices getRows(Op op) {
    return {getBuffer(op.getExists()),
            llvm::map_to_vector(op.getIndices(),
                                [&](Value x) { return getBuffer(x); })};
  }

  LaneEmitter e;
  int64_t sums;
  /// Where the tiles that a stream's step yields are wanted.
  DenseMap<Value, Expr> destinations;
};

} // namespace

Buffer TileLowering::define(Value tile, int64_t height) {
  Expr wanted = destinations.lookup(tile);
  Buffer buffer = wanted ? Buffer::at(wanted, tile.getType(), height)
                         : Buffer::allocate(e, tile.getType(), height);
  tile.replaceAllUsesWith(toTile(buffer, tile.getType()));
  return buffer;
}

void TileLowering::toPointer(Value tile) {
  Type type = tile.getType();
  tile.setType(e.getType<LLVM::LLVMPointerType>());
  Value view = toTile(Buffer::at(e(tile), type, e.lanes), type);
  tile.replaceAllUsesExcept(view, view.getDefiningOp());
}

void TileLowering::fill(const Buffer &to, Value tile) {
  e.repeat(to.shape.rows, e.lanes, [&](Expr row) {
    Panel panel(e, row);
    panel.forColumns(0, to.shape.columns, 1, {},
                     [&](Expr column, ArrayRef<Expr>) {
                       to.write(panel.get(tile), row, column);
                       return Exprs{};
                     });
  });
}

Buffer TileLowering::getBuffer(Value tile) {
  if (std::optional<Buffer> known = findBuffer(e, tile))
    return *known;
  Buffer buffer = Buffer::allocate(e, tile.getType(), e.lanes);
  fill(buffer, tile);
  return buffer;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// Sums are taken in blocks, and the accumulator is added last. One long chain
/// would round most terms at the magnitude of the whole.
LogicalResult TileLowering::lowerDot(DotOp op) {
  if (op.getLhsTransposed())
    return op.emitOpError("cannot transpose its left operand on the CPU");
  Buffer lhs = getBuffer(op.getLhs()), rhs = getBuffer(op.getRhs());
  std::optional<Buffer> start;
  if (op.getAccumulator())
    start = getBuffer(op.getAccumulator());
  Buffer result = define(op, e.lanes);
  int64_t width = std::gcd(sums, result.shape.columns);
  int64_t block = std::gcd(32, lhs.shape.columns);
  int64_t unrolled = std::gcd(2, block);

  auto multiplyPanel = [&](Expr row, Expr first) {
    auto step = [&](Expr deepest, ArrayRef<Expr> before) {
      Exprs totals(before);
      for (int64_t k : llvm::seq(unrolled)) {
        Expr depth = deepest + k, a = e.spread(lhs.read(row, depth));
        for (auto [n, total] : llvm::enumerate(totals)) {
          Expr b = op.getRhsTransposed() ? rhs.readElement(first + n, depth)
                                         : rhs.readElement(depth, first + n);
          total = e.make<vector::FMAOp>(a, e.spread(b), total);
        }
      }
      return totals;
    };
    Exprs zeros(width, e.spread(e.f32(0)));
    auto addBlock = [&](Expr depth, ArrayRef<Expr> before) {
      Exprs totals = e.forLoop(depth, depth + block, unrolled, zeros, step);
      for (auto [total, earlier] : llvm::zip(totals, before))
        total = total + earlier;
      return totals;
    };
    Exprs totals =
        e.forLoop(0, e.index(lhs.shape.columns), block, zeros, addBlock);
    for (auto [n, total] : llvm::enumerate(totals))
      result.write(start ? total + start->read(row, first + n) : total, row,
                   first + n);
  };
  e.repeat(result.shape.rows, e.lanes, [&](Expr row) {
    e.repeat(result.shape.columns, width,
             [&](Expr first) { multiplyPanel(row, first); });
  });
  return success();
}

void TileLowering::lowerReduce(ReduceOp op) {
  bool isMax = op.getKind() == Reduction::Max;
  int64_t columns = getShape(op.getSource().getType()).columns;
  Buffer result = define(op, e.lanes);
  e.repeat(result.shape.rows, e.lanes, [&](Expr row) {
    e.repeat(result.shape.columns, 1, [&](Expr first) {
      Panel panel(e, row);
      auto step = [&](Expr, ArrayRef<Expr> before) -> Exprs {
        Expr x = panel.get(op.getSource());
        return {isMax ? select(x > before[0], x, before[0]) : before[0] + x};
      };
      Expr nothing = e.spread(e.f32(isMax ? -INFINITY : 0));
      result.write(panel.forColumns(first, columns, result.shape.columns,
                                    nothing, step)[0],
                   row, first);
    });
  });
}

/// A tile that only dots read, an element at a time, stays row by row.
LogicalResult TileLowering::lowerLoad(LoadOp op) {
  if (op.getList() || op.getTransposed())
    return op.emitOpError("cannot follow a list or transpose on the CPU");
  bool staysInRows = llvm::all_of(op->getUses(), isSharedOperand);
  load(e, op, define(op, staysInRows ? 1 : e.lanes));
  return success();
}

static Expr lowerAny(LaneEmitter &e, Value flags) {
  auto [rows, columns] = getShape(flags.getType());
  auto addPanel = [&](Expr row, ArrayRef<Expr> before) {
    Panel panel(e, row);
    return panel.forColumns(0, columns, 1, before, [&](Expr, ArrayRef<Expr> x) {
      return Exprs{x[0] | panel.get(flags)};
    });
  };
  Expr lanes =
      e.forLoop(0, e.index(rows), e.lanes, e.spread(e.i1(false)), addPanel)[0];
  return e.make<vector::ReductionOp>(vector::CombiningKind::OR, lanes);
}

/// A branch yields the pointer of a tile, so passing one on copies nothing.
LogicalResult TileLowering::lowerIf(scf::IfOp op) {
  for (Region &region : op->getRegions())
    for (Block &block : region) {
      if (failed(lower(block)))
        return failure();
      e.setInsertionPoint(block.getTerminator());
      for (OpOperand &result : block.getTerminator()->getOpOperands())
        if (isTile(result.get()))
          result.set(getBuffer(result.get()).pointer);
    }
  e.setInsertionPointAfter(op);
  for (Value result : op.getResults())
    if (isTile(result))
      toPointer(result);
  return success();
}

/// Each tile of the state has two buffers. A step reads one and fills the
/// other, and then they change places.
LogicalResult TileLowering::lowerStream(StreamOp op) {
  Block &body = op.getBody().front();
  Operation *yield = body.getTerminator();
  SmallVector<Value> inits(op.getInits());
  SmallVector<std::pair<size_t, Expr>> spares;
  for (size_t n : llvm::seq(inits.size())) {
    if (!isTile(inits[n]))
      continue;
    Buffer first = Buffer::allocate(e, inits[n].getType(), e.lanes);
    fill(first, inits[n]);
    Value second = Buffer::allocate(e, inits[n].getType(), e.lanes).pointer;
    inits[n] = first.pointer;
    inits.push_back(second);
    spares.emplace_back(n, e(body.addArgument(second.getType(), op.getLoc())));
    if (yield->getOperand(n).getParentBlock() == &body)
      destinations[yield->getOperand(n)] = spares.back().second;
  }

  e.setInsertionPointToStart(&body);
  for (auto [n, spare] : spares)
    toPointer(op.getState()[n]);
  if (failed(lower(body)))
    return failure();
  e.setInsertionPoint(yield);
  for (auto [n, spare] : spares) {
    Value next = yield->getOperand(n);
    if (auto buffer = findBuffer(e, next); !buffer || buffer->pointer != spare)
      fill(Buffer::at(spare, next.getType(), e.lanes), next);
    yield->setOperand(n, spare);
    yield->insertOperands(yield->getNumOperands(), op.getState()[n]);
  }

  // The op is made anew, since it gains results.
  e.setInsertionPoint(op);
  auto stream = StreamOp::create(e, ValueRange(inits).getTypes(), op.getRows(),
                                 op.getColumns(), op.getRepeats(), inits,
                                 op.getHeight(), op.getWidth());
  for (auto [to, from] : llvm::zip(stream->getRegions(), op->getRegions()))
    to.takeBody(from);
  for (auto [old, result] : llvm::zip(op.getResults(), stream.getResults()))
    old.replaceAllUsesWith(
        isTile(old) ? toTile(Buffer::at(e(result), old.getType(), e.lanes),
                             old.getType())
                    : result);
  return success();
}

/// Whether the pointwise `op` is better left to the loops that need its result.
static bool isDeferred(Operation *op) {
  if (isa<arith::ConstantOp, arith::ExtFOp, arith::TruncFOp, BroadcastOp,
          IotaOp, PrefixOp>(op))
    return true;
  if (!isMemoryEffectFree(op))
    return false;
  // A little arithmetic on a column costs less than a loop of its own.
  if (getShape(op->getResult(0).getType()).columns == 1 &&
      isa<arith::ArithDialect>(op->getDialect()))
    return true;
  return op->hasOneUse() && op->user_begin()->getParentOfType<StreamOp>() ==
                                op->getParentOfType<StreamOp>();
}

LogicalResult TileLowering::lower(Operation *op) {
  e.setInsertionPoint(op);
  e.setLoc(op->getLoc());
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return lowerIf(branch);
  if (!isa<StreamOp>(op) && llvm::none_of(op->getOperands(), isTile) &&
      llvm::none_of(op->getResults(), isTile))
    return success();

  if (isPointwise(op)) {
    if (!isDeferred(op))
      fill(define(op->getResult(0), e.lanes), op->getResult(0));
    return success();
  }
  auto always = [](auto emit) {
    return [emit](auto known) { return emit(known), success(); };
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](UnrealizedConversionCastOp) { return success(); })
      .Case([&](StreamOp stream) { return lowerStream(stream); })
      .Case([&](DotOp dot) { return lowerDot(dot); })
      .Case([&](LoadOp load) { return lowerLoad(load); })
      .Case<ReduceOp>(always([&](ReduceOp reduce) { lowerReduce(reduce); }))
      .Case<AnyOp>(always([&](AnyOp any) {
        any.replaceAllUsesWith(Value(lowerAny(e, any.getRows())));
      }))
      .Case<GatherOp>(always([&](GatherOp read) {
        gather(e, read.getBuffer(), getRows(read), define(read, e.lanes));
      }))
      .Case<StoreOp>(always(
          [&](StoreOp write) { store(e, write, getBuffer(write.getValue())); }))
      .Case<ScatterOp>(always([&](ScatterOp write) {
        Buffer value = getBuffer(write.getValue());
        scatter(e, value, write.getBuffer(), getRows(write));
      }))
      .Default([&](Operation *) {
        return op->emitOpError("has no lowering for the CPU");
      });
}

LogicalResult TileLowering::lower(Block &block) {
  auto ops =
      llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  return success(
      llvm::all_of(ops, [&](Operation *op) { return succeeded(lower(op)); }));
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Erases the ops on tiles, which only each other use by now.
static void eraseTileOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    auto stream = dyn_cast<StreamOp>(op);
    if (op->use_empty() && (llvm::any_of(op->getOperands(), isTile) ||
                            llvm::any_of(op->getResults(), isTile) ||
                            (stream && stream.getBody().empty())))
      op->erase();
  });
}

/// The C library's tanh takes a lane at a time.
static LogicalResult expandTanh(GridOp grid) {
  SmallVector<Operation *> ops;
  grid.walk([&](math::TanhOp op) {
    if (isVector(op))
      ops.push_back(op);
  });
  RewritePatternSet patterns(grid.getContext());
  populatePolynomialApproximateTanhPattern(patterns);
  return applyOpPatternsGreedily(ops, std::move(patterns),
                                 GreedyRewriteConfig().setStrictness(
                                     GreedyRewriteStrictness::ExistingOps));
}

/// LLVM would take a third longer to unroll and vectorize these loops again.
static void keepLoops(Operation *root) {
  Builder b(root);
  auto annotation = LLVM::LoopAnnotationAttr::get(
      b.getContext(), /*disableNonforced=*/b.getBoolAttr(true), {}, {}, {}, {},
      {}, {}, {}, {}, {}, {}, {}, {}, {}, {});
  root->walk(
      [&](scf::ForOp loop) { loop->setAttr("loop_annotation", annotation); });
}

static unsigned getHostVectorBits() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  return features.lookup("avx512f") ? 512 : features.lookup("avx") ? 256 : 128;
}

namespace {

struct LowerTilesPass : cpu::impl::CPULowerTilesBase<LowerTilesPass> {
  using Base::Base;

  /// A vector is two registers, and the sums of a dot take half of them all.
  LogicalResult lower(GridOp grid, int64_t bits) {
    bool hasFewRegisters =
        bits < 512 && llvm::Triple(llvm::sys::getProcessTriple()).isX86();
    int64_t lanes = 2 * bits / 32;
    grid.walk([&](StreamOp stream) {
      lanes = std::gcd(lanes, static_cast<int64_t>(stream.getHeight()));
    });
    WalkResult walked = grid.walk([&](Operation *op) -> WalkResult {
      for (Value result : op->getResults())
        if (int64_t rows = getShape(result.getType()).rows;
            isTile(result) && rows > 1 && rows % lanes != 0 &&
            !llvm::all_of(result.getUses(), isSharedOperand))
          return op->emitOpError()
                 << "needs a multiple of " << lanes << " rows on the CPU";
      return success();
    });
    return failure(walked.wasInterrupted() ||
                   failed(TileLowering(grid, lanes, hasFewRegisters ? 4 : 8)
                              .lower(grid.getBody().front())) ||
                   failed(expandTanh(grid)));
  }

  void runOnOperation() override {
    unsigned bits = vectorBits ? vectorBits : getHostVectorBits();
    if (!llvm::is_contained({128U, 256U, 512U}, bits)) {
      getOperation()->emitError() << "vector-bits is " << bits
                                  << "; use 128, 256, 512, or 0 for the host's";
      return signalPassFailure();
    }
    if (getOperation()
            ->walk([&](GridOp grid) -> WalkResult { return lower(grid, bits); })
            .wasInterrupted())
      return signalPassFailure();
    getOperation()->walk([](KernelOp kernel) {
      eraseTileOps(kernel);
      keepLoops(kernel);
    });
  }
};

} // namespace
