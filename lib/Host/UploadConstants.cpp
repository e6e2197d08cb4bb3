//===- UploadConstants.cpp - Constant tensors in device memory ------------===//

#include "flashmsa/Host/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::flashmsa {

#define GEN_PASS_DEF_UPLOADCONSTANTSPASS
#include "flashmsa/Host/Passes.h.inc"

namespace {
struct UploadConstantsPass
    : impl::UploadConstantsPassBase<UploadConstantsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    DenseMap<Attribute, Value> uploaded;
    function.walk([&](memref::GetGlobalOp global) {
      Value &copy = uploaded[global.getNameAttr()];
      if (!copy) {
        auto b = ImplicitLocOpBuilder::atBlockBegin(global.getLoc(),
                                                    &function.front());
        Value source = b.clone(*global)->getResult(0);
        copy = memref::AllocOp::create(b, global.getType());
        gpu::MemcpyOp::create(b, TypeRange(), ValueRange(), copy, source);
      }
      global.replaceAllUsesWith(copy);
      global.erase();
    });
  }
};
} // namespace

} // namespace mlir::flashmsa
