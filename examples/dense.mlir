// Every query sees every key. Tensors are [batch, heads, length, dim].

!data = tensor<?x8x?x128xbf16>

func.func @dense(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
