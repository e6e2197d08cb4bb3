// RUN: msa-opt %s --split-input-file --flashmsa-guard --flashmsa-tile --tile-plan-masks --tile-fuse-masks \
// RUN:   --canonicalize | FileCheck %s --implicit-check-not=tile.masked
// RUN: not msa-opt %s --split-input-file --flashmsa-guard --flashmsa-tile --tile-fuse-masks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ORDER

// ORDER: error: 'tile.stream' op has no verdict; run --tile-plan-masks first

!t = tensor<?x?x?x64xf16>

// A full tile runs no mask code. In a partial one, linear comparisons are
// prefixes of each row, with no code for each element.
// CHECK-LABEL: func @window
// CHECK:       ^bb0(%{{.*}}: index, %{{.*}}: index, %[[PARTIAL:.*]]: i1, %{{.*}}: i1,
// CHECK:       %[[S:.*]] = tile.dot
// CHECK:       scf.if %[[PARTIAL]]
// CHECK-COUNT-3: tile.prefix
// CHECK-NOT:   tile.map{{.*}} -> tensor<128x128
// CHECK:         arith.select %{{.*}}, %[[S]]
// CHECK:       } else {
// CHECK-NEXT:    scf.yield %[[S]]
func.func @window(%q: !t, %reach: index) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %offset = arith.subi %i, %j : index
    %distance = math.absi %offset : index
    %keep = arith.cmpi sle, %distance, %reach : index
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x64xf16>

// A sum that may wrap is not linear, and runs for each element.
// CHECK-LABEL: func @may_wrap
// CHECK:       tile.map{{.*}} -> tensor<128x128xf32>
// CHECK:         arith.addi
// CHECK:         arith.cmpi sle
func.func @may_wrap(%q: !t, %shift: index) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %key = arith.addi %j, %shift : index
    %keep = arith.cmpi sle, %key, %i : index
    flashmsa.yield %keep : i1
  } : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}
