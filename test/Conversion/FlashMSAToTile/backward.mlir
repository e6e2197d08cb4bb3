// RUN: msa-opt %s --split-input-file --flashmsa-tile --canonicalize --verify-diagnostics | FileCheck %s

// The kernels write straight to the caller's buffers.
// RUN: msa-opt %S/../../Dialect/Tile/Inputs/backward.mlir --flashmsa-to-nvvm -o /dev/null \
// RUN:   --mlir-print-ir-after=flashmsa-results-to-arguments 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OWNED --implicit-check-not=memref.copy
// OWNED: flashmsa.result

!t = tensor<?x?x?x64xf16>
!lse = tensor<?x?x?xf32>

// One kernel holds keys, sees the mask transposed, and adds to dQ.
// CHECK-LABEL: func @fused
// CHECK:       %[[SUMS:.*]] = memref.alloc{{.*}}x8192xf32>
// CHECK:       vector.store %{{.*}}, %[[SUMS]]
// CHECK:       tile.kernel
// CHECK:       tile.stream{{.*}} {descending, interleaved} mask
// CHECK-NEXT:    ^bb0(%{{.*}}: index, %{{.*}}: index, %[[ROW:.*]]: index, %[[COLUMN:.*]]: index):
// CHECK-NEXT:      arith.cmpi sle, %[[ROW]], %[[COLUMN]]
// CHECK-COUNT-5:   tile.dot
// CHECK:           tile.accumulate %{{.*}}, %[[SUMS]]
// CHECK-NOT:   tile.kernel
// CHECK:       memref.load %[[SUMS]]
func.func @fused(%x: !t, %lse: !lse) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x mask(%b, %h, %i, %j) {
    %keep = arith.cmpi sle, %j, %i : index
    flashmsa.yield %keep : i1
  } : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}

// Under a window, the heads that share keys go one after another.
// CHECK-LABEL: func @window
// CHECK:       tile.stream{{.*}} {descending} mask
func.func @window(%x: !t, %lse: !lse) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x mask(%b, %h, %i, %j) {
    %left = arith.constant 256 : index
    %first = arith.subi %i, %left : index
    %before = arith.cmpi sle, %j, %i : index
    %near = arith.cmpi sge, %j, %first : index
    %keep = arith.andi %before, %near : i1
    flashmsa.yield %keep : i1
  } : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}

// -----

!t = tensor<?x?x?x64xf16>
!lse = tensor<?x?x?xf32>

// In a fixed order, dQ has its own kernel and nothing is added in memory.
// CHECK-LABEL: func @deterministic
// CHECK:         tile.kernel
// CHECK-COUNT-3: tile.dot
// CHECK-NOT:     tile.{{dot|accumulate}}
// CHECK:         tile.kernel
// CHECK-COUNT-4: tile.dot
// CHECK-NOT:     tile.{{dot|accumulate}}
// CHECK:         return
func.func @deterministic(%x: !t, %lse: !lse) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x deterministic
      : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}

// -----

!t = tensor<?x?x?x64xf16>
!lse = tensor<?x?x?xf32>

// A first kernel, of two products, takes dO·O from the weights.
// CHECK-LABEL: func @precise
// CHECK:         tile.stream
// CHECK-NOT:     partial_only
// CHECK-COUNT-2: tile.dot
// CHECK-NOT:     tile.dot
// CHECK:         tile.kernel
// CHECK-COUNT-5: tile.dot
func.func @precise(%x: !t, %lse: !lse) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x {flashmsa.precise}
      : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}

// A weight region has it for partial tiles.
// CHECK-LABEL: func @weight
// CHECK:         tile.stream{{.*}} {partial_only}
// CHECK-COUNT-2: tile.dot
// CHECK-NOT:     tile.dot
// CHECK:         tile.kernel
func.func @weight(%x: !t, %lse: !lse, %w: f32) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x weight(%b, %h, %i, %j) {
    flashmsa.yield %w : f32
  } : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}
