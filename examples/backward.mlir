// Attention with a sliding window, and the gradients of its operands.

!q = tensor<?x8x?x128xbf16>
!kv = tensor<?x2x?x128xbf16>
!lse = tensor<?x8x?xf32>

func.func @backward(%q: !q, %k: !kv, %v: !kv, %dout: !q) -> (!q, !kv, !kv) {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.window %i, %j left 100 right 100
        flashmsa.yield %keep : i1
      }
      : (!q, !kv, !kv) -> (!q, !lse)
  %dq, %dk, %dv = flashmsa.attention_backward %q, %k, %v, %out, %lse, %dout
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.window %i, %j left 100 right 100
        flashmsa.yield %keep : i1
      }
      : (!q, !kv, !kv, !q, !lse, !q) -> (!q, !kv, !kv)
  return %dq, %dk, %dv : !q, !kv, !kv
}
