// RUN: msa-opt %s | msa-opt | FileCheck %s
// RUN: msa-opt %s --mlir-print-op-generic | msa-opt | FileCheck %s
// RUN: msa-opt %s --emit-bytecode | msa-opt | FileCheck %s

!x = tensor<?x4x?x64xf16>
!lse = tensor<?x4x?xf32>

// CHECK-LABEL: @plain
// CHECK-NEXT: %out, %lse = flashmsa.attention %arg0, %arg1, %arg1 {note} :
// CHECK-SAME: (tensor<?x4x?x64xf16>, tensor<?x2x?x64xf16>, tensor<?x2x?x64xf16>)
// CHECK-SAME: -> (tensor<?x4x?x64xf32>, tensor<?x4x?xf32>)
func.func @plain(%q: !x, %kv: tensor<?x2x?x64xf16>) {
  %out, %lse = flashmsa.attention %q, %kv, %kv {note}
      : (!x, tensor<?x2x?x64xf16>, tensor<?x2x?x64xf16>) -> (tensor<?x4x?x64xf32>, !lse)
  return
}

// CHECK-LABEL: @regions
// CHECK-NEXT: flashmsa.attention %arg0, %arg0, %arg0 scale(%arg1) mask(%b, %h, %i, %j) {
// CHECK-NEXT:   %[[KEEP:.*]] = arith.cmpi sle, %j, %i
// CHECK-NEXT:   flashmsa.yield %[[KEEP]] : i1
// CHECK-NEXT: } score(%s, %b, %h, %i, %j) {
// CHECK-NEXT:   flashmsa.yield %s : f32
func.func @regions(%x: !x, %scale: f32) {
  %out, %lse = flashmsa.attention %x, %x, %x scale(%scale) mask(%b, %h, %i, %j) {
    %keep = arith.cmpi sle, %j, %i : index
    flashmsa.yield %keep : i1
  } score(%s, %b, %h, %i, %j) {
    flashmsa.yield %s : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @named_masks
func.func @named_masks(%x: !x, %n: index, %ids: tensor<?xi32>, %table: tensor<?x?xi1>) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // CHECK: flashmsa.causal %i, %j{{$}}
    %0 = flashmsa.causal %i, %j
    // CHECK: flashmsa.window %i, %j left %arg1 right 0
    %1 = flashmsa.window %i, %j left %n right 0
    // CHECK: flashmsa.global_tokens %i, %j first 4
    %2 = flashmsa.global_tokens %i, %j first 4
    // CHECK: flashmsa.global_tokens_at %i, %j, %arg2 : tensor<?xi32>
    %3 = flashmsa.global_tokens_at %i, %j, %ids : tensor<?xi32>
    // CHECK: flashmsa.prefix %i, %j length %arg1
    %4 = flashmsa.prefix %i, %j length %n
    // CHECK: flashmsa.dilated %i, %j step 2 left %arg1
    %5 = flashmsa.dilated %i, %j step 2 left %n
    // CHECK: flashmsa.strided %i, %j step 8
    %6 = flashmsa.strided %i, %j step 8
    // CHECK: flashmsa.random_blocks %i, %j size 64 count %arg1 seed 7
    %7 = flashmsa.random_blocks %i, %j size 64 count %n seed 7
    // CHECK: flashmsa.documents %i, %j, %arg2 : tensor<?xi32>
    %8 = flashmsa.documents %i, %j, %ids : tensor<?xi32>
    // CHECK: flashmsa.blocks %i, %j, %arg3 size 128 : tensor<?x?xi1>
    %9 = flashmsa.blocks %i, %j, %table size 128 : tensor<?x?xi1>
    flashmsa.yield %0 : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @merge
// CHECK-NEXT: %out, %lse = flashmsa.merge outputs(%arg0, %arg1) lses(%arg2, %arg3) :
func.func @merge(%a: !x, %b: !x, %la: !lse, %lb: !lse) {
  %out, %lse = flashmsa.merge outputs(%a, %b) lses(%la, %lb) : (!x, !x, !lse, !lse) -> (!x, !lse)
  return
}

// CHECK-LABEL: @backward
// CHECK-NEXT: %dq, %dk, %dv = flashmsa.attention_backward %arg0, %arg0, %arg0, %arg0, %arg1, %arg0 {note} :
func.func @backward(%x: !x, %lse: !lse) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x {note}
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// Only the score region's uses of a `wrt` operand become its argument.
// CHECK-LABEL: @backward_clauses
// CHECK-NEXT: dlse(%arg1 : tensor<?x4x?xf32>) scale(%arg3) wrt(%arg2, %arg3 : tensor<?xf16>, f32) deterministic mask(%b, %h, %i, %j) {
// CHECK-NEXT:   arith.cmpf ord, %arg3, %arg3
// CHECK:      score(%s, %b, %h, %i, %j, %[[TABLE:.*]], %[[SCALAR:.*]]) {
// CHECK-NEXT:   tensor.extract %[[TABLE]][%j]
// CHECK:        arith.mulf %{{.*}}, %[[SCALAR]]
func.func @backward_clauses(%x: !x, %lse: !lse, %table: tensor<?xf16>, %w: f32) {
  %d:5 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      dlse(%lse : !lse) scale(%w) wrt(%table, %w : tensor<?xf16>, f32) deterministic
      mask(%b, %h, %i, %j) {
        %keep = arith.cmpf ord, %w, %w : f32
        flashmsa.yield %keep : i1
      }
      score(%s, %b, %h, %i, %j) {
        %entry = tensor.extract %table[%j] : tensor<?xf16>
        %wide = arith.extf %entry : f16 to f32
        %y = arith.mulf %wide, %w : f32
        flashmsa.yield %y : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<?xf32>, tensor<f32>)
  return
}

// CHECK-LABEL: @offsets
// CHECK-NEXT: scale(%arg1) q_offset(%arg2 : tensor<?xi32>) kv_offset(%arg3) head_offset(%arg4) :
// CHECK-NEXT: %out, %lse, %arg0 kv_offset(%arg3) deterministic :
func.func @offsets(%x: !x, %scale: f32, %rows: tensor<?xi32>, %column: index, %head: index) {
  %out, %lse = flashmsa.attention %x, %x, %x scale(%scale)
      q_offset(%rows : tensor<?xi32>) kv_offset(%column) head_offset(%head)
      : (!x, !x, !x) -> (!x, !lse)
  %d:3 = flashmsa.attention_backward %x, %x, %x, %out, %lse, %x kv_offset(%column) deterministic
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// Clauses are read in any order, and printed in one.
// CHECK-LABEL: @clauses
// CHECK-NEXT: q_offset(%arg3 : tensor<?xi32>) q_lengths(%arg3 : tensor<?xi32>) kv_lengths(%arg3 : tensor<?xi32>)
// CHECK-SAME: cu_seqlens_q(%arg2 : tensor<?xi64>) page_table(%arg4 : tensor<?x?xi32>)
// CHECK-SAME: kv_positions(%arg4 : tensor<?x?xi32>) q_scale(%arg5 : tensor<1x4xf32>)
// CHECK-SAME: k_scale(%arg5 : tensor<1x4xf32>) v_scale(%arg5 : tensor<1x4xf32>) {flashmsa.queries = "short"} :
!pool = tensor<9x4x16x64xf8E4M3FN>
!counts = tensor<?xi32>
!table = tensor<?x?xi32>
!scales = tensor<1x4xf32>
func.func @clauses(%q: !x, %pool: !pool, %starts: tensor<?xi64>, %n: !counts, %table: !table, %s: !scales) {
  %out, %lse = flashmsa.attention %q, %pool, %pool
      v_scale(%s : !scales) k_scale(%s : !scales) q_scale(%s : !scales)
      page_table(%table : !table) kv_positions(%table : !table) cu_seqlens_q(%starts : tensor<?xi64>)
      kv_lengths(%n : !counts) q_lengths(%n : !counts) q_offset(%n : !counts)
      {flashmsa.queries = "short"} : (!x, !pool, !pool) -> (!x, !lse)
  return
}

// CHECK-LABEL: @sinks_and_weight
// CHECK-NEXT: %dq, %dk, %dv, %dsinks = flashmsa.attention_backward
// CHECK-SAME: cu_seqlens_kv(%arg2 : tensor<?xi32>) sinks(%arg3 : tensor<4xbf16>) weight(%b, %h, %i, %j) {
// CHECK-NEXT: flashmsa.dropout %b, %h, %i, %j rate %arg4 seed %arg5
func.func @sinks_and_weight(%x: !x, %lse: !lse, %starts: !counts, %sinks: tensor<4xbf16>, %rate: f32, %seed: i64) {
  %d:4 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      cu_seqlens_kv(%starts : !counts) sinks(%sinks : tensor<4xbf16>)
      weight(%b, %h, %i, %j) {
        %w = flashmsa.dropout %b, %h, %i, %j rate %rate seed %seed
        flashmsa.yield %w : f32
      } : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x, tensor<4xf32>)
  return
}
