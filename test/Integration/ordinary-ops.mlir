// Ordinary tensor programs run through the pipeline too.

!row = tensor<?xf32>

// An update in place does not reach the caller's argument.
// RUN: msa-run %s --function=update --input=random:5 | FileCheck %s --check-prefix=UPDATE
// UPDATE: argument 0: [[RANGE:.*]]
// UPDATE: result 0: 5xf32 in [{{.*}}, 100]
// UPDATE: result 1: [[RANGE]]
func.func @update(%x: !row) -> (!row, !row) {
  %c0 = arith.constant 0 : index
  %large = arith.constant 100.0 : f32
  %y = tensor.insert %large into %x[%c0] : !row
  return %y, %x : !row, !row
}

// RUN: msa-run %s --function=reshape --input=random:3 | FileCheck %s --check-prefix=RESHAPE
// RESHAPE: result 0: 4x2xf32 in [{{.*}}, 9]
func.func @reshape(%x: !row) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %nine = arith.constant 9.0 : f32
  %padded = tensor.pad %x low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %nine : f32
  } : !row to !row
  %both = tensor.concat dim(0) %padded, %padded : (!row, !row) -> !row
  %rows = tensor.dim %padded, %c0 : !row
  %pairs = tensor.expand_shape %both [[0, 1]] output_shape [%rows, 2] : !row into tensor<?x2xf32>
  return %pairs : tensor<?x2xf32>
}

// RUN: msa-run %s --function=branch_and_loop --input=1 --input=3 | FileCheck %s --check-prefix=LOOP
// LOOP: result 0: 3xf32 = 24{{$}}
func.func @branch_and_loop(%repeat: i1, %n: index) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %three = arith.constant 3.0 : f32
  %x = tensor.splat %three[%n] : !row
  %y = scf.if %repeat -> !row {
    %doubled = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> !row {
      %b = arith.addf %a, %a : !row
      scf.yield %b : !row
    }
    scf.yield %doubled : !row
  } else {
    scf.yield %x : !row
  }
  return %y : !row
}

// RUN: msa-run %s --function=softmax | FileCheck %s --check-prefix=SOFTMAX
// SOFTMAX: result 0: 2xf32 in [0.2689, 0.7311]
func.func @softmax() -> tensor<2xf32> {
  %x = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<2xf32>
  %y = linalg.softmax dimension(0) ins(%x : tensor<2xf32>) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// RUN: not msa-run %s --function=temporary --input=4611686018427387904 2>&1 | FileCheck %s --check-prefix=SIZE
// RUN: not msa-run %s --function=temporary --input=-1 2>&1 | FileCheck %s --check-prefix=SIZE
// SIZE: the size of a temporary is negative or overflows
func.func @temporary(%n: index) -> tensor<f32> {
  %one = arith.constant 1.0 : f32
  %x = tensor.splat %one[%n] : !row
  %initial = tensor.from_elements %one : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : !row) outs(%initial : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}
