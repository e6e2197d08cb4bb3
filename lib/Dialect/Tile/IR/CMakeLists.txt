flashmsa_library(FlashMSATileDialect
  Layout.cpp
  TileDialect.cpp
  TileEmitter.cpp
  TileOps.cpp
  LINK
  FlashMSASupport)
