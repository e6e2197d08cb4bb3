// ptxas loses the negation in max(max(a, -b), c), so no signed minimum or
// maximum may reach it as such.

// DEFINE: %{check} = FileCheck %s \
// DEFINE:   --implicit-check-not='{{(min|max)(\.relu)?\.s(16|32)}}'
// RUN: msa-compile %s --target=sm_90a --emit=ptx | %{check}
// RUN: msa-compile %s --target=sm_100 --emit=ptx | %{check}

!data = tensor<?x1x?x64xf16>

// The tile analysis of this mask has such a nest.
// CHECK-LABEL: .entry neighbourhood_tiles(
// CHECK: setp.gt.s32 p, [[A:%r[0-9]+]], [[B:%r[0-9]+]]; selp.b32 %r{{[0-9]+}}, [[A]], [[B]], p;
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

// CHECK-LABEL: .entry tables_tiles(
// CHECK-DAG: setp.gt.s16 p, [[A:%rs[0-9]+]], [[B:%rs[0-9]+]]; selp.b16 %rs{{[0-9]+}}, [[A]], [[B]], p;
// CHECK-DAG: setp.gt.s32 p, [[X:%r[0-9]+]], 0; selp.b32 [[X]], [[X]], 0, p;
func.func @tables(%q: !data, %k: !data, %v: !data,
                  %short: tensor<?xi16>, %long: tensor<?xi32>) -> !data {
  %out, %lse = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %x = tensor.extract %short[%i] : tensor<?xi16>
        %y = tensor.extract %short[%j] : tensor<?xi16>
        %most = arith.maxsi %x, %y : i16
        %zero = arith.constant 0 : i32
        %u = tensor.extract %long[%i] : tensor<?xi32>
        %w = tensor.extract %long[%j] : tensor<?xi32>
        %least = arith.minsi %u, %w : i32
        %clamped = arith.maxsi %least, %zero : i32
        %wide = arith.extsi %most : i16 to i32
        %keep = arith.cmpi eq, %clamped, %wide : i32
        flashmsa.yield %keep : i1
      }
      : (!data, !data, !data) -> (!data, tensor<?x1x?xf32>)
  return %out : !data
}
