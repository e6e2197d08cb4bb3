// Each way in which the CPU computes a math op: an intrinsic, the C library, a
// generated function and an expansion.
// RUN: msa-run %s --target=cpu --input=0.5 --input=3 | FileCheck %s

// CHECK: result 0: bf16 = 1.648
// CHECK: result 1: bf16 = 0.5195
// CHECK: result 2: bf16 = 0.125
// CHECK: result 3: bf16 = 0.5{{$}}
// CHECK: result 4: i1 = 0
func.func @math(%x: bf16, %n: i64) -> (tensor<bf16>, tensor<bf16>, tensor<bf16>, tensor<bf16>, tensor<i1>) {
  %exp = math.exp %x : bf16
  %erf = math.erf %x : bf16
  %power = math.fpowi %x, %n : bf16, i64
  %clamped = math.clampf %x to [%power, %exp] : bf16
  %infinite = math.isinf %x : bf16
  %0 = tensor.from_elements %exp : tensor<bf16>
  %1 = tensor.from_elements %erf : tensor<bf16>
  %2 = tensor.from_elements %power : tensor<bf16>
  %3 = tensor.from_elements %clamped : tensor<bf16>
  %4 = tensor.from_elements %infinite : tensor<i1>
  return %0, %1, %2, %3, %4 : tensor<bf16>, tensor<bf16>, tensor<bf16>, tensor<bf16>, tensor<i1>
}
