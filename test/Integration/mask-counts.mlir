// With all scores zero, e to the log-sum-exp is the number of keys a row sees.

// DEFINE: %{run} = msa-run %s --size=length=96 --input=random --function
// RUN: %{run}=random --input=0 | FileCheck %s -DKEYS=0
// RUN: %{run}=random --input=5 | FileCheck %s -DKEYS=40
// RUN: %{run}=random --input=100 | FileCheck %s -DKEYS=96
// RUN: %{run}=window --input=9223372036854775807 | FileCheck %s -DKEYS=96
// RUN: %{run}=window --input=-3 | FileCheck %s -DKEYS=1

// CHECK: result 0: 1x1x96xf32 = [[KEYS]]{{$}}

!x = tensor<1x1x?x64xf32>
!lse = tensor<1x1x?xf32>

func.func @random(%x: !x, %count: index) -> !lse {
  %zero = arith.constant 0.0 : f32
  %out, %lse = flashmsa.attention %x, %x, %x scale(%zero) mask(%b, %h, %i, %j) {
    %keep = flashmsa.random_blocks %i, %j size 8 count %count seed 1
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  %keys = math.exp %lse : !lse
  return %keys : !lse
}

func.func @window(%x: !x, %reach: index) -> !lse {
  %zero = arith.constant 0.0 : f32
  %out, %lse = flashmsa.attention %x, %x, %x scale(%zero) mask(%b, %h, %i, %j) {
    %keep = flashmsa.window %i, %j left %reach right %reach
    flashmsa.yield %keep : i1
  } : (!x, !x, !x) -> (!x, !lse)
  %keys = math.exp %lse : !lse
  return %keys : !lse
}
