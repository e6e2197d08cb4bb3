// Causal attention with a sink for each head. A tenth of the weights are dropped.

!data = tensor<?x4x?x64xbf16>

func.func @sinks_dropout(%q: !data, %k: !data, %v: !data, %sinks: tensor<4xf32>, %seed: i64) -> !data {
  %rate = arith.constant 0.1 : f32
  %out, %lse = flashmsa.attention %q, %k, %v sinks(%sinks : tensor<4xf32>)
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      weight(%b, %h, %i, %j) {
        %w = flashmsa.dropout %b, %h, %i, %j rate %rate seed %seed
        flashmsa.yield %w : f32
      }
      : (!data, !data, !data) -> (!data, tensor<?x4x?xf32>)
  return %out : !data
}
