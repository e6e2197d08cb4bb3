flashmsa_library(FlashMSAAnalysis
  Intervals.cpp
  MaskAnalysis.cpp
  StaticRanges.cpp
  TileMap.cpp
  TilePlan.cpp
  LINK
  FlashMSASupport)
