// Block-sparse attention: for each head, a table says which blocks of 128
// queries see which blocks of 128 keys.

!data = tensor<?x8x?x128xbf16>

func.func @block_table(%q: !data, %k: !data, %v: !data,
                       %table: tensor<8x?x?xi1>) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.blocks %i, %j, %table size 128 : tensor<8x?x?xi1>
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
