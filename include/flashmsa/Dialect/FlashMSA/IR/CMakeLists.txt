flashmsa_tablegen(FlashMSAOps.td
  FlashMSADialect.h.inc -gen-dialect-decls
  FlashMSADialect.cpp.inc -gen-dialect-defs
  FlashMSAOps.h.inc -gen-op-decls
  FlashMSAOps.cpp.inc -gen-op-defs)
