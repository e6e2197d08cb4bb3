//===- Ranks.cpp - msa-run as one rank of many ----------------------------===//

#include "Ranks.h"

#include "Call.h"
#include "Common.h"
#include "Inputs.h"
#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

/// The first attention op under `plan`, or null.
static AttentionOpInterface findFirstUser(Value plan) {
  AttentionOpInterface first;
  plan.getParentRegion()->walk([&](AttentionOpInterface op) {
    auto sharded = op->getParentOfType<ShardedOp>();
    if (!first && sharded && sharded.getPlan() == plan)
      first = op;
  });
  return first;
}

/// Whether each rank has its own of `argument`.
static bool isShard(BlockArgument argument) {
  return llvm::any_of(argument.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto backward = dyn_cast<AttentionBackwardOp>(user))
      return use.getOperandNumber() < (backward.getLseGrad() ? 7U : 6U);
    if (isa<AttentionOp>(user))
      return use.getOperandNumber() < 3;
    return isa<SparseAllReduceOp, SparseReduceScatterOp, SparseAllGatherOp>(
               user) &&
           isa<TensorType>(use.get().getType());
  });
}

Expected<Ranks> Ranks::join(func::FuncOp function, double seconds) {
  Ranks self(function);
  if (llvm::none_of(function.getArgumentTypes(), isHandle))
    return self;
  // A run needs both functions, and must see how each argument is used.
  function->removeAttr(kPlanningAttr);
  auto passes = PassManager::on<ModuleOp>(function.getContext());
  passes.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  if (failed(passes.run(function->getParentOp())))
    return createStringError("cannot inline the calls of @" +
                             function.getName());

  bool isLaunched = llvm::any_of(
      std::array{"PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"},
      [](const char *name) { return std::getenv(name) != nullptr; });
  FlashmsaCommunicator *joined = nullptr;
  if (Error error = toError(
          isLaunched ? flashmsaCommunicatorFromMpi(0, seconds, &joined)
                     : flashmsaCommunicatorsForThreads(1, seconds, &joined)))
    return error;
  self.communicator.reset(joined);
  self.rank = flashmsaCommunicatorRank(joined);
  self.ranks = flashmsaCommunicatorSize(joined);
  return self;
}

std::string Ranks::expand(StringRef text) const {
  return llvm::join(llvm::split(text, "{rank}"), std::to_string(rank));
}

Expected<int64_t> Ranks::makeHandle(BlockArgument argument,
                                    ArrayRef<Array> arguments) {
  if (isa<CommunicatorType>(argument.getType()))
    return reinterpret_cast<int64_t>(communicator.get());

  std::array<int64_t, 2> lengths{};
  if (AttentionOpInterface op = findFirstUser(argument)) {
    for (auto [length, operand] : llvm::zip(lengths, op->getOperands())) {
      auto shard = dyn_cast<BlockArgument>(operand);
      if (!shard || shard.getOwner() != argument.getOwner())
        return createStringError("to find the lengths of shards, msa-run needs "
                                 "their query and key to be arguments");
      length = arguments[shard.getArgNumber()].getShape()[kLength];
    }
  }
  FlashmsaPlan *plan = nullptr;
  if (Error error = toError(flashmsaPlanCreate(communicator.get(), nullptr,
                                               lengths[0], lengths[1],
                                               /*balance=*/1, nullptr, &plan)))
    return error;
  plans.emplace_back(plan, flashmsaPlanDestroy);
  return reinterpret_cast<int64_t>(plan);
}

Expected<std::vector<Array>> Ranks::makeInputs(ArrayRef<std::string> inputs,
                                               ArrayRef<std::string> sizes,
                                               uint64_t seed) {
  auto texts = llvm::map_to_vector(inputs, [&](auto &x) { return expand(x); });
  if (!communicator)
    return flashmsa::makeInputs(function, texts, sizes, seed);

  size_t others = function.getNumArguments() -
                  llvm::count_if(function.getArgumentTypes(), isHandle);
  if (!texts.empty() && texts.size() != others)
    return createStringError("@" + function.getName() + " has " +
                             Twine(others) +
                             " arguments besides communicators and plans, but "
                             "--input was given " +
                             Twine(texts.size()) + " times");
  for (auto [n, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!inputs.empty() && isHandle(type))
      texts.insert(texts.begin() + n, "0");

  auto arrays = flashmsa::makeInputs(function, texts, sizes, seed);
  if (!arrays)
    return arrays;
  auto own = flashmsa::makeInputs(function, texts, sizes,
                                  seed + (static_cast<uint64_t>(rank) << 32));
  if (!own)
    return own;
  for (auto [argument, array, ownArray] :
       llvm::zip_equal(function.getArguments(), *arrays, *own)) {
    if (isShard(argument))
      array = std::move(ownArray);
    if (!isHandle(argument.getType()))
      continue;
    Expected<int64_t> handle = makeHandle(argument, *arrays);
    if (!handle)
      return handle.takeError();
    array.setInteger(0, *handle);
  }
  return arrays;
}

Error Ranks::plan(Program &program, func::FuncOp function, Target target,
                  ArrayRef<Array> arguments) {
  if (llvm::none_of(function.getArguments(), [](BlockArgument argument) {
        return isa<PlanType>(argument.getType()) && findFirstUser(argument);
      }))
    return Error::success();
  Expected<FlashmsaFunction> entry =
      program.lookup((function.getName() + kPlanSuffix).str());
  if (!entry)
    return entry.takeError();
  OwningOpRef<func::FuncOp> declaration =
      func::FuncOp::create(function.getLoc(), function.getName(),
                           FunctionType::get(function.getContext(),
                                             function.getArgumentTypes(), {}));
  Expected<Call> call =
      Call::prepare(*entry, *declaration, target, arguments, /*fill=*/0xff);
  if (!call)
    return call.takeError();
  FlashmsaSimulation simulation{};
  simulation.multiprocessors = 1;
  return target.isSimulated ? call->simulate(simulation) : call->run();
}

void Ranks::report(raw_ostream &os) const {
  if (!communicator)
    return;
  FlashmsaTraffic traffic = flashmsaCommunicatorTraffic(communicator.get());
  os << "rank " << rank << " of " << ranks << " sent " << traffic.bytesSent
     << " bytes in " << traffic.messagesSent << " messages\n";
}
