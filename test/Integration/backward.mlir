// Derived functions run on random arguments whose sizes agree.

// DEFINE: %{derive} = msa-opt --flashmsa-derive-backward
// DEFINE: %{run} = msa-run %t --target=cpu --size=length=20,kv_length=33
// RUN: %{derive} %examples/merge.mlir -o %t && %{run} --function=merge_backward | FileCheck %s --check-prefix=FINITE
// RUN: %{derive} %examples/score.mlir -o %t && %{run} --function=score_backward | FileCheck %s --check-prefix=FINITE
// FINITE-COUNT-3: result {{.*}} in [-{{[0-9.]+}}, {{[0-9.]+}}]{{$}}
// FINITE-NOT: NaN

// A `wrt` operand keeps its own gradient when it is a constant, or equals another.
// With one key the score is the log-sum-exp: here 3a + b², where a = b = 5.
// RUN: msa-opt %s --inline --canonicalize --cse -o %t
// RUN: msa-run %t --target=cpu | FileCheck %s
// RUN: msa-opt %s --flashmsa-decompose -o %t
// RUN: msa-run %t --target=cpu | FileCheck %s
// CHECK: result 0: f32 = 3{{$}}
// CHECK: result 1: 1xf32 = 10{{$}}
// CHECK: result 2: f32 = 0{{$}}

!x = tensor<1x1x1x1xf32>
!lse = tensor<1x1x1xf32>

func.func @constants() -> (tensor<f32>, tensor<1xf32>, tensor<f32>) {
  %x = arith.constant dense<0.0> : !x
  %lse = arith.constant dense<40.0> : !lse
  %dlse = arith.constant dense<1.0> : !lse
  %a = arith.constant 5.0 : f32
  %table = arith.constant dense<5.0> : tensor<1xf32>
  %low = arith.constant 5.0 : f32
  %d:6 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      dlse(%dlse : !lse) wrt(%a, %table, %low : f32, tensor<1xf32>, f32)
      score(%s, %b, %h, %i, %j) {
        %three = arith.constant 3.0 : f32
        %entry = tensor.extract %table[%j] : tensor<1xf32>
        %square = arith.mulf %entry, %entry : f32
        %sum = math.fma %three, %a, %square : f32
        %high = arith.constant 99.0 : f32
        %y = math.clampf %sum to [%low, %high] : f32
        flashmsa.yield %y : f32
      }
      : (!x, !x, !x, !x, !lse, !x)
        -> (!x, !x, !x, tensor<f32>, tensor<1xf32>, tensor<f32>)
  return %d#3, %d#4, %d#5 : tensor<f32>, tensor<1xf32>, tensor<f32>
}
