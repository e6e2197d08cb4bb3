flashmsa_library(FlashMSATransforms
  CheckSizes.cpp
  ExpandMasks.cpp
  GuardRegions.cpp
  ToArith.cpp
  LINK
  FlashMSADialect
  FlashMSASupport)
