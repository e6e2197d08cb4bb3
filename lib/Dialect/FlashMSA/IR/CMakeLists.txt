flashmsa_library(FlashMSADialect
  AttentionOps.cpp
  AttentionTypes.cpp
  Clauses.cpp
  FlashMSADialect.cpp
  MaskOps.cpp)
