// RUN: msa-run %s --simulate --target=sm_90a --check --options="rows=64 columns=128 slots=3" \
// RUN:   | FileCheck %s

// FP8 queries that are widened are gathered, like short ones. These rings leave
// no room for a staging tile.
// CHECK: stored: 0 boxes
// CHECK: check 0: ok
!x = tensor<1x1x150x128xf8E4M3FN>
!out = tensor<1x1x150x128xf32>
func.func @widened(%q: !x, %k: !x, %v: !x) -> !out {
  %out, %lse = flashmsa.attention %q, %k, %v weight(%b, %h, %i, %j) {
    %half = arith.constant 0.5 : f32
    flashmsa.yield %half : f32
  } : (!x, !x, !x) -> (!out, tensor<1x1x150xf32>)
  return %out : !out
}
