//===- Program.cpp - Compiled code in this process ------------------------===//

#include "flashmsa/Compiler/Program.h"

#include "Backend.h"
#include "HostCode.h"
#include "flashmsa/Runtime/Float16.h"
#include "flashmsa/Runtime/Protocol.h"
#include "flashmsa/Simulator/Simulator.h"
#include "flashmsa/Support/Symbols.h"

#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <bit>
#include <gnu/lib-names.h>

using namespace mlir;
using namespace mlir::flashmsa;
using llvm::Error;
using llvm::Expected;
namespace orc = llvm::orc;

// LLVM calls these where the processor has no instruction for a conversion.
// f16 and bf16 travel in the same registers, so `_Float16` carries either.

template <const runtime::Float16Format &format, typename Wide>
static _Float16 narrow(Wide value) {
  return std::bit_cast<_Float16>(format.encode(value));
}

template <const runtime::Float16Format &format, typename Wide>
static Wide widen(_Float16 value) {
  return static_cast<Wide>(format.decode(std::bit_cast<uint16_t>(value)));
}

template <typename Float>
static Float powi(Float base, int exponent) {
  return static_cast<Float>(std::pow(base, exponent));
}

/// What generated code may call, apart from the C library.
static orc::SymbolMap getRuntimeSymbols(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
  auto add = [&](StringRef name, auto *function) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                          llvm::JITSymbolFlags::Exported |
                                              llvm::JITSymbolFlags::Callable};
  };
  add("flashmsaRtCheckBuffers", flashmsaRtCheckBuffers);
  add("flashmsaRtCopyToDevice", flashmsaRtCopyToDevice);
  add("flashmsaRtCopyToHost", flashmsaRtCopyToHost);
  add("flashmsaRtEncodeTensorMap", flashmsaRtEncodeTensorMap);
  add("flashmsaRtFail", flashmsaRtFail);
  add("flashmsaRtHipCopyToDevice", flashmsaRtHipCopyToDevice);
  add("flashmsaRtHipCopyToHost", flashmsaRtHipCopyToHost);
  add("flashmsaRtHipLaunch", flashmsaRtHipLaunch);
  add("flashmsaRtHipMultiprocessorCount", flashmsaRtHipMultiprocessorCount);
  add("flashmsaRtHipZero", flashmsaRtHipZero);
  add("flashmsaRtLaunch", flashmsaRtLaunch);
  add("flashmsaRtLaunchEarly", flashmsaRtLaunchEarly);
  add("flashmsaRtMultiprocessorCount", flashmsaRtMultiprocessorCount);
  add("flashmsaRtParallel", flashmsaRtParallel);
  add("flashmsaRtUnloadImage", flashmsaRtUnloadImage);
  add("flashmsaRtZero", flashmsaRtZero);
#define FLASHMSA_ADD(result, name, ...)                                        \
  add("flashmsaRt" #name, flashmsaRt##name);
  FLASHMSA_CLUSTER_FUNCTIONS(FLASHMSA_ADD)
#undef FLASHMSA_ADD
  simulator::forEachSymbol(add);

  add("__extendbfsf2", &widen<runtime::kBF16, float>);
  add("__extendhfdf2", &widen<runtime::kF16, double>);
  add("__extendhfsf2", &widen<runtime::kF16, float>);
  add("__truncdfbf2", &narrow<runtime::kBF16, double>);
  add("__truncdfhf2", &narrow<runtime::kF16, double>);
  add("__truncsfbf2", &narrow<runtime::kBF16, float>);
  add("__truncsfhf2", &narrow<runtime::kF16, float>);
  add("__powidf2", &powi<double>);
  add("__powisf2", &powi<float>);
  return symbols;
}

static Error addObject(orc::LLJIT &jit, StringRef object) {
  orc::JITDylib &support =
      jit.getExecutionSession().createBareJITDylib("runtime");
  if (Error error =
          support.define(orc::absoluteSymbols(getRuntimeSymbols(jit))))
    return error;
  // A search of libm takes in libc, on which it depends.
  auto library = orc::DynamicLibrarySearchGenerator::Load(
      LIBM_SO, jit.getDataLayout().getGlobalPrefix());
  if (!library)
    return library.takeError();
  support.addGenerator(std::move(*library));

  jit.getMainJITDylib().addToLinkOrder(support);
  return jit.addObjectFile(
      llvm::MemoryBuffer::getMemBufferCopy(object, "program"));
}

template <typename Function>
static Error resolve(orc::LLJIT &jit, const Twine &name, Function &function) {
  Expected<orc::ExecutorAddr> address = jit.lookup(name.str());
  if (!address)
    return address.takeError();
  function = address->toPtr<Function>();
  return Error::success();
}

Program::Program() = default;

Program::~Program() {
  if (unload)
    unload();
}

Expected<std::unique_ptr<Program>> Program::load(StringRef object) {
  initializeLLVM();
  std::unique_ptr<Program> program(new Program);
  if (Error error = orc::LLJITBuilder()
                        .setPlatformSetUp(orc::setUpInactivePlatform)
                        .setLinkProcessSymbolsByDefault(false)
                        .create()
                        .moveInto(program->jit))
    return error;
  std::string &linkErrors = program->linkErrors;
  program->jit->getExecutionSession().setErrorReporter(
      [&linkErrors](Error error) { linkErrors += toString(std::move(error)); });

  // The first look-up links the whole object.
  Error error = addObject(*program->jit, object);
  if (!error)
    error = resolve(*program->jit, kUnloadFunction, program->unload);
  if (!error)
    return program;
  std::string message = toString(std::move(error));
  return llvm::createStringError("cannot load the program: " +
                                 (linkErrors.empty() ? message : linkErrors));
}

Expected<FlashmsaFunction> Program::lookup(StringRef name) {
  FlashmsaFunction function{};
  if (errorToBool(resolve(*jit, name, function.launch)) ||
      errorToBool(
          resolve(*jit, name + kResultShapesSuffix, function.resultShapes)) ||
      errorToBool(
          resolve(*jit, name + kWorkspaceSizeSuffix, function.workspaceSize)))
    return llvm::createStringError("the program has no function '" + name +
                                   "'");
  return function;
}
