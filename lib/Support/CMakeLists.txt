flashmsa_library(FlashMSASupport Expr.cpp)
