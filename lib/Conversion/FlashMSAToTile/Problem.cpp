//===- Problem.cpp - The operands and sizes of an attention op ------------===//

#include "Problem.h"

#include "Buffers.h"

#include "flashmsa/Analysis/MaskAnalysis.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flashmsa;

Problem::Problem(tile::TileEmitter &e, AttentionOpInterface op, HeadDims dims)
    : e(e), op(op), mask(op.getMask()), score(op.getScore()), dims(dims),
      query(toBuffer(e, op.getQuery())), key(toBuffer(e, op.getKey())),
      value(toBuffer(e, op.getValue())), element(getElementTypeOrSelf(query)),
      elementBytes(element.getIntOrFloatBitWidth() / 8),
      batches(e.dim(query, kBatch)), heads(e.dim(query, kHeads)),
      kvHeads(e.dim(key, kHeads)),
      groupSize(clamp(udiv(heads, max(kvHeads, 1)), 1, kMaxExtent)),
      queries(e.dim(query, kLength)), keys(e.dim(key, kLength)),
      scale(op.getScale() ? e(op.getScale()) : e.f32(1 / std::sqrt(dims.key))),
      runsScalarCode(
          !score.empty() ||
          (!mask.empty() && !MaskAnalysis(mask.front()).isLinear())) {}
