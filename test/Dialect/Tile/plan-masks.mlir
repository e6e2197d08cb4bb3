// RUN: msa-opt %s --split-input-file --flashmsa-guard --flashmsa-tile --tile-plan-masks --cse \
// RUN:   | FileCheck %s

!t = tensor<?x?x?x64xf16>

// Arithmetic on positions and run-time scalars needs no table, and no launch
// but the one that clears the ledger.
// CHECK-LABEL: func @closed_form
// CHECK:       memref.store %c0_i32{{.*}} : memref<?x5xi32>
// CHECK-NOT:   scf.parallel
// CHECK:       tile.grid
// CHECK-SAME:  cost
// CHECK:       verdict
// CHECK-NOT:   memref.load
// CHECK:       tile.yield %{{.*}}, %{{.*}} : i1, i1
func.func @closed_form(%q: !t, %left: index) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %first = arith.subi %i, %left : index
    %keep = arith.cmpi sge, %j, %first : index
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x64xf16>

// A read that is the same for a whole sequence is one more scalar.
// CHECK-LABEL: func @uniform_read
// CHECK:       memref.store %c0_i32{{.*}} : memref<?x5xi32>
// CHECK-NOT:   scf.parallel
// CHECK:       verdict
// CHECK:       memref.load
func.func @uniform_read(%q: !t, %lengths: tensor<?xindex>) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %length = tensor.extract %lengths[%b] : tensor<?xindex>
    %keep = arith.cmpi slt, %j, %length : index
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x64xf16>

// One-sided lookups are summarised. The map leaves out batch and head.
// CHECK-LABEL: func @lookups
// CHECK:       %[[MAP:.*]] = memref.alloc{{.*}}x2xi32>
// CHECK:       %[[SUMMARIES:.*]] = memref.alloc{{.*}}x1x2xi64>
// CHECK:       memref.store %{{.*}}, %[[SUMMARIES]]
// CHECK:       memref.store %{{.*}}, %[[MAP]]
// CHECK:       memref.atomic_rmw andi %{{.*}}, %[[MAP]]
// CHECK:       verdict
// CHECK:       memref.load %[[MAP]][%c0{{[_0-9]*}}, %c0
func.func @lookups(%q: !t, %doc: tensor<?xi32>) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %x = tensor.extract %doc[%i] : tensor<?xi32>
    %y = tensor.extract %doc[%j] : tensor<?xi32>
    %keep = arith.cmpi eq, %x, %y : i32
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}

// -----

!t = tensor<?x?x?x64xf16>

// What intervals cannot follow is evaluated, with nothing to summarise.
// CHECK-LABEL: func @anything_else
// CHECK-NOT:   x2xi64>
// CHECK:       scf.while
// CHECK:       memref.atomic_rmw ori
// CHECK:       tile.kernel
func.func @anything_else(%q: !t, %n: index) -> !t {
  %out, %lse = flashmsa.attention %q, %q, %q mask(%b, %h, %i, %j) {
    %x = arith.xori %i, %j : index
    %keep = arith.cmpi slt, %x, %n : index
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
  return %out : !t
}
