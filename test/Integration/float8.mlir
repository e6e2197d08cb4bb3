// Constants, scalars, selections, copies and temporaries of f8E4M3FN.

// DEFINE: %{run} = msa-run %s --input=random --input=17 --input=100 --check --tolerance=0
// RUN: %{run} | FileCheck %s
// RUN: %{run} --simulate | FileCheck %s

// CHECK: result 1: 2xf32 in [-448, 0.001953]
// CHECK: result 2: 3xf8E4M3FN = 16
// CHECK: result 3: 3xf8E4M3FN = 96
// CHECK: result 4: 2xf8E4M3FN in [-1.5, 0.001953]
func.func @moves(%x: tensor<?xf8E4M3FN>, %scalar: f8E4M3FN, %integer: i32)
    -> (tensor<?xf8E4M3FN>, tensor<2xf32>, tensor<3xf8E4M3FN>, tensor<3xf8E4M3FN>, tensor<2xf8E4M3FN>) {
  %table = arith.constant dense<[-448.0, 0.001953125]> : tensor<2xf8E4M3FN>
  %wide = arith.extf %table : tensor<2xf8E4M3FN> to tensor<2xf32>
  %filled = tensor.splat %scalar : tensor<3xf8E4M3FN>

  %real = arith.sitofp %integer : i32 to f32
  %rounded = arith.truncf %real : f32 to f8E4M3FN
  %converted = tensor.splat %rounded : tensor<3xf8E4M3FN>

  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %other = arith.constant dense<-1.5> : tensor<2xf8E4M3FN>
  %positive = arith.cmpf ogt, %wide, %zero : tensor<2xf32>
  %chosen = arith.select %positive, %table, %other : tensor<2xi1>, tensor<2xf8E4M3FN>
  return %x, %wide, %filled, %converted, %chosen
      : tensor<?xf8E4M3FN>, tensor<2xf32>, tensor<3xf8E4M3FN>, tensor<3xf8E4M3FN>, tensor<2xf8E4M3FN>
}
