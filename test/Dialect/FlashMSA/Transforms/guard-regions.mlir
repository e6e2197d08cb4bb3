// RUN: msa-opt %s --flashmsa-guard | FileCheck %s

!x = tensor<1x4x128x64xf16>
!lse = tensor<1x4x128xf32>

// CHECK-LABEL: @reads
// CHECK: %[[SIZE:.*]] = tensor.dim %arg1
// CHECK: cf.assert {{.*}} a table that a region reads is empty
// CHECK: %[[LAST:.*]] = arith.subi %[[SIZE]], %c1
// CHECK: flashmsa.attention %
// CHECK: %[[BELOW:.*]] = arith.minsi %j, %[[LAST]]
// CHECK: %[[J:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: tensor.extract %arg1[%c0{{.*}}, %c2{{.*}}, %[[J]]]
func.func @reads(%x: !x, %table: tensor<1x3x?xi1>) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    %c2 = arith.constant 2 : index
    %keep = tensor.extract %table[%b, %c2, %j] : tensor<1x3x?xi1>
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// A loop along a table stays within it, so the table may be empty.
// CHECK-LABEL: @loop_along_table
// CHECK-NOT: cf.assert
// CHECK: scf.for %[[N:.*]] = %c0
// CHECK-NEXT: tensor.extract %arg1[%[[N]]]
func.func @loop_along_table(%x: !x, %table: tensor<?xf32>) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %size = tensor.dim %table, %c0 : tensor<?xf32>
    %sum = scf.for %n = %c0 to %size step %c1 iter_args(%partial = %s) -> f32 {
      %term = tensor.extract %table[%n] : tensor<?xf32>
      %next = arith.addf %partial, %term : f32
      scf.yield %next : f32
    }
    flashmsa.yield %sum : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @constant_table
// CHECK: arith.constant dense<[true, false]>
// CHECK: flashmsa.attention %
func.func @constant_table(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    %table = arith.constant dense<[true, false]> : tensor<2xi1>
    %keep = tensor.extract %table[%h] : tensor<2xi1>
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @safe_constants
// CHECK: flashmsa.attention %
// CHECK-NEXT: arith.divsi %i, %c8 : index
// CHECK-NEXT: arith.shrui %j, %c8 : index
// CHECK-NEXT: arith.cmpi
func.func @safe_constants(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    %c8 = arith.constant 8 : index
    %0 = arith.divsi %i, %c8 exact : index
    %1 = arith.shrui %j, %c8 exact : index
    %keep = arith.cmpi eq, %0, %1 : index
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @flags
// CHECK: arith.addi %i, %j : index
// CHECK: arith.addf %s, %s fastmath<contract> : f32
func.func @flags(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %0 = arith.addi %i, %j overflow<nsw, nuw> : index
    %1 = arith.addf %s, %s fastmath<nnan, ninf, contract> : f32
    flashmsa.yield %1 : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// CHECK-LABEL: @affine_and_index
// CHECK: %[[SUM:.*]] = arith.addi %i, %h
// CHECK: %[[LEAST:.*]] = arith.minsi %[[SUM]], %j
// CHECK: %[[DIVISOR:.*]] = arith.maxui %b, %c1
// CHECK: %[[REST:.*]] = arith.remui %[[LEAST]], %[[DIVISOR]]
// CHECK: arith.cmpi ult, %[[REST]], %j
func.func @affine_and_index(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    %least = affine.min affine_map<(i, h, j) -> (i + h, j)>(%i, %h, %j)
    %rest = index.remu %least, %b
    %keep = index.cmp ult(%rest, %j)
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// A loop from the side that was not taken stops at once.
// CHECK-LABEL: @branch
// CHECK-NOT: scf.if
// CHECK: %[[LOOP:.*]] = scf.while
// CHECK: %[[MORE:.*]] = arith.cmpf
// CHECK: %[[ACTIVE:.*]] = arith.andi %arg1, %[[MORE]]
// CHECK: scf.condition(%[[ACTIVE]])
// CHECK: %[[SCORE:.*]] = arith.select %arg1, %[[LOOP]], %s
// CHECK: flashmsa.yield %[[SCORE]]
func.func @branch(%x: !x, %positive: i1, %limit: f32) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %score = scf.if %positive -> f32 {
      %large = scf.while (%a = %s) : (f32) -> f32 {
        %more = arith.cmpf olt, %a, %limit : f32
        scf.condition(%more) %a : f32
      } do {
      ^bb0(%a: f32):
        %twice = arith.addf %a, %a : f32
        scf.yield %twice : f32
      }
      scf.yield %large : f32
    } else {
      scf.yield %s : f32
    }
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}
