module {
  func.func @both_passes(%arg0: tensor<?x2x?x64xbf16>, %arg1: tensor<?x2x?x64xbf16>) -> tensor<?x2x?x64xbf16> {
    %out, %lse = flashmsa.attention %arg0, %arg0, %arg0 {flashmsa.precise} : (tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>) -> (tensor<?x2x?x64xf32>, tensor<?x2x?xf32>)
    %out_0, %remainder = flashmsa.round %out : tensor<?x2x?x64xf32> to tensor<?x2x?x64xbf16>
    %0 = flashmsa.restore %out_0, %remainder : tensor<?x2x?x64xbf16> to tensor<?x2x?x64xf32>
    %dq, %dk, %dv = flashmsa.attention_backward %arg0, %arg0, %arg0, %0, %lse, %arg1 {flashmsa.precise} : (tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xf32>, tensor<?x2x?xf32>, tensor<?x2x?x64xbf16>) -> (tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>, tensor<?x2x?x64xbf16>)
    return %dq : tensor<?x2x?x64xbf16>
  }
}

