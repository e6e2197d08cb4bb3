// RUN: msa-opt %s --flashmsa-prepare-functions --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: @read_only(%arg0: tensor<?xf32> {bufferization.writable = false}, %arg1: index)
func.func @read_only(%x: tensor<?xf32>, %n: index) {
  return
}

// -----

// expected-error @+1 {{the name 'memcpy' belongs to the C library or the runtime}}
func.func @memcpy() {
  return
}

// expected-error @+1 {{the name 'exp' belongs to the C library or the runtime}}
func.func @exp() {
  return
}

// expected-error @+1 {{the name 'flashmsaLastError' belongs to the C library or the runtime}}
func.func @flashmsaLastError() {
  return
}

// expected-error @+1 {{'a.b' is not a C identifier}}
func.func @a.b() {
  return
}

// expected-error @+1 {{argument 0 has type 'tensor<1x1x1x1x1x1x1x1x1xf32>'; the greatest rank is 8}}
func.func @rank(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// expected-error @+1 {{argument 1 has type 'tensor<*xf32>'; use a scalar or a ranked tensor}}
func.func @unranked(%n: i32, %x: tensor<*xf32>) {
  return
}

// expected-error @+1 {{but callers may pass any strides; make it a tensor}}
func.func @contiguous(%x: memref<?xf32>) {
  return
}

// expected-error @+1 {{result 0 is a scalar}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// expected-error @+1 {{a public function must have one block}}
func.func @blocks() {
  cf.br ^next
^next:
  return
}

func.func @recursive() {
  // expected-error @+1 {{cannot be inlined}}
  call @recursive() : () -> ()
  return
}
