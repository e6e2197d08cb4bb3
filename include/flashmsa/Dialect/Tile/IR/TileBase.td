#ifndef FLASHMSA_TILE_BASE_TD
#define FLASHMSA_TILE_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferIntRangeInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mlir::flashmsa::tile";
  let summary = "Programs on two-dimensional tiles, for any target";
  let description = [{
    A tile program holds one tile, streams the live tiles of another operand
    past it, and carries state. Tiles in registers are static 2-D tensors, and
    `arith` and `math` supply the elementwise ops.

    This dialect is internal: it changes without notice or migration.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

// The op tells the range analysis about its results or its regions' arguments.
defvar Tile_Ranges =
    DeclareOpInterfaceMethods<InferIntRangeInterface, ["inferResultRanges"]>;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread and register hold each element of a tile";
  let description = [{
    Each axis is a mixed-radix number, least significant digit first. A digit
    `n` counts through n registers. A digit `n:s` is `(thread / s) % n`. What
    is left of an extent counts through further registers, so one layout serves
    tiles of any whole number of periods. Along an axis of extent 1, every
    thread holds the one element.

    ```mlir
    #tile.layout<rows = [8:4, 2, 8:32], columns = [2, 4:1]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"Digit">:$rowDigits,
                        ArrayRefParameter<"Digit">:$columnDigits);
  let assemblyFormat = [{
    `<` `rows` `=` `[` $rowDigits `]` `,` `columns` `=` `[` $columnDigits `]` `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    AxisLayout getRows() const { return AxisLayout(getRowDigits()); }
    AxisLayout getColumns() const { return AxisLayout(getColumnDigits()); }
  }];
}

def Tile_ScheduleAttr : AttrDef<Tile_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "A target's choices for one kernel; none changes the result";
  let parameters = (ins
    AttrOrTypeParameter<"unsigned", "warps that compute">:$warps,
    AttrOrTypeParameter<"unsigned", "registers of each thread in them">:$registers,
    AttrOrTypeParameter<"unsigned", "slots for each held tile">:$held_slots,
    AttrOrTypeParameter<"unsigned", "slots for each streamed tile">:$slots,
    AttrOrTypeParameter<"bool",
        "whether held tiles move on to registers">:$hold_in_registers,
    AttrOrTypeParameter<"unsigned",
        "16-bit columns of the buffer that stores go through, or 0">:$staging_columns,
    AttrOrTypeParameter<"bool",
        "whether dots run under other work">:$overlap,
    AttrOrTypeParameter<"bool",
        "whether groups of warps take turns to issue dots">:$turns,
    AttrOrTypeParameter<"unsigned",
        "MiB of streamed data to keep in the cache at once; 0 if it is read once">:$cache_mib);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_Reduction : I32EnumAttr<"Reduction", "how to combine elements", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = Tile_Dialect.cppNamespace;
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class Tile_TensorOf<list<Type> elements> : Type<
    And<[RankedTensorOf<elements>.predicate, HasAnyRankOfPred<[2]>,
         HasStaticShapePred]>,
    "static 2-D tensor", "::mlir::RankedTensorType">;
def Tile_Tensor : Tile_TensorOf<[AnyType]>;

def Tile_SharedType : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "A tile in shared memory, arranged as the target likes";
  let parameters = (ins "int64_t":$rows, "int64_t":$columns,
                        "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
}

def Tile_RingType : TypeDef<Tile_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "A bounded queue in shared memory";
  let description = [{
    Each slot holds a few scalars, called notes, and a tile if one is named.
    One warp fills the slots, and every computing warp sees each of them.
  }];
  let parameters = (ins "unsigned":$slots, OptionalParameter<"SharedType">:$tile);
  let assemblyFormat = "`<` $slots (`of` $tile^)? `>`";
}

def Tile_FutureType : TypeDef<Tile_Dialect, "Future"> {
  let mnemonic = "future";
  let summary = "A tile that a running dot will produce";
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

#endif // FLASHMSA_TILE_BASE_TD
