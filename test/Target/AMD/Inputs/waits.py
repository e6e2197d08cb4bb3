"""Reads amdgcn, and counts the barriers that some path reaches with an access to LDS in flight."""

import re
import sys

code = [line.partition(";")[0].strip() for line in sys.stdin]
labels = {line[:-1]: n for n, line in enumerate(code) if line.endswith(":")}


def successors(n):
    op, _, operands = code[n].partition(" ")
    if op == "s_endpgm" or (op == "s_waitcnt" and "lgkmcnt(0)" in operands):
        return []
    if op == "s_branch":
        return [labels[operands]]
    if op.startswith("s_cbranch"):
        return [labels[operands], n + 1]
    if op == "s_setpc_b64":
        sys.exit("cannot follow a far branch")
    return [n + 1]


accesses = [n for n, line in enumerate(code) if re.match("ds_(read|write)", line)]
reached, pending = set(), list(accesses)
while pending:
    if (n := pending.pop()) not in reached:
        reached.add(n)
        pending += successors(n)

barriers = {n for n, line in enumerate(code) if line == "s_barrier"}
print(
    f"{len(accesses)} accesses, {len(barriers)} barriers, {len(barriers & reached)} without a wait"
)
