// RUN: msa-opt %s --flashmsa-tile --canonicalize --cse | FileCheck %s \
// RUN:   --implicit-check-not=flashmsa.round --implicit-check-not=flashmsa.restore \
// RUN:   --implicit-check-not='memref<1x2x128x64xf32'

!x = tensor<1x2x128x64xbf16>
!wide = tensor<1x2x128x64xf32>
!lse = tensor<1x2x128xf32>

// CHECK-LABEL: func @forward
// CHECK:      %[[OUT:.*]] = arith.truncf %[[MEAN:.*]] : {{.*}}128x64xf32
// CHECK-NEXT: %[[BACK:.*]] = arith.extf %[[OUT]]
// CHECK-NEXT: %[[LOST:.*]] = arith.subf %[[MEAN]], %[[BACK]]
// CHECK-NEXT: %[[REMAINDER:.*]] = arith.truncf %[[LOST]]
// CHECK-NEXT: tile.store %[[OUT]]
// CHECK-NEXT: tile.store %[[REMAINDER]]
func.func @forward(%x: !x) -> (!x, !x) {
  %wide, %lse = flashmsa.attention %x, %x, %x : (!x, !x, !x) -> (!wide, !lse)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  return %out, %remainder : !x, !x
}

// CHECK-LABEL: func @merge
// CHECK-COUNT-2: vector.store {{.*}} vector<8xbf16>
// CHECK-COUNT-2: memref.store {{.*}}xbf16
func.func @merge(%x: !x, %lse: !lse) -> (!x, !x) {
  %wide, %all = flashmsa.merge outputs(%x, %x) lses(%lse, %lse) : (!x, !x, !lse, !lse) -> (!wide, !lse)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  return %out, %remainder : !x, !x
}

// CHECK-LABEL: func @backward
// CHECK-COUNT-3: vector.load {{.*}} vector<8xbf16>
func.func @backward(%x: !x, %out: !x, %remainder: !x, %lse: !lse) -> !x {
  %wide = flashmsa.restore %out, %remainder : !x to !wide
  %d:3 = flashmsa.attention_backward %x, %x, %x, %wide, %lse, %x
      : (!x, !x, !x, !wide, !lse, !x) -> (!x, !x, !x)
  return %d#0 : !x
}
