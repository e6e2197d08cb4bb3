// RUN: msa-opt %s --canonicalize --flashmsa-tile --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=tile.gather

// The kernel for short queries is the one that gathers and scatters its rows.
// CHECK-LABEL: func @short
// CHECK:       tile.kernel
// CHECK:       tile.gather
// CHECK:       tile.scatter
func.func @short(%q: tensor<1x2x64x64xf16>) -> tensor<1x2x64x64xf16> {
  %out, %lse = flashmsa.attention %q, %q, %q
      : (tensor<1x2x64x64xf16>, tensor<1x2x64x64xf16>, tensor<1x2x64x64xf16>)
        -> (tensor<1x2x64x64xf16>, tensor<1x2x64xf32>)
  return %out : tensor<1x2x64x64xf16>
}

// CHECK-LABEL: func @long
// CHECK:       tile.kernel
func.func @long(%q: tensor<1x2x65x64xf16>) -> tensor<1x2x65x64xf16> {
  %out, %lse = flashmsa.attention %q, %q, %q
      : (tensor<1x2x65x64xf16>, tensor<1x2x65x64xf16>, tensor<1x2x65x64xf16>)
        -> (tensor<1x2x65x64xf16>, tensor<1x2x65xf32>)
  return %out : tensor<1x2x65x64xf16>
}

// CHECK-LABEL: func @either
// CHECK:       tile.kernel
// CHECK:       tile.kernel
// CHECK:       tile.gather
func.func @either(%q: tensor<1x2x?x64xf16>) -> tensor<1x2x?x64xf16> {
  %out, %lse = flashmsa.attention %q, %q, %q
      : (tensor<1x2x?x64xf16>, tensor<1x2x?x64xf16>, tensor<1x2x?x64xf16>)
        -> (tensor<1x2x?x64xf16>, tensor<1x2x?xf32>)
  return %out : tensor<1x2x?x64xf16>
}

// CHECK-LABEL: func @told_short
// CHECK:       tile.kernel
// CHECK:       tile.gather
func.func @told_short(%q: tensor<1x2x999x64xf16>) -> tensor<1x2x999x64xf16> {
  %out, %lse = flashmsa.attention %q, %q, %q {flashmsa.queries = "short"}
      : (tensor<1x2x999x64xf16>, tensor<1x2x999x64xf16>, tensor<1x2x999x64xf16>)
        -> (tensor<1x2x999x64xf16>, tensor<1x2x999xf32>)
  return %out : tensor<1x2x999x64xf16>
}

// CHECK-LABEL: func @told_long
// CHECK:       tile.kernel
func.func @told_long(%q: tensor<1x2x1x64xf16>) -> tensor<1x2x1x64xf16> {
  %out, %lse = flashmsa.attention %q, %q, %q {flashmsa.queries = "long"}
      : (tensor<1x2x1x64xf16>, tensor<1x2x1x64xf16>, tensor<1x2x1x64xf16>)
        -> (tensor<1x2x1x64xf16>, tensor<1x2x1xf32>)
  return %out : tensor<1x2x1x64xf16>
}
