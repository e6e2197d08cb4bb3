// DEFINE: %{cpu} = msa-run %s --target=cpu
// DEFINE: %{simulated} = msa-run %s --simulate --target=sm_90a
// DEFINE: %{sizes} = --size=batch=1,length=70,kv_length=150 --check

// RUN: %{cpu} --function=values --check --tolerance=0 | FileCheck %s
// RUN: %{simulated} --function=values --check --tolerance=0 | FileCheck %s
// RUN: %{cpu} --function=both_passes %{sizes}
// RUN: %{simulated} --function=both_passes %{sizes}
// RUN: %{cpu} --function=two_users %{sizes}
// RUN: %{simulated} --function=two_users %{sizes}
// RUN: %{cpu} --function=overwritten %{sizes}
// RUN: not %{cpu} --function=unequal --size=length=5 2>&1 | FileCheck %s --check-prefix=UNEQUAL

!x = tensor<?x2x?x64xbf16>
!wide = tensor<?x2x?x64xf32>
!lse = tensor<?x2x?xf32>

// bf16 has steps of 2 here, so 257 ties and 259.5 goes up.
// CHECK: result 0: {{.*}} in [256, 260]
// CHECK: result 1: {{.*}} in [-0.5, 1]
// CHECK: result 2: {{.*}} in [257, 259.5]
func.func @values() -> (tensor<1x1x1x2xbf16>, tensor<1x1x1x2xbf16>, tensor<1x1x1x2xf32>) {
  %x = arith.constant dense<[[[[257.0, 259.5]]]]> : tensor<1x1x1x2xf32>
  %out, %remainder = flashmsa.round %x : tensor<1x1x1x2xf32> to tensor<1x1x1x2xbf16>
  %back = flashmsa.restore %out, %remainder : tensor<1x1x1x2xbf16> to tensor<1x1x1x2xf32>
  return %out, %remainder, %back : tensor<1x1x1x2xbf16>, tensor<1x1x1x2xbf16>, tensor<1x1x1x2xf32>
}

func.func @both_passes(%q: !x, %k: !x, %v: !x, %dout: !x) -> (!x, !x, !x, !x, !x) {
  %wide, %lse = flashmsa.attention %q, %k, %v {flashmsa.precise} : (!x, !x, !x) -> (!wide, !lse)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  %back = flashmsa.restore %out, %remainder : !x to !wide
  %d:3 = flashmsa.attention_backward %q, %k, %v, %back, %lse, %dout
      : (!x, !x, !x, !wide, !lse, !x) -> (!x, !x, !x)
  return %out, %remainder, %d#0, %d#1, %d#2 : !x, !x, !x, !x, !x
}

func.func @two_users(%q: !x, %k: !x, %v: !x, %dout: !x) -> (!x, !x) {
  %wide, %lse = flashmsa.attention %q, %k, %v : (!x, !x, !x) -> (!wide, !lse)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  %d:3 = flashmsa.attention_backward %q, %k, %v, %wide, %lse, %dout
      : (!x, !x, !x, !wide, !lse, !x) -> (!x, !x, !x)
  return %out, %d#0 : !x, !x
}

// The negation takes over the buffer of %out before the backward op runs.
func.func @overwritten(%q: !x, %k: !x, %v: !x) -> !x {
  %wide, %lse = flashmsa.attention %q, %k, %v : (!x, !x, !x) -> (!wide, !lse)
  %out, %remainder = flashmsa.round %wide : !wide to !x
  %back = flashmsa.restore %out, %remainder : !x to !wide
  %dout = arith.negf %out : !x
  %d:3 = flashmsa.attention_backward %q, %k, %v, %back, %lse, %dout
      : (!x, !x, !x, !wide, !lse, !x) -> (!x, !x, !x)
  return %d#0 : !x
}

// UNEQUAL: flashmsa.restore: the remainder and the output differ in length
func.func @unequal(%out: !x, %other: tensor<2x2x7x64xbf16>) -> !wide {
  %remainder = tensor.cast %other : tensor<2x2x7x64xbf16> to !x
  %back = flashmsa.restore %out, %remainder : !x to !wide
  return %back : !wide
}
