flashmsa_library(FlashMSADialect
  AttentionOps.cpp
  AttentionTypes.cpp
  FlashMSADialect.cpp
  MaskOps.cpp)
