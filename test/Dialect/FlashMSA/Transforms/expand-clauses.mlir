// RUN: msa-opt %s --flashmsa-expand-masks --canonicalize --cse | FileCheck %s

!x = tensor<2x4x128x64xf16>
!lse = tensor<2x4x128xf32>

// Each sequence has its own alignment, and the lengths stay on the op.
// CHECK-LABEL: @lengths
// CHECK: kv_lengths(%arg1 : tensor<2xi32>) mask(
// CHECK-NEXT: tensor.extract %arg1[%b]
// CHECK: %[[KEYS:.*]] = arith.maxsi
// CHECK-NEXT: %[[SHIFT:.*]] = arith.subi %[[KEYS]], %c128
// CHECK-NEXT: %[[KEEP:.*]] = arith.cmpi sge, %j, %[[SHIFT]]
// CHECK-NEXT: flashmsa.yield %[[KEEP]]
func.func @lengths(%x: !x, %n: tensor<2xi32>) -> !x {
  %out, %lse = flashmsa.attention %x, %x, %x kv_lengths(%n : tensor<2xi32>) mask(%b, %h, %i, %j) {
    %shift = flashmsa.alignment
    %keep = arith.cmpi sge, %j, %shift : index
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// Positions are read at the head of the keys, which the head's offset does not move.
// CHECK-LABEL: @positions
// CHECK: flashmsa.attention %arg0, %arg0, %arg0 mask(
// CHECK-NEXT: tensor.extract %arg1[%b, %h, %j]
// CHECK: %[[J:.*]] = arith.maxsi
// CHECK: arith.cmpi sle, %[[J]],
func.func @positions(%x: !x, %at: tensor<2x4x128xi32>, %n: index) -> !x {
  %out, %lse = flashmsa.attention %x, %x, %x q_offset(%n) head_offset(%n)
      kv_positions(%at : tensor<2x4x128xi32>) mask(%b, %h, %i, %j) {
    %keep = flashmsa.causal %i, %j
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}

// Three ops depend on both the row and the column.
// CHECK-LABEL: @dropout
// CHECK: %[[FACTOR:.*]] = arith.select
// CHECK: weight(
// CHECK: %[[ROW:.*]] = arith.ori
// CHECK: %[[COLUMN:.*]] = arith.ori
// CHECK-NEXT: %[[BITS:.*]] = arith.muli %[[ROW]], %[[COLUMN]] : i32
// CHECK-NEXT: %[[KEEP:.*]] = arith.cmpi uge, %[[BITS]]
// CHECK-NEXT: %[[W:.*]] = arith.select %[[KEEP]], %[[FACTOR]]
// CHECK-NEXT: flashmsa.yield %[[W]]
func.func @dropout(%x: !x, %rate: f32, %seed: i64) -> !x {
  %out, %lse = flashmsa.attention %x, %x, %x weight(%b, %h, %i, %j) {
    %w = flashmsa.dropout %b, %h, %i, %j rate %rate seed %seed
    flashmsa.yield %w : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %out : !x
}
