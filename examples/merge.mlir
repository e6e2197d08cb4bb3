// Attention over two halves of the keys, joined by their log-sum-exps. The
// parts stay in f32, so the result is rounded once.

!data = tensor<?x8x?x128xbf16>
!part = tensor<?x8x?x128xf32>
!lse = tensor<?x8x?xf32>

func.func @merge(%q: !data, %k0: !data, %v0: !data, %k1: !data, %v1: !data)
    -> (!data, !lse) {
  %out0, %lse0 = flashmsa.attention %q, %k0, %v0
      : (!data, !data, !data) -> (!part, !lse)
  %out1, %lse1 = flashmsa.attention %q, %k1, %v1
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!part, !lse)
  %out, %lse = flashmsa.merge outputs(%out0, %out1) lses(%lse0, %lse1)
      : (!part, !part, !lse, !lse) -> (!data, !lse)
  return %out, %lse : !data, !lse
}
