// RUN: msa-opt %s --split-input-file --verify-diagnostics

// (1)
!q = tensor<2x4x8x64xf32>
!k = tensor<2x2x8x64xf8E4M3FN>
!lse = tensor<2x4x8xf32>
func.func @fp8_under_f32(%q: !q, %k: !k) {
  // expected-error @+1 {{the key has element type 'f8E4M3FN' but the query has 'f32'}}
  %out, %lse = flashmsa.attention %q, %k, %k
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (2)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @packed_batch(%q: !q, %k: !k, %c0: tensor<3xi32>) {
  // expected-error @+1 {{the query is packed, but has batch size 2}}
  %out, %lse = flashmsa.attention %q, %k, %k cu_seqlens_q(%c0 : tensor<3xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (2)
!q = tensor<1x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<1x4x8xf32>
func.func @sequence_count(%q: !q, %k: !k, %c0: tensor<4xi32>) {
  // expected-error @+1 {{cu_seqlens_q has batch size 3 but the key has 2}}
  %out, %lse = flashmsa.attention %q, %k, %k cu_seqlens_q(%c0 : tensor<4xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<1x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @no_offsets(%q: !q, %k: !k, %c0: tensor<0xi32>) {
  // expected-error @+1 {{cu_seqlens_kv is empty}}
  %out, %lse = flashmsa.attention %q, %k, %k cu_seqlens_kv(%c0 : tensor<0xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @scalar_length(%q: !q, %k: !k, %c0: index) {
  // expected-error @+1 {{make it [sequences] of index, i32 or i64}}
  %out, %lse = flashmsa.attention %q, %k, %k kv_lengths(%c0 : index)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @paged_and_packed(%q: !q, %k: !k, %c0: tensor<2x3xi32>, %c1: tensor<3xi32>) {
  // expected-error @+1 {{has both page_table and cu_seqlens_kv}}
  %out, %lse = flashmsa.attention %q, %k, %k page_table(%c0 : tensor<2x3xi32>) cu_seqlens_kv(%c1 : tensor<3xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<5x2x12x64xf16>
!lse = tensor<2x4x8xf32>
func.func @page_size(%q: !q, %k: !k, %c0: tensor<2x3xi32>) {
  // expected-error @+1 {{has pages of 12 keys; make that a power of two}}
  %out, %lse = flashmsa.attention %q, %k, %k page_table(%c0 : tensor<2x3xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @capacity(%q: !q, %k: !k, %c0: tensor<2x268435456xi32>) {
  // expected-error @+1 {{rows hold more than 2147483647 keys}}
  %out, %lse = flashmsa.attention %q, %k, %k page_table(%c0 : tensor<2x268435456xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<0x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @empty_pool(%q: !q, %k: !k, %c0: tensor<2x3xi32>) {
  // expected-error @+1 {{has a page_table with entries, but no pages}}
  %out, %lse = flashmsa.attention %q, %k, %k page_table(%c0 : tensor<2x3xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @positions_alone(%q: !q, %k: !k, %c0: tensor<2x8xi32>) {
  // expected-error @+1 {{has kv_positions but no q_offset}}
  %out, %lse = flashmsa.attention %q, %k, %k kv_positions(%c0 : tensor<2x8xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @positions_length(%q: !q, %k: !k, %c0: tensor<1x8xi32>, %c1: index, %c2: tensor<2x3xi32>) {
  // expected-error @+1 {{kv_positions has length 8 but the key has 24}}
  %out, %lse = flashmsa.attention %q, %k, %k kv_positions(%c0 : tensor<1x8xi32>) q_offset(%c1 : index) page_table(%c2 : tensor<2x3xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @sink_count(%q: !q, %k: !k, %c0: tensor<2xf32>) {
  // expected-error @+1 {{sinks has head count 2 but the query has 4}}
  %out, %lse = flashmsa.attention %q, %k, %k sinks(%c0 : tensor<2xf32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (11)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @scale_heads(%q: !q, %k: !k, %c0: tensor<1x4xf32>) {
  // expected-error @+1 {{k_scale has head count 4 but the key has 2}}
  %out, %lse = flashmsa.attention %q, %k, %k k_scale(%c0 : tensor<1x4xf32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

// (17)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @backward_of_pages(%q: !q, %k: !k, %lse: !lse, %c0: tensor<2x3xi32>) {
  // expected-error @+1 {{has page_table, and attention with it has no backward pass}}
  %d:3 = flashmsa.attention_backward %q, %k, %k, %q, %lse, %q page_table(%c0 : tensor<2x3xi32>)
      : (!q, !k, !k, !q, !lse, !q) -> (!q, !k, !k)
  return
}

// -----

// (17)
!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf8E4M3FN>
!lse = tensor<2x4x8xf32>
func.func @backward_of_fp8(%q: !q, %k: !k, %lse: !lse) {
  // expected-error @+1 {{has keys of FP8}}
  %d:3 = flashmsa.attention_backward %q, %k, %k, %q, %lse, %q
      : (!q, !k, !k, !q, !lse, !q) -> (!q, !k, !k)
  return
}

// -----

!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @no_sinks_gradient(%q: !q, %k: !k, %lse: !lse, %c0: tensor<4xf32>) {
  // expected-error @+2 {{then of any sinks}}
  %d:3 = flashmsa.attention_backward %q, %k, %k, %q, %lse, %q sinks(%c0 : tensor<4xf32>)
      : (!q, !k, !k, !q, !lse, !q) -> (!q, !k, !k)
  return
}

// -----

!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @twice(%q: !q, %k: !k, %c0: tensor<2xi32>, %c1: tensor<2xi32>) {
  // expected-error @+1 {{has kv_lengths twice}}
  %out, %lse = flashmsa.attention %q, %k, %k kv_lengths(%c0 : tensor<2xi32>) kv_lengths(%c1 : tensor<2xi32>)
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

!q = tensor<2x4x8x64xf16>
!k = tensor<2x2x8x64xf16>
!lse = tensor<2x4x8xf32>
func.func @kernel(%q: !q, %k: !k) {
  // expected-error @+1 {{write "short" or "long"}}
  %out, %lse = flashmsa.attention %q, %k, %k {flashmsa.queries = "few"}
      : (!q, !k, !k) -> (!q, !lse)
  return
}

// -----

func.func @dropout_outside(%n: index, %rate: f32, %seed: i64) {
  // expected-error @+1 {{move it into that op's weight region}}
  %w = flashmsa.dropout %n, %n, %n, %n rate %rate seed %seed
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @precise(%x: !data, %lse: tensor<1x1x8xf32>) {
  // expected-error @+1 {{has flashmsa.precise = false; write it without a value}}
  %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x {flashmsa.precise = false}
      : (!data, !data, !data, !data, tensor<1x1x8xf32>, !data) -> (!data, !data, !data)
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @precise_forward(%x: !data) {
  // expected-error @+1 {{has flashmsa.precise = 0 : i64; write it without a value}}
  %out, %lse = flashmsa.attention %x, %x, %x {flashmsa.precise = 0}
      : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
  return
}
