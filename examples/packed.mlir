// Four sequences packed end to end, one of them empty. Each is causal on its own.

!data = tensor<1x4x400x64xbf16>

func.func @packed(%q: !data, %k: !data, %v: !data) -> !data {
  %starts = arith.constant dense<[0, 37, 37, 250, 400]> : tensor<5xi32>
  %out, %lse = flashmsa.attention %q, %k, %v
      cu_seqlens_q(%starts : tensor<5xi32>) cu_seqlens_kv(%starts : tensor<5xi32>)
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<1x4x400xf32>)
  return %out : !data
}
