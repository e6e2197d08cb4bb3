// A step of decoding. The new keys and values go into the caller's caches, in
// place, and the queries then attend to all that each sequence has.

!q = tensor<?x8x?x64xbf16>
!kv = tensor<?x2x?x64xbf16>

func.func @append(%q: !q, %k: !kv, %v: !kv,
                  %old_keys: !kv {flashmsa.updated_by = 1},
                  %old_values: !kv {flashmsa.updated_by = 2},
                  %lengths: tensor<?xi32>) -> (!q, !kv, !kv) {
  %keys, %values = flashmsa.append %k, %v into %old_keys, %old_values
      at(%lengths : tensor<?xi32>) : !kv, !kv into !kv, !kv
  %out, %lse = flashmsa.attention %q, %keys, %values
      q_offset(%lengths : tensor<?xi32>)
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      : (!q, !kv, !kv) -> (!q, tensor<?x8x?xf32>)
  return %out, %keys, %values : !q, !kv, !kv
}
