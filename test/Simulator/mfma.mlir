// One MFMA, whose operands lie in the lanes as AMD's own tables say.

// REQUIRES: mfma-tables
// RUN: %python %S/Inputs/mfma.py %mfma_tables v_mfma_f32_32x32x8_bf16 %t
// DEFINE: %{run} = msa-run --simulate --target=gfx942 --expected=%t --tolerance=0 \
// DEFINE:   --input=%t/a.npy --input=%t/b.npy --input=%t/c.npy
// RUN: %{run} %s | FileCheck %s
// RUN: sed 's/xf16/xbf16/g; s/x8f16/x8bf16.1k/; s/^!operand = .*/!operand = vector<4xi16>/' %s \
// RUN:   | %{run} - | FileCheck %s

// RUN: %python %S/Inputs/mfma.py %mfma_tables v_mfma_f32_32x32x16_fp8_fp8 %t
// RUN: sed 's/4xf16/8xf8E4M3FNUZ/g; s/4xi16/8xi8/; s/x8f16/x16.fp8.fp8/; s/^!operand = .*/!operand = i64/' %s \
// RUN:   | %{run} - | FileCheck %s

// CHECK: matrix instructions: 1
// CHECK: check 0: ok

!bits = vector<4xi16>
!operand = vector<4xf16>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @multiply(%a: memref<64x4xf16>, %b: memref<64x4xf16>, %c: memref<64x16xf32>) kernel {
      %first = arith.constant 0 : index
      %plain = arith.constant 0 : i32
      %lane = gpu.thread_id x
      %x = vector.load %a[%lane, %first] : memref<64x4xf16>, vector<4xf16>
      %y = vector.load %b[%lane, %first] : memref<64x4xf16>, vector<4xf16>
      %z = vector.load %c[%lane, %first] : memref<64x16xf32>, vector<16xf32>
      %x_bits = arith.bitcast %x : vector<4xf16> to !bits
      %y_bits = arith.bitcast %y : vector<4xf16> to !bits
      %left = llvm.bitcast %x_bits : !bits to !operand
      %right = llvm.bitcast %y_bits : !bits to !operand
      %d = rocdl.mfma.f32.32x32x8f16 %left, %right, %z, %plain, %plain, %plain
          : (!operand, !operand, vector<16xf32>, i32, i32, i32) -> vector<16xf32>
      vector.store %d, %c[%lane, %first] : memref<64x16xf32>, vector<16xf32>
      gpu.return
    }
  }

  func.func @mfma(%a: tensor<64x4xf16>, %b: tensor<64x4xf16>, %c: tensor<64x16xf32>)
      -> tensor<64x16xf32> {
    %x = memref.alloc() : memref<64x4xf16>
    %y = memref.alloc() : memref<64x4xf16>
    %z = memref.alloc() : memref<64x16xf32>
    bufferization.materialize_in_destination %a in writable %x : (tensor<64x4xf16>, memref<64x4xf16>) -> ()
    bufferization.materialize_in_destination %b in writable %y : (tensor<64x4xf16>, memref<64x4xf16>) -> ()
    bufferization.materialize_in_destination %c in writable %z : (tensor<64x16xf32>, memref<64x16xf32>) -> ()
    %one = arith.constant 1 : index
    %wave = arith.constant 64 : index
    gpu.launch_func @kernels::@multiply blocks in (%one, %one, %one) threads in (%wave, %one, %one)
        args(%x : memref<64x4xf16>, %y : memref<64x4xf16>, %z : memref<64x16xf32>)
    %d = bufferization.to_tensor %z restrict : memref<64x16xf32> to tensor<64x16xf32>
    return %d : tensor<64x16xf32>
  }
}
