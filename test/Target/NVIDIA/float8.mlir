// RUN: msa-opt %s --split-input-file --flashmsa-guard --flashmsa-tile --tile-plan-masks --tile-fuse-masks \
// RUN:   --canonicalize --hopper-schedule --tile-place-shared --tile-specialize-warps | FileCheck %s

!q = tensor<1x1x256x64xf8E4M3FN>

// The depth of an FP8 product must be contiguous, so helpers transpose V.
// CHECK-LABEL: func @narrow
// CHECK:       tile.close %[[V:[0-9]+]]
// CHECK:       helpers
// CHECK:         tile.relay %[[V]] to %{{.*}} transposed
// CHECK-SAME:      <128x64xf8E4M3FN>> to {{.*}}<64x128xf8E4M3FN>>
// CHECK-NOT:     tile.relay
func.func @narrow(%q: !q, %k: !q, %v: !q) -> tensor<1x1x256x64xbf16> {
  %out, %lse = flashmsa.attention %q, %k, %v
      : (!q, !q, !q) -> (tensor<1x1x256x64xbf16>, tensor<1x1x256xf32>)
  return %out : tensor<1x1x256x64xbf16>
}

// -----

!q = tensor<1x1x256x64xbf16>
!kv = tensor<1x1x256x64xf8E4M3FN>

// Under 16-bit queries, they widen both K and V.
// CHECK-LABEL:   func @widened
// CHECK:         helpers
// CHECK-COUNT-2:   tile.relay {{.*}}<128x64xf8E4M3FN>> to {{.*}}<128x64xf16>>
func.func @widened(%q: !q, %k: !kv, %v: !kv) -> !q {
  %out, %lse = flashmsa.attention %q, %k, %v : (!q, !kv, !kv) -> (!q, tensor<1x1x256xf32>)
  return %out : !q
}
