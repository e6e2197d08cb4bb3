// The Sparse Transformer's mask: the last 64 positions, and every 64th before
// them.

!data = tensor<?x8x?x64xf16>

func.func @strided(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.strided %i, %j step 64
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
