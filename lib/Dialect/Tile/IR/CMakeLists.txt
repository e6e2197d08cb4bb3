flashmsa_library(FlashMSATileDialect
  Layout.cpp
  Ledger.cpp
  TileDialect.cpp
  TileEmitter.cpp
  TileOps.cpp
  LINK
  FlashMSASupport)
