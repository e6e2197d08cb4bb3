//===- Extrema.cpp - Minima and maxima that ptxas gets right --------------===//

#include "Extrema.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace {
/// An opcode, a result and its operands, if the line is an instruction.
struct Line {
  explicit Line(StringRef text) : text(text) {
    llvm::SplitString(text, words, " \t,;");
  }
  bool is(StringRef opcode, size_t operands) const {
    return words.size() == 2 + operands && words[0] == opcode;
  }

  StringRef text;
  SmallVector<StringRef, 4> words;
};
} // namespace

/// The registers that `opcode` reads, and those that are moved to them: moves
/// vanish where ptxas unrolls a loop.
static SetVector<StringRef> findSources(ArrayRef<Line> lines,
                                        StringRef opcode) {
  SetVector<StringRef> sources;
  DenseMap<StringRef, SmallVector<StringRef, 2>> movedTo;
  for (const Line &line : lines) {
    if (line.is(opcode, 2))
      sources.insert_range(llvm::drop_begin(line.words, 2));
    else if (line.is("mov.b32", 1))
      movedTo[line.words[1]].push_back(line.words[2]);
  }
  for (size_t n = 0; n < sources.size(); ++n)
    sources.insert_range(movedTo.lookup(sources[n]));
  return sources;
}

static void guardFunction(ArrayRef<Line> lines, raw_ostream &out) {
  SetVector<StringRef> inMax = findSources(lines, "max.s32"),
                       inMin = findSources(lines, "min.s32");
  for (const Line &line : lines) {
    ArrayRef<StringRef> x = line.words;
    bool isMax = line.is("max.s32", 2) && inMax.contains(x[1]);
    if (isMax || (line.is("min.s32", 2) && inMin.contains(x[1])))
      out << llvm::formatv("\t{{ .reg .pred p; setp.{0}.s32 p, {2}, {3}; "
                           "selp.b32 {1}, {2}, {3}, p; }\n",
                           isMax ? "gt" : "lt", x[1], x[2], x[3]);
    else
      out << line.text << '\n';
  }
}

std::string flashmsa::guardNestedExtrema(StringRef ptx) {
  std::string guarded;
  llvm::raw_string_ostream out(guarded);
  SmallVector<Line, 0> lines;
  for (StringRef text : llvm::split(ptx.rtrim('\n'), '\n')) {
    // Registers are numbered anew in each function.
    if (text.starts_with(".visible .entry ")) {
      guardFunction(lines, out);
      lines.clear();
    }
    lines.emplace_back(text);
  }
  guardFunction(lines, out);
  return guarded;
}
