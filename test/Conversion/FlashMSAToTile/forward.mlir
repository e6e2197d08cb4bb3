// RUN: msa-opt %s --split-input-file --flashmsa-tile="rows=64 columns=32" --verify-diagnostics \
// RUN:   | FileCheck %s

!qk = tensor<?x?x?x20xf16>
!v = tensor<?x?x?x64xf16>

// Queries are held, and keys and values are streamed. Dims are padded to 16. A
// log-sum-exp that nothing uses is not stored.
// CHECK-LABEL: func @forward
// CHECK:       tile.grid
// CHECK:         %[[Q:.*]] = tile.load {{.*}} -> tensor<64x32xf16>
// CHECK:         tile.stream(%{{.*}} by 64, %{{.*}} by 32)
// CHECK:           %[[K:.*]] = tile.load {{.*}} -> tensor<32x32xf16>
// CHECK:           %[[S:.*]] = tile.dot %[[Q]], %[[K]] transposed
// CHECK:           tile.masked
// CHECK:           %[[V:.*]] = tile.load {{.*}} -> tensor<32x64xf16>
// CHECK:           tile.dot %{{.*}}, %[[V]] plus
// A part keeps its output, greatest score and total in f32.
// CHECK-COUNT-3: tile.store {{.*}}xf32> ->
// CHECK-NEXT:    } else {
// CHECK-NOT:     tile.store
// CHECK:         tile.store {{.*}} : tensor<64x64xf16>
// CHECK-NOT:     tile.store
func.func @forward(%q: !qk, %k: !qk, %v: !v) -> !v {
  %out, %lse = flashmsa.attention %q, %k, %v {flashmsa.queries = "long"}
      : (!qk, !qk, !v) -> (!v, tensor<?x?x?xf32>)
  return %out : !v
}

// -----

!t = tensor<?x?x?x64xf16>

// The score region runs before the mask, and reads buffers.
// CHECK-LABEL: func @score
// CHECK:       %[[SCORES:.*]] = tile.map
// CHECK:         memref.load
// CHECK:       tile.masked %[[SCORES]]
func.func @score(%q: !t, %bias: tensor<?xf32>) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q score(%s, %b, %h, %i, %j) {
    %x = tensor.extract %bias[%j] : tensor<?xf32>
    %sum = arith.addf %s, %x : f32
    flashmsa.yield %sum : f32
  } : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x?xf16>

func.func @dynamic_dim(%q: !t) -> !t {
  // expected-error@+1 {{has a dynamic head dim}}
  %out, %lse = flashmsa.attention %q, %q, %q : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x64xf16>

func.func @named_mask(%q: !t) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    // expected-error@+1 {{run --flashmsa-expand-masks}}
    %keep = flashmsa.causal %i, %j
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}
