"""Deals random matrices to the lanes of a wave as AMD's tables say, with their product.

usage: mfma.py TABLES INSTRUCTION DIRECTORY
"""

import csv
import re
import struct
import sys
from pathlib import Path
from random import Random

tables, instruction, directory = map(Path, sys.argv[1:])
depth = int(re.search(r"32x32x(\d+)", instruction.name)[1])
random = Random(0)


def draw(rows, columns):
    return [[random.randint(-8, 8) for _ in range(columns)] for _ in range(rows)]


def save(name, operand, matrix):
    with (tables / f"{instruction}.{operand}.csv").open() as file:
        lanes = [row[1:] for row in csv.reader(file)][1:]
    places = [map(int, re.findall(r"\d+", cell)) for lane in lanes for cell in lane]
    values = [matrix[i][j] for i, j in places]
    header = str({"descr": "<f4", "fortran_order": False, "shape": (len(lanes), len(lanes[0]))})
    (directory / f"{name}.npy").write_bytes(
        b"\x93NUMPY\1\0"
        + struct.pack("<H", len(header) + 1)
        + f"{header}\n".encode()
        + struct.pack(f"<{len(values)}f", *values)
    )


a, b, c = draw(32, depth), draw(depth, 32), draw(32, 32)
d = [[c[i][j] + sum(a[i][k] * b[k][j] for k in range(depth)) for j in range(32)] for i in range(32)]
directory.mkdir(exist_ok=True)
save("a", "A", a)
save("b", "B", b)
save("c", "D", c)
save("result0", "D", d)
