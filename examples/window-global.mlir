// Longformer's mask: a window to both sides, and 16 global tokens that see all
// positions and are seen by all.

!data = tensor<?x8x?x128xbf16>

func.func @window_global(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %near = flashmsa.window %i, %j left 128 right 128
        %global = flashmsa.global_tokens %i, %j first 16
        %keep = arith.ori %near, %global : i1
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
