// REQUIRES: mpi

// msa-run finds shards through calls, and plans whatever the function asks to compile.
// RUN: rm -rf %t
// RUN: %mpiexec -n 2 msa-run --target=cpu %s --check --output=%t/{rank}
// RUN: not cmp -s %t/0/result0.npy %t/1/result0.npy

!data = tensor<1x1x?x8xf32>

func.func private @attend(%plan: !flashmsa.plan, %x: !data) -> !data {
  %mine = flashmsa.sharded %plan -> !data {
    %out, %lse = flashmsa.attention %x, %x, %x : (!data, !data, !data) -> (!data, tensor<1x1x?xf32>)
    flashmsa.sharded_yield %out : !data
  }
  return %mine : !data
}

func.func @outer(%plan: !flashmsa.plan, %x: !data) -> !data attributes {flashmsa.planning = "none"} {
  %out = call @attend(%plan, %x) : (!flashmsa.plan, !data) -> !data
  return %out : !data
}
