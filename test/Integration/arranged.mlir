// A loop with one point, as these shapes give, still runs on the device.
// RUN: msa-opt %s --flashmsa-to-nvvm | FileCheck %s --implicit-check-not=flashmsaRtCopyToHost
// CHECK: llvm.func @arranged

// A target that cannot follow an arrangement ignores it.
// RUN: msa-run %s --check --target=cpu
// RUN: msa-run %s --check --simulate --target=sm_90a
// RUN: msa-run %s --check --simulate --target=sm_80

!q = tensor<1x1x128x64xf16>
!k = tensor<1x1x300x64xf16>
!lse = tensor<1x1x128xf32>

func.func @arranged(%q: !q, %k: !k, %v: !k, %keys: tensor<1x300xf32>, %blocks: tensor<128x3xf32>)
    -> (!q, !q, !q) {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c128 = arith.constant 128 : index
  %by_keys:2 = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %block = arith.divui %i, %c128 : index
        %x = tensor.extract %keys[%block, %j] : tensor<1x300xf32>
        %keep = arith.cmpf ogt, %x, %zero : f32
        flashmsa.yield %keep : i1
      } {flashmsa.arrangement = "listed_keys"} : (!q, !k, !k) -> (!q, !lse)
  %by_blocks:2 = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %block = arith.divui %j, %c128 : index
        %x = tensor.extract %blocks[%i, %block] : tensor<128x3xf32>
        %keep = arith.cmpf ogt, %x, %zero : f32
        flashmsa.yield %keep : i1
      } {flashmsa.arrangement = "listed_queries"} : (!q, !k, !k) -> (!q, !lse)
  %by_residues:2 = flashmsa.attention %q, %k, %v
      mask(%b, %h, %i, %j) {
        %distance = arith.subi %i, %j : index
        %residue = arith.remsi %distance, %c2 : index
        %keep = arith.cmpi eq, %residue, %c0 : index
        flashmsa.yield %keep : i1
      } {flashmsa.arrangement = "residues"} : (!q, !k, !k) -> (!q, !lse)
  return %by_keys#0, %by_blocks#0, %by_residues#0 : !q, !q, !q
}
