// Regions give the documented values where plain arithmetic would trap or give
// poison. With one key, the log-sum-exp is the score.

// DEFINE: %{run} = msa-run %s --input=random --function
// RUN: %{run}=divide --input=7 --input=0 | FileCheck %s -DVALUE=7
// RUN: %{run}=divide --input=7 --input=-1 | FileCheck %s -DVALUE=-7
// RUN: %{run}=divide --input=-2147483648 --input=-1 | FileCheck %s -DVALUE=-2.14748e+09
// RUN: %{run}=shift --input=3 --input=2 | FileCheck %s -DVALUE=12
// RUN: %{run}=shift --input=3 --input=32 | FileCheck %s -DVALUE=0
// RUN: %{run}=convert --input=-5.5 | FileCheck %s -DVALUE=-5
// RUN: %{run}=convert --input=1000 | FileCheck %s -DVALUE=127
// RUN: %{run}=convert --input=-1000 | FileCheck %s -DVALUE=-128
// RUN: %{run}=convert --input=nan | FileCheck %s -DVALUE=0
// RUN: %{run}=lookup --input=1000000000000 | FileCheck %s -DVALUE=30
// RUN: %{run}=lookup --input=-1 | FileCheck %s -DVALUE=10

// CHECK: result 0: 1x1x1xf32 = [[VALUE]]{{$}}

!x = tensor<1x1x1x64xf32>
!lse = tensor<1x1x1xf32>

func.func @divide(%x: !x, %n: i32, %d: i32) -> !lse {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %quotient = arith.divsi %n, %d : i32
    %score = arith.sitofp %quotient : i32 to f32
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}

func.func @shift(%x: !x, %n: i32, %amount: i32) -> !lse {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %shifted = arith.shli %n, %amount : i32
    %score = arith.sitofp %shifted : i32 to f32
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}

func.func @convert(%x: !x, %real: f32) -> !lse {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %integer = arith.fptosi %real : f32 to i8
    %score = arith.sitofp %integer : i8 to f32
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}

func.func @lookup(%x: !x, %n: index) -> !lse {
  %table = arith.constant dense<[10.0, 20.0, 30.0]> : tensor<3xf32>
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %score = tensor.extract %table[%n] : tensor<3xf32>
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}

// A call is inlined first, so its body is guarded too.
// RUN: %{run}=call --input=9 --input=0 | FileCheck %s -DVALUE=9
func.func private @quotient(%n: i32, %d: i32) -> f32 {
  %quotient = arith.divui %n, %d : i32
  %real = arith.uitofp %quotient : i32 to f32
  return %real : f32
}

func.func @call(%x: !x, %n: i32, %d: i32) -> !lse {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    %score = func.call @quotient(%n, %d) : (i32, i32) -> f32
    flashmsa.yield %score : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return %lse : !lse
}
