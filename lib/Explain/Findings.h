//===- Findings.h - What is known of each kernel ----------------*- C++ -*-===//

#ifndef FLASHMSA_LIB_EXPLAIN_FINDINGS_H
#define FLASHMSA_LIB_EXPLAIN_FINDINGS_H

#include "flashmsa/Dialect/FlashMSA/IR/FlashMSA.h"
#include "flashmsa/Dialect/Tile/IR/Tile.h"
#include "flashmsa/Explain/Explain.h"

#include <deque>

namespace mlir::flashmsa {

/// One kernel, as it runs for some arguments.
struct Findings {
  /// Counts the tiles of a row, visited or not.
  static void beginRow(Findings *self, int64_t matrix, int64_t row,
                       int64_t tiles, int64_t heads);
  /// Counts a visit to a tile of that row, for so many heads that are alike.
  static void visit(Findings *self, int64_t column, int64_t isFull,
                    int64_t pairs, int64_t heads);

  int64_t height = 0, width = 0;
  std::string analysis;
  int64_t tiles = 0, full = 0, partial = 0, livePairs = 0;

  enum Tile : uint8_t { Skipped, Partial, Full };
  /// The tiles of the first batch and head to have any.
  std::vector<std::vector<Tile>> map;
  int64_t mapped = -1;
  /// Whether the kernel runs in rounds, each of which holds further rows.
  bool continues = false;
  /// Whether the row that was begun last is the map's last.
  bool isMapping = false;
};

/// Says which rewrite `op` has had.
std::string describeRewrite(AttentionOpInterface op);
/// Says where the verdicts of `stream` will come from, and why.
std::string describeAnalysis(tile::StreamOp stream);

/// Turns the planned kernels of `module` into loops that report to `findings`,
/// one each, and drops all that those do not need. The functions lose their
/// results. The loops hold addresses, so they run only in this process.
LogicalResult survey(ModuleOp module, std::deque<Findings> &findings);

std::string writeText(const Findings &kernel);
std::string writePicture(ArrayRef<const Findings *> kernels);

} // namespace mlir::flashmsa

#endif // FLASHMSA_LIB_EXPLAIN_FINDINGS_H
