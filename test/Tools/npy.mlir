// RUN: rm -rf %t && mkdir %t && cd %t && %python %S/Inputs/npy.py write .
// DEFINE: %{run} = msa-run %s --target=cpu
// DEFINE: %{print} = --output=out && %python %S/Inputs/npy.py print out/result0.npy

func.func @f32(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  return %x : tensor<?x3xf32>
}
func.func @bf16(%x: tensor<?x3xbf16>) -> tensor<?x3xbf16> {
  return %x : tensor<?x3xbf16>
}
func.func @i32(%x: tensor<?x3xi32>) -> tensor<?x3xi32> {
  return %x : tensor<?x3xi32>
}
func.func @i1(%x: tensor<?x3xi1>, %unused: index) -> tensor<?x3xi1> {
  return %x : tensor<?x3xi1>
}
func.func @f8(%x: tensor<4xf8E4M3FN>, %y: tensor<4xf8E4M3FNUZ>) -> (tensor<4xf8E4M3FN>, tensor<4xf8E4M3FNUZ>) {
  return %x, %y : tensor<4xf8E4M3FN>, tensor<4xf8E4M3FNUZ>
}

// Every version, order and dtype gives the same array. bf16 is written as f32.
// RUN: %{run} --function=f32 --input=f4.npy %{print} | FileCheck %s
// RUN: %{run} --function=f32 --input=big-f8-v2.npy %{print} | FileCheck %s
// RUN: %{run} --function=f32 --input=f2-v3.npy %{print} | FileCheck %s
// RUN: %{run} --function=f32 --input=fortran-i2.npy %{print} | FileCheck %s
// RUN: %{run} --function=bf16 --input=u8.npy %{print} | FileCheck %s
// CHECK: <f4 (2, 3) 1.0 2.0 3.0 4.0 5.0 6.0

// RUN: %python %S/Inputs/npy.py forms . && msa-run forms.mlir --target=reference @flags \
// RUN:   --expected=. --tolerance=0 | FileCheck %s --check-prefix=FORMS
// FORMS-COUNT-44: check {{[0-9]+}}: ok

// Plain bytes are the bits of bf16, in an expected result too.
// RUN: mkdir bits && cp bf16.npy bits/result0.npy
// RUN: %{run} --function=bf16 --input=bf16.npy --expected=bits --tolerance=0 %{print} | FileCheck %s --check-prefix=BF16
// BF16: <f4 (1, 3) 1.0 -2.0 3.0
// RUN: %{run} --function=i32 --input=negative.npy %{print} | FileCheck %s --check-prefix=I32
// I32: <i4 (2, 3) -1 0 1 -128 127 0
// RUN: %{run} --function=i32 --input=odd-bool.npy %{print} | FileCheck %s --check-prefix=TRUE
// TRUE: <i4 (2, 3) 1 0 0 1 1 0
// RUN: %{run} --function=i1 --input=bool.npy --input=scalar.npy %{print} | FileCheck %s --check-prefix=I1
// I1: |b1 (2, 3) True False False True True False
// RUN: %{run} --function=f32 --input=empty.npy --check %{print} | FileCheck %s --check-prefix=EMPTY
// EMPTY: <f4 (0, 3){{$}}

// Both formats of FP8 are written as plain bytes, and read back.
// RUN: %{run} --function=f8 --output=f8
// RUN: %{run} --function=f8 --expected=f8 --tolerance=0

// An infinity or a NaN matches only its like.
// RUN: %{run} --function=f32 --input=special.npy --check --output=special
// RUN: %{run} --function=f32 --input=finite.npy --output=finite
// RUN: not %{run} --function=f32 --input=finite.npy --expected=special | FileCheck %s --check-prefix=SPECIAL
// RUN: not %{run} --function=f32 --input=special.npy --expected=finite | FileCheck %s --check-prefix=SPECIAL
// SPECIAL: 2 of 6 elements are wrong

// DEFINE: %{fail} = not %{run} --function=i32 2>>errors --input
// RUN: %{fail}=absent.npy
// RUN: %{fail}=.
// RUN: %{fail}=text.npy
// RUN: %{fail}=short-data.npy
// RUN: %{fail}=short-header.npy
// RUN: %{fail}=version.npy
// RUN: %{fail}=complex.npy
// RUN: %{fail}=bf16.npy
// RUN: %{fail}=records.npy
// RUN: %{fail}=unclosed.npy
// RUN: %{fail}=minus.npy
// RUN: %{fail}=huge.npy
// RUN: %{fail}=large.npy
// RUN: %{fail}=special.npy
// RUN: %{fail}=wrong-shape.npy
// RUN: %{fail}=wrong-rank.npy
// RUN: FileCheck %s --check-prefix=BAD < errors
// BAD:      msa-run: error: argument 0 (tensor<?x3xi32>): cannot read 'absent.npy': No such file
// BAD-NEXT: cannot read '.': Is a directory
// BAD-NEXT: 'text.npy': it is not a .npy file
// BAD-NEXT: 'short-data.npy': it is truncated: 23 bytes are too few for the shape 2x3
// BAD-NEXT: 'short-header.npy': its header is truncated
// BAD-NEXT: 'version.npy': its format has version 9
// BAD-NEXT: 'complex.npy': its dtype '<c8' is not a boolean, integer or float
// BAD-NEXT: 'bf16.npy': its dtype '<V2' is plain bytes, which can only be read as bf16
// BAD-NEXT: 'records.npy': it holds records
// BAD-NEXT: 'unclosed.npy': its header is malformed
// BAD-NEXT: 'minus.npy': its header is malformed
// BAD-NEXT: 'huge.npy': it is truncated
// BAD-NEXT: 'large.npy': its element 2 is not a value of i32
// BAD-NEXT: 'special.npy': its element 0 is not a value of i32
// BAD-NEXT: 'wrong-shape.npy' has the shape 3x2, not ?x3
// BAD-NEXT: 'wrong-rank.npy' has the shape 6, not ?x3
