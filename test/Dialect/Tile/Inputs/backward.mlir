!t = tensor<?x?x?x128xbf16>
!lse = tensor<?x?x?xf32>

func.func @backward(%q: !t, %k: !t, %v: !t, %out: !t, %lse: !lse, %dout: !t) -> (!t, !t, !t) {
  %dq, %dk, %dv = flashmsa.attention_backward %q, %k, %v, %out, %lse, %dout
      mask(%b, %h, %i, %j) {
        %keep = arith.cmpi sle, %j, %i : index
        flashmsa.yield %keep : i1
      } : (!t, !t, !t, !t, !lse, !t) -> (!t, !t, !t)
  return %dq, %dk, %dv : !t, !t, !t
}
