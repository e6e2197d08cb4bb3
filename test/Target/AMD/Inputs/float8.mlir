!t = tensor<?x?x?x128xf8E4M3FN>
!out = tensor<?x?x?x128xbf16>

func.func @forward(%q: !t, %k: !t, %v: !t) -> !out {
  %out, %lse = flashmsa.attention %q, %k, %v mask(%b, %h, %i, %j) {
    %keep = arith.cmpi sle, %j, %i : index
    flashmsa.yield %keep : i1
  } {flashmsa.queries = "long"} : (!t, !t, !t) -> (!out, tensor<?x?x?xf32>)
  return %out : !out
}
