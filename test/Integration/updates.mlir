// Results that update arguments have the values that they would have without the mark.

// DEFINE: %{flags} =
// DEFINE: %{run} = msa-run %s %{flags} --function=rotate --input=1 --input=2 --input=3 | FileCheck %s --check-prefix=ROTATE
// RUN: %{run}
// REDEFINE: %{flags} = --simulate
// RUN: %{run}

// ROTATE: result 0: f32 = 2
// ROTATE: result 1: f32 = 1
// ROTATE: result 2: f32 = 3
// ROTATE: result 3: f32 = 5
!x = tensor<f32>
func.func @rotate(%a: !x {flashmsa.updated_by = 0}, %b: !x {flashmsa.updated_by = 1}, %c: !x {flashmsa.updated_by = 3}) -> (!x, !x, !x, !x) {
  %sum = linalg.add ins(%b, %c : !x, !x) outs(%c : !x) -> !x
  return %b, %a, %c, %sum : !x, !x, !x, !x
}

// RUN: not msa-run %s --function=resize --input=random:3 --input=random:4 2>&1 | FileCheck %s --check-prefix=RESIZE
// RESIZE: result 0 and the argument that it updates differ in size along axis 0
func.func @resize(%a: tensor<?xf32> {flashmsa.updated_by = 0}, %b: tensor<?xf32>) -> tensor<?xf32> {
  return %b : tensor<?xf32>
}

// Appending and attending in one function equals the same with copies.
// RUN: sed 's/{flashmsa.updated_by = .}//' %examples/append.mlir > %t.mlir
// RUN: msa-run %t.mlir --target=cpu --size=length=3,kv_length=40 --output=%t.out
// RUN: msa-run %examples/append.mlir --size=length=3,kv_length=40 --expected=%t.out
// RUN: msa-run %examples/append.mlir --size=length=3,kv_length=40 --expected=%t.out --simulate
