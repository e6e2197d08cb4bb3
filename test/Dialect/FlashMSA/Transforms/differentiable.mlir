// RUN: msa-opt %s --split-input-file --flashmsa-guard --verify-diagnostics | FileCheck %s

// Integer arithmetic on the bits of a float does not hide the dependence.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @bits(%x: !x, %lse: !lse, %n: index) {
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      score(%s, %b, %h, %i, %j) {
        %bits = arith.bitcast %s : f32 to i32
        %twice = arith.addi %bits, %bits : i32
        // expected-error @+1 {{'arith.bitcast' op has no derivative}}
        %y = arith.bitcast %twice : i32 to f32
        flashmsa.yield %y : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// -----

// Nor does a use within a loop.
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @loop(%x: !x, %lse: !lse, %n: index) {
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      score(%s, %b, %h, %i, %j) {
        %zero = arith.constant 0.0 : f32
        // expected-error @+1 {{'scf.for' op has no derivative}}
        %y = scf.for %t = %b to %n step %h iter_args(%sum = %zero) -> f32 {
          %next = arith.addf %sum, %s : f32
          scf.yield %next : f32
        }
        flashmsa.yield %y : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}

// -----

// Ops with no derivative are fine where no gradient reaches them.
// CHECK-LABEL: @off_the_path
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @off_the_path(%x: !x, %lse: !lse, %n: index) {
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x
      score(%s, %b, %h, %i, %j) {
        %one = arith.constant 1.0 : f32
        %factor = scf.for %t = %b to %n step %h iter_args(%sum = %one) -> f32 {
          %next = arith.addf %sum, %sum : f32
          scf.yield %next : f32
        }
        %bits = arith.bitcast %s : f32 to i32
        %whole = arith.fptosi %s : f32 to i32
        %less = arith.cmpi slt, %bits, %whole : i32
        %step = arith.sitofp %whole : i32 to f32
        %scaled = arith.mulf %s, %factor : f32
        %y = arith.select %less, %scaled, %step : f32
        flashmsa.yield %y : f32
      }
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return
}
