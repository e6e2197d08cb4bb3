"""edit.py PATTERN REPLACEMENT: edits the kernels of the lowered module on standard input."""

import re
import sys

text = sys.stdin.read()
start = text.index("gpu.module")
edited, count = re.subn(sys.argv[1], sys.argv[2], text[start:])
if not count:
    sys.exit(f"nothing matches {sys.argv[1]}")
sys.stdout.write(text[:start] + edited)
