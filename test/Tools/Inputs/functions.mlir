func.func @causal(%q: tensor<?x?x?x64xbf16>, %k: tensor<?x2x?x64xbf16>, %v: tensor<?x2x?x64xbf16>)
    -> (tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>) {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %past = arith.cmpi sle, %j, %i : index
        flashmsa.yield %past : i1
      }
      : (tensor<?x?x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>)
        -> (tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>)
  return %out, %lse : tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>
}

// The same, except that query 330 does not see key 7.
func.func @one_key_less(%q: tensor<?x?x?x64xbf16>, %k: tensor<?x2x?x64xbf16>, %v: tensor<?x2x?x64xbf16>)
    -> (tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>) {
  %row = arith.constant 330 : index
  %column = arith.constant 7 : index
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %past = arith.cmpi sle, %j, %i : index
        %other_row = arith.cmpi ne, %i, %row : index
        %other_column = arith.cmpi ne, %j, %column : index
        %other = arith.ori %other_row, %other_column : i1
        %keep = arith.andi %past, %other : i1
        flashmsa.yield %keep : i1
      }
      : (tensor<?x?x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>)
        -> (tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>)
  return %out, %lse : tensor<?x?x?x64xbf16>, tensor<?x?x?xf32>
}

func.func @tables(%q: tensor<?x?x?x?xf16>, %k: tensor<?x?x?x?xf16>, %v: tensor<?x?x?x?xf16>,
                  %ids: tensor<?x?xi32>, %slopes: tensor<?xf32>, %left: index) -> tensor<?x?x?x?xf16> {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %same = flashmsa.documents %i, %j, %ids : tensor<?x?xi32>
        %near = flashmsa.window %i, %j left %left right 0
        %keep = arith.andi %same, %near : i1
        flashmsa.yield %keep : i1
      }
      score(%s, %b, %h, %i, %j) {
        %slope = tensor.extract %slopes[%h] : tensor<?xf32>
        %scaled = arith.mulf %s, %slope : f32
        flashmsa.yield %scaled : f32
      }
      : (tensor<?x?x?x?xf16>, tensor<?x?x?x?xf16>, tensor<?x?x?x?xf16>)
        -> (tensor<?x?x?x?xf16>, tensor<?x?x?xf32>)
  return %out : tensor<?x?x?x?xf16>
}
