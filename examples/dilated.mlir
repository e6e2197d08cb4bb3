// Each query sees every fourth position, up to 512 before its own.

!data = tensor<?x8x?x64xbf16>

func.func @dilated(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.dilated %i, %j step 4 left 512
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
