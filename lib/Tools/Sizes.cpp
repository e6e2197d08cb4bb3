//===- Sizes.cpp - Dynamic sizes for random arguments ---------------------===//

#include "Sizes.h"

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::flashmsa;
using Role = SizeChooser::Role;
using enum SizeChooser::Role;

/// Indexed by Role.
static constexpr StringRef kRoleNames[] = {
    "batch", "heads", "kv_heads", "length", "kv_length", "dim", "value_dim"};

/// The roles of an output, or of its log-sum-exp.
static SmallVector<Role> getOutputRoles(size_t rank) {
  return SmallVector<Role>(
      ArrayRef<Role>{Batch, Heads, Length, ValueDim}.take_front(rank));
}

/// Whether a `linalg` op pairs the elements of `operand` with those of a result
/// of attention or of a merge, as it does a gradient's.
static bool isReadBesideOutput(OpOperand &operand) {
  auto op = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  return op && llvm::any_of(op->getOpOperands(), [&](OpOperand &other) {
           return isa_and_present<AttentionOp, MergeOp, RoundOutputOp>(
                      other.get().getDefiningOp()) &&
                  op.getMatchingIndexingMap(&other) ==
                      op.getMatchingIndexingMap(&operand);
         });
}

static SmallVector<Role> getAppendRoles(AppendOp op, Value tensor,
                                        size_t rank) {
  if (tensor == op.getKey() || tensor == op.getValue())
    return {Batch, KvHeads, Length, tensor == op.getKey() ? Dim : ValueDim};
  if (tensor == op.getKeyCache() || tensor == op.getValueCache())
    return {Batch, KvHeads, KvLength,
            tensor == op.getKeyCache() ? Dim : ValueDim};
  if (tensor == op.getKeyScale() || tensor == op.getValueScale())
    return SmallVector<Role>(ArrayRef<Role>{Batch, KvHeads}.take_back(rank));
  return SmallVector<Role>(ArrayRef<Role>{Batch, Position}.take_front(rank));
}

static Role getClauseRole(ClauseAxis axis) {
  switch (axis) {
  case ClauseAxis::Sequences:
    return Batch;
  case ClauseAxis::QueryHeads:
    return Heads;
  case ClauseAxis::KeyHeads:
    return KvHeads;
  case ClauseAxis::Capacity:
    return KvLength;
  default:
    return Position;
  }
}

/// The roles of a tensor that is data and no table, or none.
static SmallVector<Role> getOperandRoles(Value tensor, size_t rank) {
  for (Operation *user : tensor.getUsers()) {
    if (auto append = dyn_cast<AppendOp>(user))
      return getAppendRoles(append, tensor, rank);
    auto attention = dyn_cast<AttentionOpInterface>(user);
    if (!attention)
      continue;
    if (tensor == attention.getQuery())
      return {Batch, Heads, Length, Dim};
    if (tensor == attention.getKey())
      return {Batch, KvHeads, KvLength, Dim};
    if (tensor == attention.getValue())
      return {Batch, KvHeads, KvLength, ValueDim};
    for (Clause clause : kClauses)
      if (tensor == attention.getClause(clause))
        return llvm::map_to_vector(getAxes(clause, static_cast<int64_t>(rank)),
                                   getClauseRole);
    if (!llvm::is_contained(attention.getWrt(), tensor))
      return getOutputRoles(rank);
  }
  for (OpOperand &use : tensor.getUses())
    if (isa<MergeOp, RoundOutputOp, RestoreOutputOp>(use.getOwner()) ||
        isReadBesideOutput(use))
      return getOutputRoles(rank);
  return {};
}

/// The role of an axis that `index` indexes.
static std::optional<Role> getIndexRole(Value index) {
  Region *region = index.getParentRegion();
  auto attention = dyn_cast<AttentionOpInterface>(region->getParentOp());
  if (!attention)
    return std::nullopt;
  constexpr std::array kRoles = {Batch, Heads, Length, KvLength};
  for (auto [argument, role] :
       llvm::zip(attention.getPosition(*region), kRoles))
    if (argument == index)
      return role;
  return std::nullopt;
}

/// The ops that use `table`, under its own name or as a `wrt` argument.
static SmallVector<Operation *> getReaders(Value table) {
  SmallVector<Operation *> readers(table.getUsers());
  for (Operation *user : table.getUsers())
    if (auto attention = dyn_cast<AttentionOpInterface>(user))
      for (auto [operand, argument] :
           llvm::zip(attention.getWrt(), attention.getWrtArguments()))
        if (operand == table)
          llvm::append_range(readers, argument.getUsers());
  return readers;
}

/// The roles of a table. Reads are clamped, so any size would be legal.
static SmallVector<Role> getTableRoles(Value table, size_t rank) {
  SmallVector<Role> roles(rank, Position);
  for (size_t axis = 0; axis + 2 < rank; ++axis)
    roles[axis] = axis + 3 == rank ? Heads : Batch;

  for (Operation *user : getReaders(table)) {
    if (isa<DocumentsOp>(user) && rank == 2)
      roles[0] = Batch;
    if (auto extract = dyn_cast<tensor::ExtractOp>(user))
      for (auto [role, index] : llvm::zip_equal(roles, extract.getIndices()))
        if (std::optional<Role> found = getIndexRole(index);
            found == Batch || found == Heads)
          role = *found;
  }
  return roles;
}

static ArrayRef<int64_t> getStaticShape(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? tensor.getShape() : ArrayRef<int64_t>();
}

llvm::Expected<SizeChooser> SizeChooser::create(func::FuncOp function,
                                                ArrayRef<std::string> choices) {
  SizeChooser chooser;
  for (StringRef choice : choices) {
    auto [name, number] = choice.split('=');
    const StringRef *role = llvm::find(kRoleNames, name);
    int64_t size = 0;
    if (role == std::end(kRoleNames) || number.getAsInteger(10, size) ||
        size < 0)
      return llvm::createStringError("--size takes NAME=NUMBER, not '" +
                                     choice + "'; the names are " +
                                     llvm::join(ArrayRef(kRoleNames), ", "));
    chooser.sizes[role - kRoleNames] = size;
  }
  for (BlockArgument argument : function.getArguments())
    chooser.observe(argument, getStaticShape(argument));
  return chooser;
}

void SizeChooser::observe(BlockArgument argument, ArrayRef<int64_t> shape) {
  for (auto [role, size] :
       llvm::zip(getOperandRoles(argument, shape.size()), shape))
    if (role != Position && ShapedType::isStatic(size) &&
        !sizes[llvm::to_underlying(role)])
      sizes[llvm::to_underlying(role)] = size;
}

int64_t SizeChooser::getSize(Role role) const {
  auto known = [&](Role role) { return sizes[llvm::to_underlying(role)]; };
  auto either = [&](Role other, int64_t otherwise) {
    return known(role).value_or(known(other).value_or(otherwise));
  };
  // The length spans a few tiles and ends inside one.
  constexpr int64_t kBatch = 2, kHeads = 4, kLength = 333, kDim = 64;
  switch (role) {
  case Batch:
    return known(Batch).value_or(kBatch);
  case Heads:
    return either(KvHeads, kHeads);
  case KvHeads:
    return either(Heads, kHeads);
  case Length:
    return either(KvLength, kLength);
  case KvLength:
    return either(Length, kLength);
  case Dim:
    return either(ValueDim, kDim);
  case ValueDim:
    return either(Dim, kDim);
  case Position:
    return std::max(getSize(Length), getSize(KvLength));
  }
  llvm_unreachable("unknown role");
}

SmallVector<int64_t> SizeChooser::choose(BlockArgument argument) const {
  SmallVector<int64_t> shape(getStaticShape(argument));
  if (shape.empty())
    return shape;
  SmallVector<Role> roles = getOperandRoles(argument, shape.size());
  if (roles.empty())
    roles = getTableRoles(argument, shape.size());
  for (auto [size, role] : llvm::zip_equal(shape, roles))
    if (ShapedType::isDynamic(size))
      size = getSize(role);
  return shape;
}
