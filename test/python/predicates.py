"""Random predicates, each as MLIR and as its truth table worked out by NumPy."""

import random
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_BUILD = Path(__file__).parents[2] / "build" / "bin"
_EXTREMES = [2**63 - 1, -(2**63), 2**63 - 100, 100 - 2**63, 2**62, 2**31, -(2**31), 2**32 - 50]
_ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def run_tool(name, *arguments):
    tool = shutil.which(name) or _BUILD / name
    done = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@dataclass
class Value:
    name: str
    array: np.ndarray


class Program:
    """One function with an attention op for each predicate, and the arguments to run it on."""

    def __init__(self, seed, shape, dim=1):
        self.rng = random.Random(seed)
        self.shape = shape
        self.dim = dim
        batch, heads, rows, columns = shape
        self.reach = max(rows, columns)
        data = np.random.default_rng(seed)
        self.tensors = {
            "q": data.standard_normal((batch, heads, rows, dim), dtype=np.float32),
            "k": data.standard_normal((batch, heads, columns, dim), dtype=np.float32),
            "v": data.standard_normal((batch, heads, columns, dim), dtype=np.float32),
            "ids": np.sort(data.integers(0, 6, self.reach)),
            "noise": data.integers(-self.reach, self.reach, self.reach),
            "reals": np.sort(data.standard_normal(self.reach, dtype=np.float32)),
            "table": data.random((heads, 24, 24)) < 0.5,
        }
        self.scalars = [self.rng.randint(-3, 3), self.rng.randint(0, self.reach)]
        self.scalars += self.rng.sample(_EXTREMES, 2)
        self.masks = []
        self.truths = []

    def add(self, build):
        """Adds the predicate that `build` makes of (b, h, i, j)."""
        self.lines = []
        grids = np.meshgrid(*map(np.arange, self.shape), indexing="ij", sparse=True)
        self.coordinates = [
            self.emit(f"arith.index_cast %{name} : index to i64", grid)
            for name, grid in zip("bhij", grids, strict=True)
        ]
        with np.errstate(all="ignore"):
            result = build(*self.coordinates)
        self.masks.append("\n".join([*self.lines, f"flashmsa.yield {result.name} : i1"]))
        self.truths.append(np.broadcast_to(result.array, self.shape))

    def write(self, directory):
        """Writes the function and its arguments; returns the file and msa-run's input flags."""
        data = f"tensor<?x?x?x{self.dim}xbf16>"
        types = [data] * 3 + ["tensor<?xi64>"] * 2 + ["tensor<?xf32>", "tensor<?x?x?xi1>"]
        arguments = [f"%{name}: {type_}" for name, type_ in zip(self.tensors, types, strict=True)]
        arguments += [f"%s{n}: i64" for n in range(len(self.scalars))]
        results = ", ".join([data] * len(self.masks))
        text = [f"func.func @masks({', '.join(arguments)}) -> ({results}) {{"]
        for n, mask in enumerate(self.masks):
            text += [
                f"%out{n}, %lse{n} = flashmsa.attention %q, %k, %v mask(%b, %h, %i, %j) {{",
                mask,
                f"}} : ({data}, {data}, {data}) -> ({data}, tensor<?x?x?xf32>)",
            ]
        text += [f"return {', '.join(f'%out{n}' for n in range(len(self.masks)))} : {results}", "}"]
        (directory / "masks.mlir").write_text("\n".join(text))
        for name, array in self.tensors.items():
            np.save(directory / f"{name}.npy", array)
        inputs = [directory / f"{name}.npy" for name in self.tensors] + self.scalars
        return directory / "masks.mlir", [f"--input={value}" for value in inputs]

    # Operations. Integers are i64 and wrap, and the dialect's guards apply.

    def emit(self, text, array):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(name, np.asarray(array))

    def constant(self, number):
        return self.emit(f"arith.constant {number} : i64", np.int64(number))

    def scalar(self, n):
        return Value(f"%s{n}", np.asarray(np.int64(self.scalars[n])))

    def binary(self, op, a, b):
        x, y = a.array, b.array
        safe = np.where(y == 0, 1, y)
        compute = {
            "addi": lambda: x + y,
            "subi": lambda: x - y,
            "muli": lambda: x * y,
            "minsi": lambda: np.minimum(x, y),
            "maxsi": lambda: np.maximum(x, y),
            "andi": lambda: x & y,
            "ori": lambda: x | y,
            "xori": lambda: x ^ y,
            "shrsi": lambda: x >> y,
            "floordivsi": lambda: x // safe,
            "divsi": lambda: (x - np.fmod(x, safe)) // safe,
            "remsi": lambda: np.fmod(x, safe),
            "divui": lambda: (x.view(np.uint64) // safe.view(np.uint64)).astype(np.int64),
            "remui": lambda: (x.view(np.uint64) % safe.view(np.uint64)).astype(np.int64),
        }[op]
        return self.emit(f"arith.{op} {a.name}, {b.name} : {self.type_of(a)}", compute())

    def absolute(self, a):
        return self.emit(f"math.absi {a.name} : i64", np.abs(a.array))

    def narrow(self, a, bits):
        small = self.emit(f"arith.trunci {a.name} : i64 to i{bits}", a.array.astype(f"int{bits}"))
        return self.emit(f"arith.extsi {small.name} : i{bits} to i64", small.array.astype(np.int64))

    def compare(self, order, a, b):
        x, y = a.array, b.array
        if order.startswith("u"):
            x, y = x.view(np.uint64), y.view(np.uint64)
        holds = {"eq": np.equal, "ne": np.not_equal}.get(order) or _ORDERS[order[1:]]
        return self.emit(f"arith.cmpi {order}, {a.name}, {b.name} : {self.type_of(a)}", holds(x, y))

    def select(self, condition, a, b):
        text = f"arith.select {condition.name}, {a.name}, {b.name} : {self.type_of(a)}"
        return self.emit(text, np.where(condition.array, a.array, b.array))

    def read(self, name, *indices):
        table = self.tensors[name]
        at = [self.emit(f"arith.index_cast {x.name} : i64 to index", x.array) for x in indices]
        clamped = [np.clip(x.array, 0, size - 1) for x, size in zip(at, table.shape, strict=True)]
        element = {"b": "i1", "i": "i64", "f": "f32"}[table.dtype.kind]
        type_ = f"tensor<{'?x' * table.ndim}{element}>"
        text = f"tensor.extract %{name}[{', '.join(x.name for x in at)}] : {type_}"
        return self.emit(text, table[tuple(clamped)])

    @staticmethod
    def type_of(value):
        return "i1" if value.array.dtype == bool else "i64"

    # Random trees, shaped so that few are the same for every pair.

    def random_offset(self):
        kind = self.rng.random()
        if kind < 0.55:
            return self.constant(self.rng.randint(-self.reach // 2, self.reach // 2))
        if kind < 0.85:
            return self.rng.choice([self.scalar(0), self.scalar(1), *self.coordinates[:2]])
        return self.rng.choice([self.scalar(2), self.constant(self.rng.choice(_EXTREMES))])

    def random_number(self, leaf, depth):
        if depth == 0:
            return leaf
        rng = self.rng
        a = self.random_number(leaf, depth - 1)
        other = rng.choice(self.coordinates[2:])
        divisor = rng.choice([2, 7, 16, 64, -5, self.reach // 3 + 1])
        return rng.choice(
            [
                lambda: self.binary(rng.choice(["addi", "subi"]), a, self.random_offset()),
                lambda: self.binary("subi", self.random_offset(), a),
                lambda: self.binary(
                    rng.choice(["minsi", "maxsi", "muli"]), a, self.random_offset()
                ),
                lambda: self.binary(rng.choice(["addi", "subi", "muli", "maxsi"]), a, other),
                lambda: self.binary("muli", a, a),
                lambda: self.binary(
                    rng.choice(["floordivsi", "divsi", "remsi", "divui", "remui"]),
                    a,
                    rng.choice([self.constant(divisor), self.scalar(rng.randrange(4))]),
                ),
                lambda: self.binary(
                    rng.choice(["andi", "ori", "xori", "shrsi"]), a, self.constant(rng.randrange(7))
                ),
                # Intervals know nothing of these, though their static ranges are narrow.
                lambda: self.binary("andi", self.binary("xori", a, other), self.constant(63)),
                lambda: self.binary("divui", a, self.binary("addi", other, self.constant(1))),
                lambda: self.absolute(a),
                lambda: self.narrow(a, rng.choice([8, 32])),
                lambda: self.select(self.random_flag(0), a, self.random_offset()),
                lambda: self.read(rng.choice(["ids", "ids", "noise"]), a),
            ]
        )()

    def random_flag(self, depth):
        rng = self.rng
        _, h, i, j = self.coordinates
        if depth > 0:
            a, b = self.random_flag(depth - 1), self.random_flag(rng.randrange(depth))
            op = rng.choice(["andi", "andi", "ori", "ori", "xori", "eq", "select"])
            if op == "select":
                return self.select(self.random_flag(0), a, b)
            return self.compare(op, a, b) if op == "eq" else self.binary(op, a, b)

        kind = rng.random()
        if kind < 0.08:
            size = self.constant(rng.choice([self.reach // 20 + 1, self.reach // 4 + 1]))
            return self.read("table", h, *(self.binary("floordivsi", x, size) for x in (i, j)))
        if kind < 0.12:
            a, b = self.read("reals", i), self.read("reals", j)
            return self.emit(f"arith.cmpf olt, {a.name}, {b.name} : f32", a.array < b.array)
        if kind < 0.35:
            sides = [self.binary("subi", i, j), self.random_offset()]
        else:
            sides = [i, rng.choice([j, j, self.random_offset()])]
        rng.shuffle(sides)
        a, b = (self.random_number(side, rng.choice([0, 0, 1, 1, 2])) for side in sides)
        return self.compare(
            rng.choice(["slt", "sle", "sgt", "sge"] * 2 + ["eq", "ne", "ult"]), a, b
        )

    def add_random(self, count):
        for _ in range(count):
            self.add(lambda *_: self.random_flag(self.rng.randrange(3)))
