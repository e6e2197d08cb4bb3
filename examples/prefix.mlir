// A prefix that all queries see, and causal attention after it. Its length is
// an argument, so one kernel serves every length.

!data = tensor<?x8x?x128xbf16>

func.func @prefix(%q: !data, %k: !data, %v: !data, %length: index) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.prefix %i, %j length %length
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
