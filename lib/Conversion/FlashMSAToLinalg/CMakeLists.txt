flashmsa_library(FlashMSAToLinalg
  Decompose.cpp
  LINK
  FlashMSADialect
  FlashMSASupport
  FlashMSATransforms)
