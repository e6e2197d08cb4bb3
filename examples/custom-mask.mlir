// A mask is any predicate. Here the tokens are the pixels of an image 32 wide,
// and each sees those within a circle whose radius grows with the head.

!data = tensor<?x8x?x64xbf16>

func.func @custom_mask(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %c4 = arith.constant 4 : index
        %width = arith.constant 32 : index
        %yi = arith.divui %i, %width : index
        %xi = arith.remui %i, %width : index
        %yj = arith.divui %j, %width : index
        %xj = arith.remui %j, %width : index
        %dy = arith.subi %yi, %yj : index
        %dx = arith.subi %xi, %xj : index
        %dy2 = arith.muli %dy, %dy : index
        %dx2 = arith.muli %dx, %dx : index
        %distance2 = arith.addi %dy2, %dx2 : index
        %radius = arith.addi %h, %c4 : index
        %radius2 = arith.muli %radius, %radius : index
        %keep = arith.cmpi sle, %distance2, %radius2 : index
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x8x?xf32>)
  return %out : !data
}
