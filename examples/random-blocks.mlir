// In the manner of BigBird: a window, and two blocks of 128 keys that a hash
// picks for each block of queries.

!data = tensor<?x8x?x128xbf16>

func.func @random_blocks(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %near = flashmsa.window %i, %j left 64 right 64
        %random = flashmsa.random_blocks %i, %j size 128 count 2 seed 7
        %keep = arith.ori %near, %random : i1
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
