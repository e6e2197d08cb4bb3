//===- EntryPoints.cpp - The functions that callers see -------------------===//

#include "EntryPoints.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/TargetParser/Triple.h"

namespace mlir::flashmsa {

SmallVector<func::FuncOp> getEntryPoints(ModuleOp module) {
  return llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function.isPublic() && !function->hasAttr(kQueryAttr);
      });
}

std::optional<FlashmsaElementType> getElementTypeCode(Type element) {
  Builder b(element.getContext());
  const std::pair<Type, FlashmsaElementType> codes[] = {
      {b.getI1Type(), FLASHMSA_BOOL},
      {b.getI8Type(), FLASHMSA_I8},
      {b.getI16Type(), FLASHMSA_I16},
      {b.getI32Type(), FLASHMSA_I32},
      {b.getI64Type(), FLASHMSA_I64},
      {b.getIndexType(), FLASHMSA_I64},
      {b.getF16Type(), FLASHMSA_F16},
      {b.getBF16Type(), FLASHMSA_BF16},
      {b.getF32Type(), FLASHMSA_F32},
      {b.getF64Type(), FLASHMSA_F64},
      {b.getType<Float8E4M3FNType>(), FLASHMSA_F8E4M3FN},
      {b.getType<Float8E4M3FNUZType>(), FLASHMSA_F8E4M3FNUZ}};
  for (auto [type, code] : codes)
    if (type == element)
      return code;
  return std::nullopt;
}

int64_t getElementBytes(MemRefType type) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(DataLayout().getTypeSize(type.getElementType())));
}

/// Whether generated code, ours or LLVM's, may call a function of this name.
static bool isReserved(StringRef name) {
  static const llvm::TargetLibraryInfoImpl library{llvm::Triple()};
  llvm::LibFunc unused;
  bool inLibrary = name.starts_with("_") || library.getLibFunc(name, unused) ||
                   llvm::is_contained({"erfc", "erfcf"}, name);
  bool isOurs = name.consume_front("flashmsa") && !name.empty() &&
                llvm::isUpper(name.front());
  return isOurs || inLibrary;
}

static LogicalResult verifyName(func::FuncOp function) {
  StringRef name = function.getName();
  auto isLetterOrDigit = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, isLetterOrDigit))
    return emitError(function.getLoc())
           << "'" << name << "' is not a C identifier; rename the function";
  if (isReserved(name))
    return emitError(function.getLoc())
           << "the name '" << name << "' belongs to the C library or the "
           << "runtime; rename the function";
  return success();
}

static bool takesAnyStrides(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  return succeeded(type.getStridesAndOffset(strides, offset)) &&
         llvm::all_of(strides, ShapedType::isDynamic) &&
         ShapedType::isDynamic(offset) && !type.getMemorySpace();
}

static LogicalResult verifyBuffer(func::FuncOp function, const Twine &name,
                                  Type type) {
  auto error = [&] {
    return emitError(function.getLoc())
           << name.str() << " has type " << type << "; ";
  };
  // A handle, which a later pass makes an i64.
  if (type.getDialect().getNamespace() == "flashmsa")
    return success();
  Type element = type;
  if (isa<RankedTensorType, MemRefType>(type)) {
    if (cast<ShapedType>(type).getRank() > FLASHMSA_MAX_RANK)
      return error() << "the greatest rank is " << FLASHMSA_MAX_RANK;
    element = cast<ShapedType>(type).getElementType();
  }
  if (!getElementTypeCode(element))
    return error() << "use a scalar or a ranked tensor of i1, i8, i16, i32, "
                   << "i64, index, f8E4M3FN, f8E4M3FNUZ, f16, bf16, f32 or f64";
  return success();
}

LogicalResult verifyEntryPoint(func::FuncOp function) {
  if (failed(verifyName(function)))
    return failure();
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(), "a public function must have one "
                                        "block; branch with 'scf' ops");
  for (auto [n, type] : llvm::enumerate(function.getArgumentTypes())) {
    if (function.getArgAttr(n, kWorkspaceAttr))
      continue;
    if (failed(verifyBuffer(function, "argument " + Twine(n), type)))
      return failure();
    if (auto memref = dyn_cast<MemRefType>(type);
        memref && !takesAnyStrides(memref))
      return emitError(function.getLoc())
             << "argument " << n << " has type " << type
             << ", but callers may pass any strides; make it a tensor";
  }
  for (auto [n, type] : llvm::enumerate(function.getResultTypes())) {
    if (failed(verifyBuffer(function, "result " + Twine(n), type)))
      return failure();
    if (!isa<ShapedType>(type))
      return emitError(function.getLoc())
             << "result " << n << " is a scalar; return a tensor of rank 0, "
             << "or make the function private";
  }
  return success();
}

Value appendArgument(func::FuncOp function, Type type, StringRef role) {
  Builder b(function);
  unsigned n = function.getNumArguments();
  (void)function.insertArgument(
      n, type, b.getDictionaryAttr(b.getNamedAttr(role, b.getUnitAttr())),
      function.getLoc());
  return function.getArgument(n);
}

FailureOr<func::FuncOp> createQuery(func::FuncOp function, StringRef suffix,
                                    size_t results) {
  Builder b(function);
  FailureOr<func::FuncOp> query = deriveFunction(
      function, suffix, SmallVector<Type>(results, b.getIndexType()));
  if (failed(query))
    return failure();
  query->setArgAttrsAttr(function.getArgAttrsAttr());
  (*query)->setAttr(kQueryAttr, b.getUnitAttr());
  query->addEntryBlock();
  return query;
}

bool isHostMemory(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return isa_and_present<memref::AllocaOp, memref::GetGlobalOp>(
      buffer.getDefiningOp());
}

} // namespace mlir::flashmsa
