// RUN: msa-opt %s --flashmsa-decompose | FileCheck %s --implicit-check-not='= flashmsa'
// RUN: msa-opt %s --flashmsa-decompose=keep-tileable | FileCheck %s --check-prefix=KEEP

!half = tensor<1x4x?x64xf16>
!single = tensor<1x4x?x64xf32>
!lse = tensor<1x4x?xf32>

// A masked pair is selected away before its score is computed.
// CHECK-LABEL: @half
// CHECK: cf.assert
// CHECK: linalg.index 3
// CHECK: %[[VISIBLE:.*]] = arith.cmpi sle
// CHECK: scf.if %[[VISIBLE]] -> (f64)
// CHECK:   scf.for {{.*}} -> (f64)
// CHECK:   math.tanh %{{.*}} : f32
// CHECK: } else {
// CHECK:   arith.constant 0xFFF0000000000000 : f64
// CHECK: math.exp %{{.*}} : f32
// CHECK: ["parallel", "parallel", "parallel", "reduction", "parallel"]
// CHECK: math.log %{{.*}} : f32

// KEEP-LABEL: @half
// KEEP-NEXT: flashmsa.attention
// KEEP-NEXT: flashmsa.causal
func.func @half(%q: !half, %k: !half) -> (!half, !lse) {
  %out, %lse = flashmsa.attention %q, %k, %k mask(%b, %h, %i, %j) {
    %keep = flashmsa.causal %i, %j
    flashmsa.yield %keep : i1
  } score(%s, %b, %h, %i, %j) {
    %capped = math.tanh %s : f32
    flashmsa.yield %capped : f32
  } : (!half, !half, !half) -> (!half, !lse)
  return %out, %lse : !half, !lse
}

// KEEP-LABEL: @single_and_merge
// KEEP-NOT: = flashmsa
// KEEP: return
func.func @single_and_merge(%x: !single) -> !half {
  %part, %l = flashmsa.attention %x, %x, %x : (!single, !single, !single) -> (!single, !lse)
  %out, %lse = flashmsa.merge outputs(%part, %part) lses(%l, %l)
      : (!single, !single, !lse, !lse) -> (!half, !lse)
  return %out : !half
}
