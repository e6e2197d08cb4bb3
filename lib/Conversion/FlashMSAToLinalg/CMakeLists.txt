flashmsa_library(FlashMSAToLinalg
  Backward.cpp
  Decompose.cpp
  Softmax.cpp
  LINK
  FlashMSADialect
  FlashMSASupport
  FlashMSATransforms)
