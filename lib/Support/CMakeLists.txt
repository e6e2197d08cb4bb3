flashmsa_library(FlashMSASupport Expr.cpp TensorEmitter.cpp)
