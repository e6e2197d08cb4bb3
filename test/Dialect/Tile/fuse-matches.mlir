// RUN: msa-opt %s --flashmsa-guard --flashmsa-tile --tile-plan-masks --tile-fuse-masks="matched-columns=128" \
// RUN:   --canonicalize | FileCheck %s --implicit-check-not='tile.map{{.*}} -> tensor<128x128'
// RUN: msa-opt %s --flashmsa-guard --flashmsa-tile --tile-plan-masks --tile-fuse-masks="matched-columns=64" \
// RUN:   --canonicalize | FileCheck %s --check-prefix=WIDE --implicit-check-not=tile.match

!t = tensor<?x?x?x64xf16>

// Each row's document is read once, and so is each column's.
// CHECK: %[[ROWS:.*]] = tile.map{{.*}} -> tensor<128x1xi32>
// CHECK:   tensor.extract
// CHECK: tile.match %[[ROWS]] from {{.*}} -> tensor<128x128xi1>
// CHECK:   tensor.extract

// WIDE: tile.map{{.*}} -> tensor<128x128xf32>
func.func @documents(%q: !t, %doc: tensor<?xi32>) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %di = tensor.extract %doc[%i] : tensor<?xi32>
    %dj = tensor.extract %doc[%j] : tensor<?xi32>
    %keep = arith.cmpi eq, %di, %dj : i32
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}
