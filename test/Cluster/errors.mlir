// RUN: msa-opt %s --split-input-file --verify-diagnostics --flashmsa-shard-attention --flashmsa-lower-collectives

func.func @chosen(%a: !flashmsa.communicator, %b: !flashmsa.communicator, %c: i1) {
  // expected-error @+1 {{cannot take or give a '!flashmsa.communicator'}}
  %ranks = arith.select %c, %a, %b : !flashmsa.communicator
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @paged(%plan: !flashmsa.plan, %x: !data, %table: tensor<1x1xi32>) {
  flashmsa.sharded %plan {
    // expected-error @+1 {{cannot have page_table on shards}}
    %out, %lse = flashmsa.attention %x, %x, %x page_table(%table : tensor<1x1xi32>)
        : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    flashmsa.sharded_yield
  }
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @precise(%plan: !flashmsa.plan, %x: !data, %lse: tensor<1x1x8xf32>) {
  flashmsa.sharded %plan {
    // expected-error @+1 {{cannot have flashmsa.precise on shards}}
    %d:3 = flashmsa.attention_backward %x, %x, %x, %x, %lse, %x {flashmsa.precise}
        : (!data, !data, !data, !data, tensor<1x1x8xf32>, !data) -> (!data, !data, !data)
    flashmsa.sharded_yield
  }
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @late(%first: !flashmsa.plan, %second: !flashmsa.plan, %x: !data) {
  %y = flashmsa.sharded %first -> !data {
    %out, %lse = flashmsa.attention %x, %x, %x : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    flashmsa.sharded_yield %out : !data
  }
  flashmsa.sharded %second {
    // expected-error @+1 {{is the first to use its plan}}
    %out, %lse = flashmsa.attention %y, %x, %x : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    flashmsa.sharded_yield
  }
  return
}

// -----

// expected-error @+1 {{must be "only" or "none", on a function with attention on shards}}
func.func @nothing_to_plan() attributes {flashmsa.planning = "only"} {
  return
}

// -----

!data = tensor<1x1x8x16xf16>

func.func @tables(%plan: !flashmsa.plan, %x: !data, %a: tensor<16xi32>, %c: tensor<16xi32>) {
  flashmsa.sharded %plan {
    // expected-note @+1 {{the plan is made for this op}}
    %first:2 = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
      %keep = flashmsa.documents %i, %j, %a : tensor<16xi32>
      flashmsa.yield %keep : i1
    } : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    %same:2 = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
      %keep = flashmsa.documents %i, %j, %a : tensor<16xi32>
      flashmsa.yield %keep : i1
    } : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    // expected-warning @+1 {{plan is made for other tensors}}
    %other:2 = flashmsa.attention %x, %x, %x mask(%b, %h, %i, %j) {
      %keep = flashmsa.documents %i, %j, %c : tensor<16xi32>
      flashmsa.yield %keep : i1
    } : (!data, !data, !data) -> (!data, tensor<1x1x8xf32>)
    flashmsa.sharded_yield
  }
  return
}
