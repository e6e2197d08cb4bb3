// A score function: a soft cap at 30, and then a bias for each head that falls
// with distance (ALiBi).

!data = tensor<?x8x?x128xbf16>

func.func @score(%q: !data, %k: !data, %v: !data,
                 %slopes: tensor<8xf32>) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      score(%s, %b, %h, %i, %j) {
        %cap = arith.constant 30.0 : f32
        %ratio = arith.divf %s, %cap : f32
        %tanh = math.tanh %ratio : f32
        %capped = arith.mulf %tanh, %cap : f32
        %slope = tensor.extract %slopes[%h] : tensor<8xf32>
        %offset = arith.subi %j, %i : index
        %integer = arith.index_cast %offset : index to i32
        %real = arith.sitofp %integer : i32 to f32
        %biased = math.fma %slope, %real, %capped : f32
        flashmsa.yield %biased : f32
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
