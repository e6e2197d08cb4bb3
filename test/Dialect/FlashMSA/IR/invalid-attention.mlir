// RUN: msa-opt %s --split-input-file --verify-diagnostics

// (1)
func.func @rank(%q: tensor<4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the query has rank 3}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (1)
func.func @element_type(%q: tensor<1x4x8x64xf64>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the query has element type 'f64'; use f16, bf16 or f32}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf64>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (1)
func.func @mixed_types(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xbf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the key has element type 'bf16' but the query has 'f16'}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xbf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (2)
func.func @batch(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<2x4x8x64xf16>) {
  // expected-error @+1 {{the value has batch size 2 but the query has 1}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<2x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (3)
func.func @value_heads(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x2x8x64xf16>) {
  // expected-error @+1 {{the value has head count 2 but the key has 4}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x2x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (3)
func.func @value_length(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x9x64xf16>) {
  // expected-error @+1 {{the value has length 9 but the key has 8}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x9x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (4)
func.func @groups(%q: tensor<1x4x8x64xf16>, %k: tensor<1x3x8x64xf16>, %v: tensor<1x3x8x64xf16>) {
  // expected-error @+1 {{the query has 4 heads and the key has 3}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x3x8x64xf16>, tensor<1x3x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (5)
func.func @key_dim(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x32xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the key has dim 32 but the query has 64}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x32xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (5)
func.func @dim_limit(%q: tensor<1x4x8x257xf16>, %k: tensor<1x4x8x257xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the query has dim 257; use a dim from 1 to 256}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x257xf16>, tensor<1x4x8x257xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (6)
func.func @length_limit(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x2147483648x64xf16>, %v: tensor<1x4x?x64xf16>) {
  // expected-error @+1 {{the key has length 2147483648; the limit is 2147483647}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x2147483648x64xf16>, tensor<1x4x?x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (7)
func.func @output_dim(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the output has dim 32 but the value has 64}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x32xf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (7)
func.func @output_type(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the output has element type 'bf16'; use 'f16', as the query does, or f32}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xbf16>, tensor<1x4x8xf32>)
  return
}

// -----

// (8)
func.func @lse_type(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{make it [batch, heads, length] of f32}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x8xf16>)
  return
}

// -----

// (8)
func.func @lse_length(%q: tensor<1x4x8x64xf16>, %k: tensor<1x4x8x64xf16>, %v: tensor<1x4x8x64xf16>) {
  // expected-error @+1 {{the log-sum-exp has length 9 but the query has 8}}
  %out, %lse = flashmsa.attention %q, %k, %v
      : (tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>, tensor<1x4x8x64xf16>)
        -> (tensor<1x4x8x64xf16>, tensor<1x4x9xf32>)
  return
}

// -----

// (9)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @region_arguments(%x: !x) {
  // expected-error @+1 {{has the wrong arguments in its mask region}}
  %out, %lse = "flashmsa.attention"(%x, %x, %x) ({
  ^bb0(%keep: i1):
    flashmsa.yield %keep : i1
  }, {}) : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

// (9)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @region_result(%x: !x) {
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
    // expected-error @+1 {{end it with a 'flashmsa.yield' of 'i1'}}
    flashmsa.yield %i : index
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

// (9)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @empty_region(%x: !x) {
  // expected-error @+1 {{block}}
  %out, %lse = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

// (10)
!x = tensor<1x4x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @write(%x: !x, %m: memref<f32>) {
  %out, %lse = flashmsa.attention %x, %x, %x score(%s, %b, %h, %i, %j) {
    // expected-error @+1 {{may write memory}}
    memref.store %s, %m[] : memref<f32>
    flashmsa.yield %s : f32
  } : (!x, !x, !x) -> (!x, !lse)
  return
}

// -----

// (11)
!x = tensor<1x4x8x64xf16>
func.func @float_offset(%x: !x, %n: tensor<1xf32>) {
  // expected-error @+1 {{q_offset has type 'tensor<1xf32>'}}
  %out, %lse = flashmsa.attention %x, %x, %x q_offset(%n : tensor<1xf32>)
      : (!x, !x, !x) -> (!x, tensor<1x4x8xf32>)
  return
}

// -----

// (11)
!x = tensor<1x4x8x64xf16>
func.func @head_offsets(%x: !x, %n: tensor<1xi32>) {
  // expected-error @+1 {{head_offset has type 'tensor<1xi32>'; make it an index}}
  %out, %lse = flashmsa.attention %x, %x, %x head_offset(%n : tensor<1xi32>)
      : (!x, !x, !x) -> (!x, tensor<1x4x8xf32>)
  return
}

// -----

// (11)
!x = tensor<1x4x8x64xf16>
func.func @offset_count(%x: !x, %n: tensor<3xi32>) {
  // expected-error @+1 {{kv_offset has batch size 3 but the query has 1}}
  %out, %lse = flashmsa.attention %x, %x, %x kv_offset(%n : tensor<3xi32>)
      : (!x, !x, !x) -> (!x, tensor<1x4x8xf32>)
  return
}

// -----

// (11)
!x = tensor<1x4x8x64xf16>
func.func @missing_offset(%x: !x) {
  // expected-error @+1 {{needs one operand for each of its offsets}}
  %out, %lse = "flashmsa.attention"(%x, %x, %x) <{offset_kinds = 2 : i32}> ({}, {})
      : (!x, !x, !x) -> (!x, tensor<1x4x8xf32>)
  return
}
