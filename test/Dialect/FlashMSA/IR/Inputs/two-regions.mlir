"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?x4x?x64xf16>, f32, tensor<?xi32>, index, f32) -> (), sym_name = "stored"}> ({
  ^bb0(%arg0: tensor<?x4x?x64xf16>, %arg1: f32, %arg2: tensor<?xi32>, %arg3: index, %arg4: f32):
    %0:2 = "flashmsa.attention"(%arg0, %arg0, %arg0, %arg1, %arg3, %arg2) <{offset_kinds = 3 : i32}> ({
    ^bb0(%arg11: index, %arg12: index, %arg13: index, %arg14: index):
      %3 = "flashmsa.causal"(%arg13, %arg14) <{static_parameters = array<i64>}> : (index, index) -> i1
      "flashmsa.yield"(%3) : (i1) -> ()
    }, {
    }) : (tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, f32, index, tensor<?xi32>) -> (tensor<?x4x?x64xf16>, tensor<?x4x?xf32>)
    %1:4 = "flashmsa.attention_backward"(%arg0, %arg0, %arg0, %0#0, %0#1, %arg0, %arg4, %arg3) <{deterministic, offset_kinds = 4 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 1, 1>}> ({
    }, {
    ^bb0(%arg5: f32, %arg6: index, %arg7: index, %arg8: index, %arg9: index, %arg10: f32):
      %2 = "arith.mulf"(%arg5, %arg10) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "flashmsa.yield"(%2) : (f32) -> ()
    }) : (tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<?x4x?xf32>, tensor<?x4x?x64xf16>, f32, index) -> (tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<?x4x?x64xf16>, tensor<f32>)
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

