// Each query sees the keys up to its own position. Four query heads share each
// key and value head.

!q = tensor<?x8x?x128xbf16>
!kv = tensor<?x2x?x128xbf16>

func.func @causal(%q: !q, %k: !kv, %v: !kv) -> !q {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      : (!q, !kv, !kv) -> (!q, tensor<?x8x?xf32>)
  return %out : !q
}
