// RUN: msa-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{rows and columns use the same bits of the thread}}
#layout = #tile.layout<rows = [8:2], columns = [4:1]>

// -----

#a = #tile.layout<rows = [8:4, 2], columns = [2, 4:1]>
#b = #tile.layout<rows = [2, 4:1], columns = [8:4, 2]>

func.func @mismatched_layouts(%x: f32) {
  tile.kernel {
    %row = tile.broadcast %x : f32 -> tensor<16x1xf32, #a>
    // expected-error@+1 {{joins tiles of different layouts}}
    %tile = tile.broadcast %row : tensor<16x1xf32, #a> -> tensor<16x16xf32, #b>
  }
  return
}

// -----

#a = #tile.layout<rows = [8:4, 2], columns = [2, 4:1]>

func.func @part_of_a_period(%x: f32) {
  tile.kernel {
    // expected-error@+1 {{not a whole number of its layout's periods}}
    %tile = tile.broadcast %x : f32 -> tensor<16x12xf32, #a>
  }
  return
}

// -----

func.func @dot_shapes(%a: tensor<64x32xf16>, %b: tensor<128x32xf16>) {
  // expected-error@+1 {{cannot multiply 64x32 by 128x32 into 64x128}}
  %c = tile.dot %a, %b : (tensor<64x32xf16>, tensor<128x32xf16>) -> tensor<64x128xf32>
  return
}

// -----

func.func @reduce_shape(%a: tensor<64x32xf32>) {
  // expected-error@+1 {{must keep the rows and divide the columns}}
  %b = tile.reduce sum %a : tensor<64x32xf32> -> tensor<64x24xf32>
  return
}

// -----

func.func @load_indices(%m: memref<?x?x64xf16>, %i: index) {
  // expected-error@+1 {{needs an index for each axis but the columns}}
  %a = tile.load %m[%i] : memref<?x?x64xf16> -> tensor<64x64xf16>
  return
}

// -----

func.func @part_of_a_row(%m: memref<?x128xf32>, %i: index) {
  // expected-error@+1 {{needs a whole row of a contiguous buffer}}
  %a = tile.load %m[%i] : memref<?x128xf32> -> tensor<1x64xf32>
  return
}

// -----

func.func @verdict_signature(%n: index) {
  tile.kernel {
    tile.grid(%n, %n, %n by 64) sharers %n bytes %n do {
    ^bb0(%b: index, %h: index, %t: index):
      // expected-error@+1 {{needs its verdict to yield ('i1', 'i1')}}
      tile.stream(%n by 64, %n by 64) repeats %n verdict {
      ^bb0(%head: index, %first: index, %last: index):
        tile.yield
      } do {
      ^bb0(%head: index, %tile: index, %partial: i1, %last: i1):
        tile.yield
      }
      tile.yield
    }
  }
  return
}

// -----

func.func @span_signature(%n: index) {
  tile.kernel {
    // expected-error@+1 {{needs its span to yield ('index', 'index')}}
    tile.grid(%n, %n, %n by 64) sharers %n bytes %n span {
    ^bb0(%b: index):
      tile.yield %b, %b, %b : index, index, index
    } do {
    ^bb0(%b: index, %h: index, %t: index):
      tile.yield
    }
  }
  return
}

// -----

func.func @parts_without_ledger(%n: index, %parts: memref<?x?x?xi32>) {
  tile.kernel {
    // expected-error@+1 {{needs a ledger to have parts}}
    tile.grid(%n, %n, %n by 64) sharers %n bytes %n parts(%parts : memref<?x?x?xi32>) do {
    ^bb0(%b: index, %h: index, %t: index):
      tile.yield
    }
  }
  return
}

// -----

func.func @ledger_arguments(%n: index, %ledger: memref<?x5xi32>) {
  tile.kernel {
    // expected-error@+1 {{needs arguments ('index', 'index', 'index', 'index', 'index', 'index') in its body}}
    tile.grid(%n, %n, %n by 64) sharers %n bytes %n ledger(%ledger : memref<?x5xi32>) do {
    ^bb0(%b: index, %h: index, %t: index):
      tile.yield
    }
  }
  return
}

// -----

func.func @one_row_until(%m: memref<?x64xf32>, %i: index) {
  // expected-error@+1 {{needs a whole row of a contiguous buffer}}
  %a = tile.load %m[%i] until %i : memref<?x64xf32> -> tensor<1x64xf32>
  return
}

// -----

func.func @pages_without_end(%m: memref<?x?x64xf16>, %table: memref<?x?xi32>, %i: index) {
  // expected-error@+1 {{needs 'until', an axis of pages and a matrix of integers}}
  %a = tile.load %m[%i, %i] pages(%table : memref<?x?xi32>) : memref<?x?x64xf16> -> tensor<64x64xf16>
  return
}

// -----

func.func @gather_rows(%m: memref<?x64xf16>, %exists: tensor<64x1xi1>, %rows: tensor<32x1xindex>) {
  // expected-error@+1 {{needs indices and a flag for each row}}
  %a = tile.gather %m[%rows] if %exists
      : (memref<?x64xf16>, tensor<64x1xi1>, tensor<32x1xindex>) -> tensor<64x64xf16>
  return
}

// -----

func.func @scatter_type(%a: tensor<64x64xf32>, %m: memref<?x64xf16>, %exists: tensor<64x1xi1>,
                        %rows: tensor<64x1xindex>) {
  // expected-error@+1 {{cannot change the element type}}
  tile.scatter %a, %m[%rows] if %exists
      : tensor<64x64xf32>, memref<?x64xf16>, tensor<64x1xi1>, tensor<64x1xindex>
  return
}

// -----

func.func @step_without_end(%m: memref<?x64xf16>, %i: index) {
  // expected-error@+1 {{needs 'until' to have a step}}
  %t = tile.load %m[%i] step 4 : memref<?x64xf16> -> tensor<64x64xf16>
  return
}

// -----

func.func @list_with_end(%m: memref<?x64xf16>, %list: memref<?xi32>, %i: index) {
  // expected-error@+1 {{cannot have both a list and 'until'}}
  %t = tile.load %m[%i] until %i list(%list : memref<?xi32>) : memref<?x64xf16> -> tensor<64x64xf16>
  return
}

// -----

func.func @listed_sum(%t: tensor<64x32xf32>, %m: memref<?x32xf32>, %list: memref<?xi32>, %i: index) {
  // expected-error@+1 {{whose last axis holds a column}}
  tile.accumulate_listed %t, %m[%i] list(%list : memref<?xi32>) : tensor<64x32xf32> -> memref<?x32xf32>
  return
}

// -----

func.func @match_without_rows(%keys: tensor<1x64xi32>, %first: index, %key: i32) {
  // expected-error@+1 {{needs one key for each row}}
  %m = tile.match %keys from %first : tensor<1x64xi32> -> tensor<64x64xi1> {
  ^bb0(%column: index):
    tile.yield %key : i32
  }
  return
}
