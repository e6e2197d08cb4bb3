//===- Explain.cpp - Watches a pipeline, and runs its plan ----------------===//

#include "Findings.h"

#include "flashmsa/Compiler/Program.h"
#include "flashmsa/Conversion/SelectionToTile/Passes.h"
#include "flashmsa/Dialect/Tile/Transforms/Passes.h"
#include "flashmsa/Host/Passes.h"
#include "flashmsa/Pipelines/Pipelines.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

static LogicalResult runPasses(Operation *module,
                               function_ref<void(OpPassManager &)> add) {
  auto passes = PassManager::on<ModuleOp>(module->getContext());
  add(passes);
  return passes.run(module);
}

static LogicalResult lowerSurvey(ModuleOp module,
                                 std::deque<Findings> &findings) {
  module.walk([&](tile::StreamOp stream) {
    Findings &kernel = findings.emplace_back();
    kernel.height = static_cast<int64_t>(stream.getHeight());
    kernel.width = static_cast<int64_t>(stream.getWidth());
    kernel.analysis = describeAnalysis(stream);
    // Only a stream over lists has a verdict before it is planned.
    auto loop = stream->getParentOfType<LoopLikeOpInterface>();
    kernel.continues = loop && !stream.getVerdict().empty() &&
                       !loop.isDefinedOutsideOfLoop(stream.getRows());
  });
  auto plan = [](OpPassManager &pm) {
    pm.addPass(tile::createTilePlanMasks());
  };
  auto lower = [](OpPassManager &pm) {
    buildOutputPipeline(pm);
    pm.addPass(createAssignWorkspacePass());
    buildHostToLLVMPipeline(pm);
  };
  return failure(failed(runPasses(module, plan)) ||
                 failed(survey(module, findings)) ||
                 failed(runPasses(module, lower)));
}

static Error callOnHost(StringRef object, StringRef name,
                        ArrayRef<FlashmsaBuffer> arguments) {
  Expected<std::unique_ptr<Program>> program = Program::load(object);
  if (!program)
    return program.takeError();
  Expected<FlashmsaFunction> function = (*program)->lookup(name);
  if (!function)
    return function.takeError();
  int64_t bytes = 0;
  if (function->workspaceSize(arguments.data(), &bytes))
    return createStringError(StringRef(flashmsaLastError()));
  auto workspace = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      bytes, "", llvm::Align(FLASHMSA_WORKSPACE_ALIGNMENT));
  if (!workspace)
    return createStringError("the plan needs " + Twine(bytes) +
                             " bytes of the host's memory");
  if (function->launch(arguments.data(), workspace->getBufferStart(), bytes,
                       nullptr))
    return createStringError(StringRef(flashmsaLastError()));
  return Error::success();
}

Expected<Explanation> flashmsa::explain(Source &source,
                                        const CompileOptions &options,
                                        ArrayRef<FlashmsaBuffer> arguments) {
  auto functions = llvm::filter_to_vector(
      source.getModule().getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPublic(); });
  if (functions.size() != 1 ||
      functions.front().getNumArguments() != arguments.size())
    return createStringError("an explanation needs one public function, and a "
                             "buffer for each of its arguments");

  if (llvm::any_of(functions.front().getArgumentTypes(),
                   llvm::IsaPred<PlanType>))
    return createStringError("an explanation has no ranks to plan with; take "
                             "the attention out of `flashmsa.sharded`");

  Explanation explanation;
  explanation.text = ("target: " + options.target.name + "\n").str();
  std::deque<Findings> findings;
  OwningOpRef<ModuleOp> tiled;
  bool hasFailed = false;
  Error error = source.watch(options, [&](StringRef pass, Operation *op) {
    if (pass == "one-shot-bufferize") {
      op->walk([&](AttentionOpInterface attention) {
        explanation.text += describeRewrite(attention) + "\n";
      });
      // As plain loops, selection can run before the masks that need it.
      hasFailed |= failed(runPasses(
          op, [](OpPassManager &pm) { pm.addPass(createLowerSelection()); }));
    } else if (pass == "flashmsa-tile") {
      tiled = cast<ModuleOp>(op).clone();
      hasFailed |= failed(lowerSurvey(*tiled, findings));
    }
    return failure(hasFailed);
  });
  if (error)
    return error;
  if (findings.empty()) {
    explanation.text += "no tiles: the function has no attention, or none that "
                        "this target tiles for its element type\n";
    explanation.picture = writePicture({});
    return explanation;
  }

  Expected<std::string> object =
      source.compile(*tiled, {Target::getCpu(), {}, {}}, Artifact::Object);
  if (!object)
    return object.takeError();
  if (Error failure =
          callOnHost(*object, functions.front().getName(), arguments))
    return failure;

  SmallVector<const Findings *> used;
  for (const Findings &kernel : findings) {
    if (kernel.full + kernel.partial == 0)
      continue;
    used.push_back(&kernel);
    explanation.text += "\n" + writeText(kernel);
    explanation.livePairs += kernel.livePairs;
    explanation.computedPairs +=
        (kernel.full + kernel.partial) * kernel.height * kernel.width;
  }
  if (used.empty())
    explanation.text += "no tile is live\n";
  explanation.picture = writePicture(used);
  return explanation;
}

Expected<std::string> flashmsa::printAfter(Source &source,
                                           const CompileOptions &options,
                                           StringRef pass) {
  pass.consume_front("--");
  std::string text;
  SetVector<StringRef> names;
  Error error = source.watch(options, [&](StringRef name, Operation *op) {
    names.insert(name);
    if (name == pass)
      llvm::raw_string_ostream(text) << *op << "\n";
    return success();
  });
  if (error)
    return error;
  if (text.empty())
    return createStringError("the pipeline has no pass '" + pass +
                             "'; it has " + llvm::join(names, ", "));
  return text;
}
