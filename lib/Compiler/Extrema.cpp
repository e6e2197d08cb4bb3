//===- Extrema.cpp - Minima and maxima that ptxas gets right --------------===//

#include "Extrema.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

/// Writes nothing unless `line` is such an instruction.
static bool writeAsSelection(StringRef line, raw_ostream &out) {
  SmallVector<StringRef, 4> words;
  llvm::SplitString(line, words, " \t,;");
  if (words.size() != 4)
    return false;
  StringRef opcode = words[0], result = words[1];
  bool isMax = opcode.consume_front("max");
  if (!isMax && !opcode.consume_front("min"))
    return false;
  bool clampsAtZero = opcode.consume_front(".relu");
  if (opcode != ".s16" && opcode != ".s32")
    return false;

  auto select = [&](StringRef order, StringRef a, StringRef b) {
    out << llvm::formatv("\t{{ .reg .pred p; setp.{0}.s{1} p, {3}, {4}; "
                         "selp.b{1} {2}, {3}, {4}, p; }\n",
                         order, opcode.take_back(2), result, a, b);
  };
  select(isMax ? "gt" : "lt", words[2], words[3]);
  if (clampsAtZero)
    select("gt", result, "0");
  return true;
}

std::string flashmsa::guardExtrema(StringRef ptx) {
  std::string guarded;
  llvm::raw_string_ostream out(guarded);
  for (StringRef line : llvm::split(ptx.rtrim('\n'), '\n'))
    if (!writeAsSelection(line, out))
      out << line << '\n';
  return guarded;
}
