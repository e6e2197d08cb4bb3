// Packed documents: causal attention among the tokens that have the same id.

!data = tensor<?x8x?x128xbf16>

func.func @documents(%q: !data, %k: !data, %v: !data,
                     %ids: tensor<?x?xi32>) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %same = flashmsa.documents %i, %j, %ids : tensor<?x?xi32>
        %past = flashmsa.causal %i, %j
        %keep = arith.andi %same, %past : i1
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
