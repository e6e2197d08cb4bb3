// RUN: msa-opt %s --flashmsa-expand-masks --flashmsa-guard --cse \
// RUN:   --flashmsa-fold-residues --flashmsa-gather --flashmsa-fit-tiles \
// RUN:   | FileCheck %s --implicit-check-not=flashmsa.arrangement --implicit-check-not=flashmsa.tile_

!t = tensor<?x4x?x64xf16>
!lse = tensor<?x4x?xf32>
!table = tensor<?x?xi1>

// CHECK-LABEL: @dilation
// CHECK: flashmsa.arrangement = "residues"
func.func @dilation(%q: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %distance = arith.subi %i, %j : index
    %rest = arith.remsi %distance, %c4 : index
    %keep = arith.cmpi eq, %rest, %c0 : index
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// A remainder of 1 holds only where i > j, so this is no residue class.
// CHECK-LABEL: @signed_remainder
func.func @signed_remainder(%q: !t) -> !t {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %distance = arith.subi %i, %j : index
    %rest = arith.remsi %distance, %c4 : index
    %keep = arith.cmpi eq, %rest, %c1 : index
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// CHECK-LABEL: @chosen_keys
// CHECK: flashmsa.arrangement = "listed_keys"
func.func @chosen_keys(%q: !t, %table: !table) -> !t {
  %c128 = arith.constant 128 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %block = arith.divui %i, %c128 : index
    %keep = tensor.extract %table[%block, %j] : !table
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// CHECK-LABEL: @chosen_blocks
// CHECK: flashmsa.arrangement = "listed_queries"
func.func @chosen_blocks(%q: !t, %table: !table) -> !t {
  %c128 = arith.constant 128 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %block = arith.divui %j, %c128 : index
    %keep = tensor.extract %table[%i, %block] : !table
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// CHECK-LABEL: @small_blocks
// CHECK: flashmsa.tile_height = 64 : i64, flashmsa.tile_width = 64
func.func @small_blocks(%q: !t, %table: !table) -> !t {
  %c64 = arith.constant 64 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %row = arith.divui %i, %c64 : index
    %column = arith.divui %j, %c64 : index
    %keep = tensor.extract %table[%row, %column] : !table
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// CHECK-LABEL: @global_blocks
// CHECK-NOT: flashmsa.tile_height
// CHECK: flashmsa.tile_width = 64
func.func @global_blocks(%q: !t, %table: tensor<?xi1>) -> !t {
  %c64 = arith.constant 64 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %row = arith.divui %i, %c64 : index
    %column = arith.divui %j, %c64 : index
    %own = arith.cmpi eq, %row, %column : index
    %global = tensor.extract %table[%column] : tensor<?xi1>
    %keep = arith.ori %own, %global : i1
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// Narrow tiles would slow the half of the pairs that is dense.
// CHECK-LABEL: @causal_and_global_blocks
// CHECK-NOT: flashmsa.tile_width
func.func @causal_and_global_blocks(%q: !t, %table: tensor<?xi1>) -> !t {
  %c64 = arith.constant 64 : index
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %row = arith.divui %i, %c64 : index
    %column = arith.divui %j, %c64 : index
    %earlier = arith.cmpi ule, %column, %row : index
    %global = tensor.extract %table[%column] : tensor<?xi1>
    %keep = arith.ori %earlier, %global : i1
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}

// An entry for each pair shows no structure.
// CHECK-LABEL: @dense_table
func.func @dense_table(%q: !t, %table: !table) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %keep = tensor.extract %table[%i, %j] : !table
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, !lse)
  return %out : !t
}
