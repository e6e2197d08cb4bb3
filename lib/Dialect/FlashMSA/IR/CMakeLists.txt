flashmsa_library(FlashMSADialect
  AttentionOps.cpp
  FlashMSADialect.cpp
  MaskOps.cpp)
