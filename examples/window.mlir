// A sliding window: each query sees its own position and the 256 before it.

!data = tensor<?x8x?x64xf16>

func.func @window(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.window %i, %j left 256 right 0
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
