//===- HostCode.cpp - From the LLVM dialect to a host object --------------===//

#include "HostCode.h"

#include "Backend.h"
#include "flashmsa/Support/Symbols.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Linker/Linker.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::flashmsa;

HostCpu HostCpu::get(Target target) {
  // Code that only launches kernels gains nothing from this host's extensions,
  // and without them it can be cached for other hosts.
  if (target.isGpu())
    return {"generic", ""};

  SmallVector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back(((feature.second ? "+" : "-") + feature.first()).str());
  llvm::sort(features);
  return {llvm::sys::getHostCPUName().str(), llvm::join(features, ",")};
}

/// Defines the global of each image that `module` refers to, and the function
/// that unloads them.
static void embedImages(llvm::Module &module, ArrayRef<DeviceImage> images) {
  llvm::IRBuilder<> builder(module.getContext());
  auto *unload = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), /*isVarArg=*/false),
      llvm::GlobalValue::ExternalLinkage, kUnloadFunction, module);
  builder.SetInsertPoint(
      llvm::BasicBlock::Create(module.getContext(), "", unload));

  for (const DeviceImage &image : images) {
    llvm::GlobalVariable *global =
        module.getNamedGlobal((image.moduleName + kImageSuffix).str());
    if (!global)
      continue;
    global->replaceInitializer(llvm::ConstantDataArray::getString(
        module.getContext(), image.code, /*AddNull=*/false));
    global->setConstant(true);
    global->setLinkage(llvm::GlobalValue::InternalLinkage);
    global->setAlignment(llvm::Align(64));
    builder.CreateCall(module.getOrInsertFunction("flashmsaRtUnloadImage",
                                                  builder.getVoidTy(),
                                                  builder.getPtrTy()),
                       global);
  }
  builder.CreateRetVoid();
}

static Backend::Config getHostConfig(Target target) {
  HostCpu cpu = HostCpu::get(target);
  Backend::Config config{llvm::Triple(llvm::sys::getProcessTriple()), cpu.name,
                         cpu.features,
                         target.isGpu() ? llvm::OptimizationLevel::O1
                                        : llvm::OptimizationLevel::O2,
                         /*vectorize=*/!target.isGpu()};
  // Simulated kernels are long, and run briefly.
  if (target.isSimulated)
    config.level = llvm::OptimizationLevel::O0;
  return config;
}

FailureOr<std::string> flashmsa::emitHostCode(ModuleOp module,
                                              ArrayRef<DeviceImage> images,
                                              Target target,
                                              Artifact artifact) {
  return Backend::run(
      module.getLoc(), getHostConfig(target),
      [&](Backend &backend) -> FailureOr<std::string> {
        std::unique_ptr<llvm::Module> host = backend.translate(module);
        if (!host)
          return failure();
        embedImages(*host, images);
        backend.optimize(*host);
        if (artifact == Artifact::LLVM)
          return Backend::print(*host);
        return backend.emit(*host, llvm::CodeGenFileType::ObjectFile);
      });
}

/// Defines `entry` as a call to its variant for the current device.
static void emitDispatch(llvm::Module &module, StringRef entry,
                         ArrayRef<std::string> chips) {
  auto getVariant = [&](StringRef chip) {
    return module.getFunction((entry + "." + chip).str());
  };
  auto *function =
      llvm::Function::Create(getVariant(chips[0])->getFunctionType(),
                             llvm::GlobalValue::ExternalLinkage, entry, module);
  auto addBlock = [&] {
    return llvm::BasicBlock::Create(module.getContext(), "", function);
  };
  llvm::IRBuilder<> b(addBlock());
  SmallVector<llvm::Value *> arguments(
      llvm::make_pointer_range(function->args()));
  llvm::Value *slot = b.CreateAlloca(b.getInt32Ty());
  for (auto [n, chip] : llvm::enumerate(chips)) {
    if (n == 0 && chips.size() > 1) {
      llvm::Value *status = b.CreateCall(
          module.getOrInsertFunction("flashmsaRtChooseChip", b.getInt32Ty(),
                                     b.getPtrTy(), b.getPtrTy()),
          {b.CreateGlobalString(llvm::join(chips, " ")), slot});
      llvm::BasicBlock *fails = addBlock(), *goesOn = addBlock();
      b.CreateCondBr(b.CreateIsNull(status), goesOn, fails);
      llvm::IRBuilder<>(fails).CreateRet(status);
      b.SetInsertPoint(goesOn);
    }
    llvm::BasicBlock *calls = addBlock();
    llvm::IRBuilder<> call(calls);
    call.CreateRet(call.CreateCall(getVariant(chip), arguments));
    if (n + 1 == chips.size()) {
      b.CreateBr(calls);
      break;
    }
    llvm::BasicBlock *next = addBlock();
    b.CreateCondBr(
        b.CreateICmpEQ(b.CreateLoad(b.getInt32Ty(), slot), b.getInt32(n)),
        calls, next);
    b.SetInsertPoint(next);
  }
}

FailureOr<std::string>
flashmsa::emitLibraryCode(ArrayRef<Variant> variants,
                          ArrayRef<std::string> entries) {
  auto link = [&](Backend &backend) -> FailureOr<std::string> {
    std::unique_ptr<llvm::Module> library;
    SmallVector<std::string> chips;
    for (const Variant &variant : variants) {
      std::unique_ptr<llvm::Module> own = backend.translate(*variant.module);
      if (!own)
        return failure();
      embedImages(*own, variant.images);
      chips.push_back(variant.target.name.str());
      for (llvm::GlobalValue &value : own->global_values())
        if (!value.isDeclaration())
          value.setName(value.getName() + "." + chips.back());
      if (!library)
        library = std::move(own);
      else if (llvm::Linker::linkModules(*library, std::move(own)))
        return failure();
    }
    for (llvm::GlobalValue &value : library->global_values())
      if (!value.isDeclaration())
        value.setLinkage(llvm::GlobalValue::InternalLinkage);
    // Shapes need no device.
    for (StringRef entry : entries)
      emitDispatch(*library, entry,
                   entry.ends_with(kResultShapesSuffix)
                       ? ArrayRef(chips).take_front()
                       : ArrayRef(chips));
    backend.optimize(*library);
    return backend.emit(*library, llvm::CodeGenFileType::ObjectFile);
  };
  return Backend::run(variants.front().module.get().getLoc(),
                      getHostConfig(variants.front().target), link);
}
