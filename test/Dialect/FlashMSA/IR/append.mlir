// RUN: msa-opt %s --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<1x2x?x8xbf16>
!pool = tensor<?x2x16x8xf8E4M3FN>

// CHECK: flashmsa.append %arg0, %arg0 into %arg1, %arg1 at(%arg2 : tensor<3xi32>)
// CHECK-SAME: cu_seqlens(%arg3 : tensor<4xi64>) page_table(%arg4 : tensor<3x?xi32>)
// CHECK-SAME: k_scale(%arg5 : tensor<2xf32>) v_scale(%arg5 : tensor<2xf32>)
func.func @all(%x: !x, %pool: !pool, %at: tensor<3xi32>, %cu: tensor<4xi64>, %table: tensor<3x?xi32>, %scale: tensor<2xf32>) {
  %0:2 = flashmsa.append %x, %x into %pool, %pool at(%at : tensor<3xi32>)
      page_table(%table : tensor<3x?xi32>) cu_seqlens(%cu : tensor<4xi64>)
      k_scale(%scale : tensor<2xf32>) v_scale(%scale : tensor<2xf32>) : !x, !x into !pool, !pool
  return
}

// -----

func.func @constraint_1(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x5x8xf16>, %cache: tensor<1x2x9x8xf16>, %at: tensor<1xi32>, %more: tensor<1xi32>) {
  // expected-error @+1 {{takes 'counts' or 'cu_seqlens', not both}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>) counts(%at : tensor<1xi32>) cu_seqlens(%more : tensor<1xi32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x5x8xf16> into tensor<1x2x9x8xf16>, tensor<1x2x9x8xf16>
  return
}

// -----

func.func @constraint_2(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x5x8xf16>, %cache: tensor<1x3x9x8xf16>, %at: tensor<1xi32>, %more: tensor<1xi32>) {
  // expected-error @+1 {{the key cache and the key differ in head count}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x5x8xf16> into tensor<1x3x9x8xf16>, tensor<1x3x9x8xf16>
  return
}

// -----

func.func @constraint_3(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x4x8xf16>, %cache: tensor<1x2x9x8xf16>, %at: tensor<1xi32>, %more: tensor<1xi32>) {
  // expected-error @+1 {{the value and the key differ in length}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x4x8xf16> into tensor<1x2x9x8xf16>, tensor<1x2x9x8xf16>
  return
}

// -----

func.func @constraint_4(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x5x4xf16>, %cache: tensor<1x2x9x8xf16>, %at: tensor<1xi32>, %more: tensor<1xi32>) {
  // expected-error @+1 {{the value cache and the value differ in dim}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x5x4xf16> into tensor<1x2x9x8xf16>, tensor<1x2x9x8xf16>
  return
}

// -----

func.func @constraint_5(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x5x8xf16>, %cache: tensor<1x2x9x8xf16>, %at: tensor<1xi32>, %more: tensor<1xi32>) {
  // expected-error @+1 {{cu_seqlens needs one more entry than there are starts}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>) cu_seqlens(%more : tensor<1xi32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x5x8xf16> into tensor<1x2x9x8xf16>, tensor<1x2x9x8xf16>
  return
}

// -----

func.func @constraint_6(%k: tensor<1x2x5x8xf16>, %v: tensor<1x2x5x8xf16>, %cache: tensor<1x2x9x8xf16>, %at: tensor<1xi32>, %more: tensor<3xf32>) {
  // expected-error @+1 {{the key's scale needs an entry for each head}}
  %0:2 = flashmsa.append %k, %v into %cache, %cache at(%at : tensor<1xi32>) k_scale(%more : tensor<3xf32>)
      : tensor<1x2x5x8xf16>, tensor<1x2x5x8xf16> into tensor<1x2x9x8xf16>, tensor<1x2x9x8xf16>
  return
}
