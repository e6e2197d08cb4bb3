// RUN: msa-opt %s --flashmsa-expand-masks | FileCheck %s --implicit-check-not='= flashmsa.{{[^a]}}'

!q = tensor<1x4x?x64xf16>
!lse = tensor<1x4x?xf32>

// The shift that aligns the last query with the last key is computed once.
// CHECK-LABEL: @causal
// CHECK: tensor.dim %arg0
// CHECK: tensor.dim %arg1
// CHECK: %[[QUERIES:.*]] = arith.maxsi
// CHECK: %[[KEYS:.*]] = arith.maxsi
// CHECK: %[[SHIFT:.*]] = arith.subi %[[KEYS]], %[[QUERIES]]
// CHECK: flashmsa.attention
// CHECK-NEXT: %[[P:.*]] = arith.addi %i, %[[SHIFT]]
// CHECK-NEXT: %[[KEEP:.*]] = arith.cmpi sle, %j, %[[P]]
// CHECK-NEXT: flashmsa.yield %[[KEEP]]
func.func @causal(%q: !q, %k: !q) {
  %out, %lse = flashmsa.attention %q, %k, %k mask(%b, %h, %i, %j) {
    %keep = flashmsa.causal %i, %j
    flashmsa.yield %keep : i1
  } : (!q, !q, !q) -> (!q, !lse)
  return
}

// A parameter is clamped outside the op, so that p - left cannot wrap.
// CHECK-LABEL: @window
// CHECK: %[[LIMIT:.*]] = arith.constant 4294967296
// CHECK: %[[BELOW:.*]] = arith.minsi %arg1, %[[LIMIT]]
// CHECK: %[[LEFT:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: flashmsa.attention
// CHECK: %[[FIRST:.*]] = arith.subi %{{.*}}, %[[LEFT]]
// CHECK: arith.cmpi sge, %j, %[[FIRST]]
func.func @window(%q: !q, %left: index) {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %keep = flashmsa.window %i, %j left %left right 0
    flashmsa.yield %keep : i1
  } : (!q, !q, !q) -> (!q, !lse)
  return
}

// CHECK-LABEL: @parameter_from_region
// CHECK: flashmsa.attention
// CHECK: arith.minsi %h,
func.func @parameter_from_region(%q: !q) {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %keep = flashmsa.prefix %i, %j length %h
    flashmsa.yield %keep : i1
  } : (!q, !q, !q) -> (!q, !lse)
  return
}

// The batch and head come from the region, however deep the mask lies in it.
// CHECK-LABEL: @nested_in_score
// CHECK: scf.if
// CHECK-DAG: %[[ROW:.*]] = arith.floordivsi %{{[0-9]+}}, %c32
// CHECK-DAG: %[[COLUMN:.*]] = arith.floordivsi %j, %c32
// CHECK: tensor.extract %arg2[%b, %h, %[[ROW]], %[[COLUMN]]]
func.func @nested_in_score(%q: !q, %k: !q, %table: tensor<?x?x?x?xi1>, %on: i1) {
  %out, %lse = flashmsa.attention %q, %k, %k score(%s, %b, %h, %i, %j) {
    %changed = scf.if %on -> f32 {
      %in = flashmsa.blocks %i, %j, %table size 32 : tensor<?x?x?x?xi1>
      %bias = arith.uitofp %in : i1 to f32
      scf.yield %bias : f32
    } else {
      scf.yield %s : f32
    }
    flashmsa.yield %changed : f32
  } : (!q, !q, !q) -> (!q, !lse)
  return
}
