// RUN: msa-opt %s --flashmsa-guard | FileCheck %s

!x = tensor<?x?x?x64xf16>
!list = tensor<?xi32>
!table = tensor<?x?xi32>

// CHECK: cf.assert {{.*}} the query is packed, but its batch size is not 1
// CHECK: cf.assert {{.*}} kv_lengths and cu_seqlens_q differ in the number of sequences
// CHECK: cf.assert {{.*}} cu_seqlens_q needs from 1 to 2^31 entries
// CHECK: cf.assert {{.*}} page_table and cu_seqlens_q differ in the number of sequences
// CHECK: cf.assert {{.*}} the size of a page is not a power of two
// CHECK: cf.assert {{.*}} a row of page_table holds more than 2147483647 keys
// CHECK: cf.assert {{.*}} page_table has entries, but the key has no pages
// CHECK: cf.assert {{.*}} sinks and the query differ in head count
// CHECK: cf.assert {{.*}} v_scale and the key differ in head count
func.func @paged(%q: !x, %k: !x, %starts: !list, %n: !list, %table: !table,
                 %sinks: tensor<?xf32>, %scales: tensor<1x?xf32>) {
  %out, %lse = flashmsa.attention %q, %k, %k cu_seqlens_q(%starts : !list) kv_lengths(%n : !list)
      page_table(%table : !table) sinks(%sinks : tensor<?xf32>) v_scale(%scales : tensor<1x?xf32>)
      : (!x, !x, !x) -> (!x, tensor<?x?x?xf32>)
  return
}
