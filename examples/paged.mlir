// A step of decoding for three sequences, from a pool of pages of 64 keys. The first two share a page.

!query = tensor<3x8x1x128xbf16>
!pool = tensor<8x2x64x128xbf16>

func.func @paged(%q: !query, %k: !pool, %v: !pool) -> !query {
  %table = arith.constant dense<[[5, 0, 7, 2], [5, 3, -1, -1], [1, -1, -1, -1]]> : tensor<3x4xi32>
  %lengths = arith.constant dense<[230, 128, 9]> : tensor<3xi32>
  %out, %lse = flashmsa.attention %q, %k, %v
      kv_lengths(%lengths : tensor<3xi32>) page_table(%table : tensor<3x4xi32>)
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.window %i, %j left 200 right 0
        flashmsa.yield %keep : i1
      }
      : (!query, !pool, !pool) -> (!query, tensor<3x8x1xf32>)
  return %out : !query
}
