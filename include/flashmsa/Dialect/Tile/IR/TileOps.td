include "flashmsa/Dialect/Tile/IR/ComputeOps.td"
include "flashmsa/Dialect/Tile/IR/LoopOps.td"
include "flashmsa/Dialect/Tile/IR/MemoryOps.td"
