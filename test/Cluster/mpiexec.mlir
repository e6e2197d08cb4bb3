// REQUIRES: mpi
// DEFINE: %{run} = msa-run --target=cpu

// Every rank has its own random gradient, and gets the same sum.
// RUN: rm -rf %t
// RUN: %mpiexec -n 3 %{run} %examples/cluster/all-reduce.mlir --output=%t/sum{rank} | FileCheck %s
// RUN: cmp %t/sum0/result0.npy %t/sum2/result0.npy
// RUN: not cmp -s %t/sum0/result1.npy %t/sum2/result1.npy
// CHECK: argument 0: !flashmsa.communicator{{$}}
// CHECK: rank 2 of 3 sent {{[1-9][0-9]*}} bytes

// The keys are all alike, so a query gets the mean of the values up to its own:
// of 0, 1, 2 on the first rank, and of those and 3, 4, 5, 6, 7 on the second.
// RUN: %python %S/Inputs/shards.py %t
// RUN: %mpiexec -n 2 %{run} %s --input=random --input=%t/k{rank}.npy --input=%t/v{rank}.npy \
// RUN:   --expected=%t/mean{rank}

// The pipelines take what the passes for clusters have written.
// RUN: msa-opt %s --flashmsa-shard-attention -o %t/sharded.mlir
// RUN: %mpiexec -n 2 %{run} %s --lowered=%t/sharded.mlir --input=random --input=%t/k{rank}.npy \
// RUN:   --input=%t/v{rank}.npy --expected=%t/mean{rank}
// RUN: msa-opt %examples/cluster/all-reduce.mlir --flashmsa-lower-collectives -o %t/lowered.mlir
// RUN: %mpiexec -n 3 %{run} %examples/cluster/all-reduce.mlir --lowered=%t/lowered.mlir --expected=%t/sum{rank}

// RUN: not %{run} %s --input=random 2>&1 | FileCheck %s --check-prefix=COUNT
// COUNT: has 3 arguments besides communicators and plans

!data = tensor<1x1x?x1xf32>

func.func @mean(%plan: !flashmsa.plan, %q: !data, %k: !data, %v: !data) -> !data {
  %mine = flashmsa.sharded %plan block 2 -> !data {
    %out, %lse = flashmsa.attention %q, %k, %v
        mask(%b, %h, %i, %j) {
          %keep = flashmsa.causal %i, %j
          flashmsa.yield %keep : i1
        }
        : (!data, !data, !data) -> (!data, tensor<1x1x?xf32>)
    flashmsa.sharded_yield %out : !data
  }
  return %mine : !data
}
