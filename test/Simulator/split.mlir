// Both forward kernels split a long stream and join its parts, here into f32.
// Besides the kernel, loops clear the ledger, count, choose parts and join them.

// DEFINE: %{run} = msa-run %s --check --size=batch=1,kv_length=2300
// RUN: %{run},length=2 --simulate --multiprocessors=9 | FileCheck %s
// RUN: %{run},length=65 --simulate --multiprocessors=9 | FileCheck %s
// RUN: %if gpu %{ %{run},length=2 && %{run},length=65 %}

// CHECK: launches: 5
// CHECK: check 0: ok
// CHECK: check 1: ok

!q = tensor<?x2x?x40xf16>
!kv = tensor<?x1x?x40xf16>
!out = tensor<?x2x?x40xf32>
!lse = tensor<?x2x?xf32>

func.func @split(%q: !q, %k: !kv, %v: !kv, %sinks: tensor<2xf32>) -> (!out, !lse) {
  %out, %lse = flashmsa.attention %q, %k, %v sinks(%sinks : tensor<2xf32>)
      : (!q, !kv, !kv) -> (!out, !lse)
  return %out, %lse : !out, !lse
}
