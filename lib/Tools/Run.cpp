//===- Run.cpp - msa-run --------------------------------------------------===//

#include "Call.h"
#include "Check.h"
#include "Common.h"
#include "Inputs.h"
#include "Npy.h"
#include "Ranks.h"
#include "flashmsa-c/Tools.h"
#include "flashmsa/Compiler/Program.h"
#include "flashmsa/Explain/Explain.h"

#include "mlir/Support/DebugStringHelper.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
using llvm::outs;
namespace cl = llvm::cl;

namespace {
struct RunFlags : CompilerFlags {
  cl::opt<std::string> target{
      "target", cl::init("auto"),
      cl::desc("cpu, a chip such as sm_90a, or auto (default): the GPU if it "
               "is supported, and else the CPU"),
      cl::value_desc("name"), cl::cat(category)};
  cl::opt<std::string> function{
      "function", cl::desc("The function to run, if there are several"),
      cl::value_desc("name"), cl::cat(category)};
  cl::list<std::string> inputs{
      "input",
      cl::desc("The next argument: a .npy file, a number, random, or "
               "random:2x300 (default: all random)"),
      cl::value_desc("value"), cl::cat(category)};
  cl::list<std::string> sizes{
      "size", cl::CommaSeparated,
      cl::desc("Dynamic sizes of random arguments: batch, heads, kv_heads, "
               "length, kv_length, dim, value_dim"),
      cl::value_desc("name=N,..."), cl::cat(category)};
  cl::opt<uint64_t> seed{"seed", cl::desc("Seed of random arguments"),
                         cl::value_desc("N"), cl::cat(category)};
  cl::opt<std::string> output{
      "output", cl::desc("Write result0.npy, result1.npy, ... here"),
      cl::value_desc("directory"), cl::cat(category)};
  cl::opt<bool> check{"check",
                      cl::desc("Compare the results with the CPU reference"),
                      cl::cat(category)};
  cl::opt<std::string> expected{
      "expected",
      cl::desc("Compare the results with result0.npy, ... from here instead"),
      cl::value_desc("directory"), cl::cat(category)};
  cl::opt<double> tolerance{"tolerance", cl::init(1.0),
                            cl::desc("Scale the tolerance of comparisons"),
                            cl::value_desc("factor"), cl::cat(category)};
  cl::opt<bool> bench{"bench", cl::desc("Print the median time of a call"),
                      cl::cat(category)};
  cl::opt<bool> simulate{"simulate",
                         cl::desc("Run the GPU's code in the simulator"),
                         cl::cat(category)};
  cl::opt<int64_t> multiprocessors{
      "multiprocessors", cl::init(3),
      cl::desc("The size of the simulated GPU (default: 3)"),
      cl::value_desc("N"), cl::cat(category)};
  cl::opt<double> timeout{
      "timeout", cl::init(300.0),
      cl::desc("How long to wait for another rank (default: 300)"),
      cl::value_desc("seconds"), cl::cat(category)};
  cl::opt<bool> explain{
      "explain",
      cl::desc("In place of running, report on the tiles of each mask"),
      cl::cat(category)};
  cl::opt<std::string> picture{"picture",
                               cl::desc("Explain, and draw the tile maps"),
                               cl::value_desc("file.svg"), cl::cat(category)};
  cl::opt<std::string> printAfter{
      "ir-after", cl::desc("In place of running, print the IR after a pass"),
      cl::value_desc("pass"), cl::cat(category)};
  cl::opt<std::string> lowered{
      "lowered",
      cl::desc("Run this lowered, and perhaps edited, form of the input"),
      cl::value_desc("file.mlir"), cl::cat(category)};
};

/// The input file, and the function of it to run.
struct Subject {
  std::unique_ptr<Source> source;
  func::FuncOp function;
};

/// A function that has been compiled and called once.
struct Execution {
  std::unique_ptr<Program> program;
  Call call;
  FlashmsaSimulation simulation;
};
} // namespace

/// Finds the target that `name` stands for, and says what it is.
static Expected<Target> chooseTarget(StringRef name, std::string &description) {
  runtime::DeviceInfo device;
  if (name == "auto") {
    std::string reason;
    for (const runtime::Platform *platform :
         {&runtime::kCuda, &runtime::kHip}) {
      if (platform->getInfo(device) != FLASHMSA_SUCCESS) {
        reason +=
            (reason.empty() ? "" : "; ") + std::string(flashmsaLastError());
        continue;
      }
      for (const Target &target : Target::getAll())
        if (device.runs(target.name))
          return chooseTarget(target.name, description);
      reason = device.name + " is " + device.architecture +
               ", which is not a target";
      break;
    }
    description = "cpu (" + reason + ")";
    return Target::getCpu();
  }

  Expected<Target> target = Target::lookup(name);
  description = name;
  if (!target || !target->needsDevice())
    return target;
  if (Error error = toError(target->getPlatform().getInfo(device)))
    return error;
  if (Error error = toError(device.require(name)))
    return error;
  description += " (" + device.name + ")";
  if (!target->hasTileKernels)
    llvm::WithColor::warning() << device.name
                               << " is older than sm_80, so it gets plain "
                                  "generated kernels, which are slow\n";
  return target;
}

static Expected<func::FuncOp> findFunction(ModuleOp module, StringRef name) {
  SmallVector<StringRef> names;
  SmallVector<func::FuncOp> matches;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    names.push_back(function.getName());
    if (name.empty() || name == function.getName())
      matches.push_back(function);
  }
  if (names.empty())
    return createStringError("there is no public func.func to run");
  if (matches.size() != 1)
    return createStringError("--function must name one of: " +
                             llvm::join(names, ", "));

  // The others need not compile for this target.
  func::FuncOp function = matches.front();
  for (auto other : module.getOps<func::FuncOp>())
    if (other != function)
      other.setPrivate();
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes()))
    if (!getBufferElementType(type))
      return createStringError("cannot pass a value of type " +
                               debugString(type) + " to or from @" +
                               function.getName());
  return function;
}

static Expected<Subject> readSubject(const RunFlags &flags) {
  Subject subject;
  if (Error error = parseFile(flags.input).moveInto(subject.source))
    return error;
  if (Error error = findFunction(subject.source->getModule(), flags.function)
                        .moveInto(subject.function))
    return error;
  return subject;
}

static Expected<Execution> execute(Source &source, func::FuncOp function,
                                   const CompileOptions &options,
                                   ArrayRef<Array> inputs, uint8_t fill,
                                   int64_t multiprocessors = 0) {
  Expected<std::string> object = source.compile(options, Artifact::Object);
  if (!object)
    return object.takeError();
  Expected<std::unique_ptr<Program>> program = Program::load(*object);
  if (!program)
    return program.takeError();
  if (Error error = Ranks::plan(**program, function, options.target, inputs))
    return error;
  Expected<FlashmsaFunction> entry = (*program)->lookup(function.getName());
  if (!entry)
    return entry.takeError();
  Expected<Call> call =
      Call::prepare(*entry, function, options.target, inputs, fill);
  if (!call)
    return call.takeError();
  FlashmsaSimulation simulation{};
  simulation.multiprocessors = multiprocessors;
  if (Error error =
          options.target.isSimulated ? call->simulate(simulation) : call->run())
    return error;
  return Execution{std::move(*program), std::move(*call), simulation};
}

static std::string getResultPath(StringRef directory, size_t index) {
  return (directory + "/result" + Twine(index) + ".npy").str();
}

static Error writeResults(StringRef directory, ArrayRef<Array> results) {
  if (std::error_code error = llvm::sys::fs::create_directories(directory))
    return createStringError("cannot create '" + directory +
                             "': " + error.message());
  for (auto [index, result] : llvm::enumerate(results))
    if (Error error = writeNpy(getResultPath(directory, index), result))
      return error;
  return Error::success();
}

static Expected<std::vector<Array>> readExpected(StringRef directory,
                                                 ArrayRef<Array> results) {
  std::vector<Array> arrays;
  for (auto [index, result] : llvm::enumerate(results)) {
    std::string path = getResultPath(directory, index);
    bool widen = result.isFloat() && !isFloat8(result.getType());
    Expected<Array> array = readNpy(path, result.getType(), widen);
    if (!array)
      return array.takeError();
    if (array->getShape() != result.getShape())
      return createStringError("'" + path + "' has the shape " +
                               formatShape(array->getShape()) + ", not " +
                               formatShape(result.getShape()));
    arrays.push_back(std::move(*array));
  }
  return arrays;
}

static void printSummaries(StringRef kind, TypeRange types,
                           ArrayRef<Array> arrays) {
  for (auto [index, type, array] : llvm::enumerate(types, arrays)) {
    outs() << kind << " " << index << ": ";
    if (isHandle(type)) {
      outs() << type << "\n";
      continue;
    }
    outs() << array.describe();
    int64_t size = array.size(), nans = 0;
    double least = HUGE_VAL, most = -HUGE_VAL;
    for (int64_t i = 0; i < size; ++i) {
      double value = array.get(i);
      nans += std::isnan(value);
      least = std::min(least, value);
      most = std::max(most, value);
    }
    if (least == most)
      outs() << llvm::format(" = %.6g", least);
    else if (nans < size)
      outs() << llvm::format(" in [%.4g, %.4g]", least, most);
    if (nans)
      outs() << ", " << nans << " NaN";
    outs() << "\n";
  }
}

static void printCounters(const FlashmsaSimulation &counted) {
  outs() << "launches: " << counted.launches << "\n"
         << "loaded: " << counted.boxesLoaded << " boxes, "
         << counted.bytesLoaded << " bytes\n"
         << "stored: " << counted.boxesStored << " boxes, "
         << counted.bytesStored << " bytes\n"
         << "matrix instructions: " << counted.matrixInstructions << "\n"
         << "bank conflicts: " << counted.bankConflicts << "\n";
}

static Error checkResults(func::FuncOp function, ArrayRef<Array> results,
                          ArrayRef<Array> expected, double factor) {
  bool agree = true;
  for (auto [index, result, wanted] : llvm::enumerate(results, expected))
    agree &= compare(result, wanted, Tolerance::get(function, index, factor),
                     outs() << "check " << index << ": ");
  return agree ? Error::success()
               : createStringError("the results do not match");
}

static Error check(const RunFlags &flags, Source &source, func::FuncOp function,
                   ArrayRef<Array> inputs, ArrayRef<Array> results) {
  if (!flags.expected.empty()) {
    auto expected = readExpected(flags.expected, results);
    if (!expected)
      return expected.takeError();
    return checkResults(function, results, *expected, flags.tolerance);
  }
  // Zeros, so that an element that neither run writes is a mismatch too.
  CompileOptions options;
  options.target = Target::getReference();
  auto reference = execute(source, function, options, inputs, /*fill=*/0);
  if (!reference)
    return reference.takeError();
  return checkResults(function, results, reference->call.getResults(),
                      flags.tolerance);
}

static Error benchmark(Call &call) {
  Expected<SmallVector<float>> times = call.benchmark();
  if (!times)
    return times.takeError();
  outs() << llvm::format(
      "time: %.4f ms, the median of %zu calls (%.4f to %.4f)\n",
      (*times)[times->size() / 2], times->size(), times->front(),
      times->back());
  return Error::success();
}

/// The target need not be present.
static Error runExplain(const RunFlags &flags) {
  if (flags.check || flags.bench || flags.simulate || !flags.output.empty() ||
      !flags.expected.empty() || !flags.lowered.empty())
    return createStringError("an explanation runs nothing; drop the options "
                             "that check, time, simulate or write results");
  Expected<Target> target = Target::lookup(
      flags.target == "auto" ? "sm_90a" : StringRef(flags.target));
  if (!target)
    return target.takeError();
  Expected<Subject> subject = readSubject(flags);
  if (!subject)
    return subject.takeError();
  auto &[source, function] = *subject;
  CompileOptions options = flags.getOptions(*target);
  if (!flags.printAfter.empty()) {
    Expected<std::string> text = printAfter(*source, options, flags.printAfter);
    if (!text)
      return text.takeError();
    outs() << *text;
  }
  if (!flags.explain && flags.picture.empty())
    return Error::success();

  auto inputs = makeInputs(function, flags.inputs, flags.sizes, flags.seed);
  if (!inputs)
    return inputs.takeError();
  Expected<Explanation> explanation =
      explain(*source, options,
              llvm::map_to_vector(*inputs, std::mem_fn(&Array::getBuffer)));
  if (!explanation)
    return explanation.takeError();
  outs() << explanation->text;
  return flags.picture.empty()
             ? Error::success()
             : writeFile(flags.picture, {explanation->picture});
}

static Error run(RunFlags &flags) {
  if (flags.explain || !flags.picture.empty() || !flags.printAfter.empty())
    return runExplain(flags);
  if (!std::isfinite(flags.tolerance) || flags.tolerance < 0)
    return createStringError("--tolerance must be finite and not negative");
  std::string name = flags.target, description;
  if (flags.simulate)
    name = (name == "auto" ? "sm_90a" : name) + ":simulated";
  Expected<Target> target = chooseTarget(name, description);
  if (!target)
    return target.takeError();
  if (target->isSimulated && flags.bench)
    return createStringError("the simulator keeps no time; drop --bench");
  Expected<Subject> subject = readSubject(flags);
  if (!subject)
    return subject.takeError();
  auto &[source, function] = *subject;
  std::unique_ptr<Source> lowered;
  if (!flags.lowered.empty())
    if (Error error = parseFile(flags.lowered).moveInto(lowered))
      return error;
  Expected<Ranks> ranks = Ranks::join(function, flags.timeout);
  if (!ranks)
    return ranks.takeError();
  flags.output = ranks->expand(flags.output);
  flags.expected = ranks->expand(flags.expected);
  auto inputs = ranks->makeInputs(flags.inputs, flags.sizes, flags.seed);
  if (!inputs)
    return inputs.takeError();

  outs() << "running @" << function.getName() << " on " << description << "\n";
  printSummaries("argument", function.getArgumentTypes(), *inputs);
  outs().flush();

  // All ones is a NaN in every floating-point type.
  constexpr uint8_t kPoison = 0xff;
  auto execution =
      execute(lowered ? *lowered : *source, function, flags.getOptions(*target),
              *inputs, kPoison, flags.multiprocessors);
  if (!execution)
    return execution.takeError();
  ArrayRef<Array> results = execution->call.getResults();
  printSummaries("result", function.getResultTypes(), results);
  if (target->isSimulated)
    printCounters(execution->simulation);
  ranks->report(outs());

  if (!flags.output.empty())
    if (Error error = writeResults(flags.output, results))
      return error;
  if (flags.check || !flags.expected.empty())
    if (Error error = check(flags, *source, function, *inputs, results))
      return error;
  return flags.bench ? benchmark(execution->call) : Error::success();
}

int flashmsaRunMain(int argc, char **argv) {
  RunFlags flags;
  return runTool(argc, argv, "Compiles a function and runs it\n", flags,
                 [&] { return run(flags); });
}
