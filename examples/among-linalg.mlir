// Attention among ordinary ops, which get plain generated kernels: the tokens
// are transposed to put heads first, attend to each other, and are added back.

!tokens = tensor<?x?x8x64xf16>
!data = tensor<?x8x?x64xf16>

func.func @among_linalg(%tokens: !tokens) -> !data {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %tokens, %c0 : !tokens
  %length = tensor.dim %tokens, %c1 : !tokens
  %empty = tensor.empty(%batch, %length) : !data
  %x = linalg.transpose ins(%tokens : !tokens) outs(%empty : !data)
      permutation = [0, 2, 1, 3]
  %out, %lse = flashmsa.attention %x, %x, %x
      mask(%b, %h, %i, %j) {
        %keep = flashmsa.causal %i, %j
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  %residual = arith.addf %x, %out : !data
  return %residual : !data
}
