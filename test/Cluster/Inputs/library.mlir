!data = tensor<1x1x?x8xf32>

func.func @attend(%plan: !flashmsa.plan, %q: !data, %k: !data, %v: !data) -> !data {
  %mine = flashmsa.sharded %plan -> !data {
    %out, %lse = flashmsa.attention %q, %k, %v
        mask(%b, %h, %i, %j) {
          %keep = flashmsa.causal %i, %j
          flashmsa.yield %keep : i1
        }
        : (!data, !data, !data) -> (!data, tensor<1x1x?xf32>)
    flashmsa.sharded_yield %out : !data
  }
  return %mine : !data
}
