//===- Library.cpp - What makes an object usable from C -------------------===//

#include "Library.h"

#include "Subprocess.h"
#include "flashmsa/Cluster/Passes.h"
#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Host/Updates.h"

#include "mlir/Support/DebugStringHelper.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::createStringError;
using llvm::Expected;
namespace fs = llvm::sys::fs;

static constexpr StringLiteral kRuntimeHeader =
#include "RuntimeHeader.inc"
    ;
static constexpr StringLiteral kClusterHeader =
#include "ClusterHeader.inc"
    ;

OwningOpRef<ModuleOp> flashmsa::declareExports(ModuleOp source,
                                               ModuleOp lowered) {
  OwningOpRef<ModuleOp> exports = ModuleOp::create(source.getLoc());
  for (func::FuncOp function : source.getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    // `flashmsa.planning` leaves out one of the two.
    if (lowered.lookupSymbol(function.getName()))
      exports->push_back(function.cloneWithoutRegions());
    std::string planning = (function.getName() + kPlanSuffix).str();
    if (lowered.lookupSymbol(planning) && !source.lookupSymbol(planning))
      exports->push_back(func::FuncOp::create(
          function.getLoc(), planning,
          function.getFunctionType().clone(function.getArgumentTypes(), {})));
  }
  return exports;
}

static bool takesHandle(func::FuncOp function) {
  return llvm::any_of(function.getArgumentTypes(),
                      llvm::IsaPred<CommunicatorType, PlanType>);
}

static bool isKeyword(StringRef name) {
  constexpr StringLiteral kKeywords =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch"
      " char char8_t char16_t char32_t class co_await co_return co_yield compl"
      " concept const const_cast consteval constexpr constinit continue"
      " decltype default delete do double dynamic_cast else enum explicit"
      " export extern false float for friend goto if inline int long main"
      " mutable namespace new noexcept not not_eq nullptr operator or or_eq"
      " private protected public register reinterpret_cast requires restrict"
      " return short signed sizeof static static_assert static_cast struct"
      " switch template this thread_local throw true try typedef typeid"
      " typename typeof union unsigned using virtual void volatile wchar_t"
      " while xor xor_eq"
      " NULL linux unix ";
  return kKeywords.contains((" " + name + " ").str()) || name.ends_with("_t");
}

/// Exporting such a name would replace that function for the whole process.
static bool isInCLibrary(StringRef name) {
  static void *library = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  return library && dlsym(library, name.str().c_str());
}

/// Whether a header for `functions` has another use for `name`.
static bool isDeclared(StringRef name, ArrayRef<func::FuncOp> functions) {
  if (StringRef stem = name; stem.consume_back("_buffer_count"))
    return llvm::any_of(functions,
                        [&](func::FuncOp x) { return x.getName() == stem; });
  llvm::Regex word(("[^[:alnum:]_]" + name + "[^[:alnum:]_]").str());
  return name.starts_with_insensitive("flashmsa") &&
         (word.match(kRuntimeHeader) || word.match(kClusterHeader));
}

/// Leaves out a tensor's encoding, which could end a comment.
static std::string describeType(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    type = RankedTensorType::get(tensor.getShape(), tensor.getElementType());
  return debugString(type);
}

static void declare(raw_ostream &os, func::FuncOp function) {
  os << "\n/* The buffers of " << function.getName() << ":\n";
  unsigned buffer = 0;
  DenseSet<int64_t> inPlace;
  for (auto [n, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto result = function.getArgAttrOfType<IntegerAttr>(n, kUpdatedByAttr);
    if (result)
      inPlace.insert(result.getInt());
    os << llvm::formatv(" * {0,3}  {1,-8}  {2}\n", buffer++,
                        result ? "updated" : "argument", describeType(type));
  }
  for (auto [n, type] : llvm::enumerate(function.getResultTypes()))
    if (!inPlace.contains(static_cast<int64_t>(n)))
      os << llvm::formatv(" * {0,3}  result    {1}\n", buffer++,
                          describeType(type));
  os << llvm::formatv(
      " */\n"
      "enum {{ {0}_buffer_count = {1} };\n"
      "int32_t {0}_result_shapes(FlashmsaBuffer *buffers);\n"
      "int32_t {0}_workspace_size(const FlashmsaBuffer *buffers, "
      "int64_t *bytes);\n"
      "int32_t {0}(const FlashmsaBuffer *buffers, void *workspace,\n"
      "    int64_t workspaceBytes, void *stream);\n",
      function.getName(), buffer);
}

Expected<std::string> flashmsa::writeHeader(ArrayRef<func::FuncOp> functions,
                                            ArrayRef<Target> targets) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << kHeaderStart << ", for ";
  llvm::interleaveComma(targets, os, [&](Target x) { os << x.name; });
  os << ". The functions are at the end. */\n\n#pragma once\n\n"
     << kRuntimeHeader;
  if (llvm::any_of(functions, takesHandle))
    os << "\n" << kClusterHeader;
  os << "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n";
  for (func::FuncOp function : functions) {
    if (isKeyword(function.getName()))
      return createStringError("a C header cannot declare @" +
                               function.getName() + "; rename the function");
    if (isInCLibrary(function.getName()))
      return createStringError("the C library has its own " +
                               function.getName() + "; rename the function");
    if (isDeclared(function.getName(), functions))
      return createStringError("the header has its own " + function.getName() +
                               "; rename the function");
    declare(os, function);
  }
  os << "\n#ifdef __cplusplus\n}\n#endif\n";
  return text;
}

Expected<std::string> flashmsa::linkShared(StringRef object,
                                           ArrayRef<std::string> exported) {
  std::string name = getEnv("CXX");
  llvm::ErrorOr<std::string> compiler =
      llvm::sys::findProgramByName(name.empty() ? "c++" : name);
  if (!compiler)
    return createStringError(
        "a shared library needs a C++ compiler to link it, but there is no '" +
        (name.empty() ? "c++" : name) + "'; set CXX, or use --emit=obj");
  std::string runtime = getLibraryDirectory() + "/libflashmsa-runtime.a";
  if (!fs::exists(runtime))
    return createStringError("the runtime is missing: '" + runtime + "'");

  // Libraries in one process then share a runtime, and its last error.
  ScratchFile script;
  if (llvm::Error error = script.create(
          "map", "{ global: flashmsa*; \"" + llvm::join(exported, "\"; \"") +
                     "\"; local: *; };\n"))
    return error;

  // The runtime's threads outlive a call, so the code is never unmapped.
  Expected<ToolOutput> linked = convert(
      {*compiler, "-shared", "-pthread", "-static-libstdc++", "-static-libgcc",
       "-Wl,-z,nodelete", "-Xlinker", "--version-script", "-Xlinker",
       script.getPath(), "-Wl,--gc-sections,--no-undefined,--whole-archive",
       runtime, "-Wl,--no-whole-archive", "-ldl"},
      object, "o", "so");
  if (!linked)
    return linked.takeError();
  return std::move(linked->code);
}
