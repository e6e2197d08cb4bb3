// ptxas loses the negation in max(max(a, -b), c), which the tile analysis of
// this mask has. So the inner maximum must be a selection.

// RUN: msa-compile %s --target=sm_90a --emit=ptx | %python %S/Inputs/nests.py
// RUN: msa-compile %s --target=sm_100 --emit=ptx | %python %S/Inputs/nests.py

!data = tensor<?x1x?x64xf16>

func.func @neighbourhood(%q: !data, %k: !data, %v: !data) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %width = arith.constant 32 : i64
        %reach = arith.constant 1 : i64
        %query = arith.index_cast %i : index to i64
        %key = arith.index_cast %j : index to i64
        %qy = arith.floordivsi %query, %width : i64
        %ky = arith.floordivsi %key, %width : i64
        %dy = arith.subi %qy, %ky : i64
        %ay = math.absi %dy : i64
        %near_y = arith.cmpi sle, %ay, %reach : i64
        %qx = arith.remsi %query, %width : i64
        %kx = arith.remsi %key, %width : i64
        %dx = arith.subi %qx, %kx : i64
        %ax = math.absi %dx : i64
        %near_x = arith.cmpi sle, %ax, %reach : i64
        %keep = arith.andi %near_y, %near_x : i1
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x1x?xf32>)
  return %out : !data
}
