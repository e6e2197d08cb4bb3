"""Fails if PTX has a signed minimum or maximum of one of its own kind, or never had one."""

import re
import sys

ptx = sys.stdin.read()
for kernel in ptx.split(".entry"):
    for kind in ("min", "max"):
        found = re.findall(rf"\b{kind}\.s32\s+(\S+), (\S+), (\S+);", kernel)
        nested = {x[0] for x in found} & {operand for x in found for operand in x[1:]}
        assert not nested, f"{kind} of the {kind} in {nested}"
assert re.search(r"setp\.gt\.s32 p, (\S+), (\S+); selp\.b32 \S+, \1, \2, p;", ptx)
