flashmsa_tablegen(HopperOps.td
  HopperDialect.h.inc "-gen-dialect-decls -dialect=hopper"
  HopperDialect.cpp.inc "-gen-dialect-defs -dialect=hopper"
  HopperOps.h.inc -gen-op-decls
  HopperOps.cpp.inc -gen-op-defs)
flashmsa_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name NVIDIA")
