"""Seeded programs of control flow and memrefs.

A kernel works on one 8 x 8 tile of a buffer, which its instance picks, and what it does there
depends on that number and on the data. A wrapper calls it for each instance in turn.
"""

import itertools
import random

INSTANCES = 3
TILE = "memref<8x8xi32, strided<[8, 1], offset: ?>>"
ANY_TILE = "memref<8x8xi32, strided<[?, ?], offset: ?>>"
PART = "memref<?x?xi32, strided<[?, ?], offset: ?>>"
QUAD = "memref<2x2xi32, strided<[?, ?], offset: ?>>"
ROW = "tensor<8xi32>"


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.names = (f"%v{i}" for i in itertools.count())
        self.numbers, self.rows, self.tiles = ["%px", "%n"], ["%row"], ["%shared", "%private"]

    def let(self, operation):
        name = next(self.names)
        self.lines.append(f"{name} = {operation}")
        return name

    def number(self):
        return self.random.choice(self.numbers[-4:] + self.numbers[:2])

    def index(self, end):
        """One below `end`."""
        if self.random.random() < 0.3:
            return f"%c{self.random.randrange(end)}"
        wide = self.let(f"arith.index_castui {self.number()} : i32 to index")
        return self.let(f"arith.remui {wide}, %c{end} : index")

    def condition(self):
        return self.let(f"arith.cmpi slt, {self.index(5)}, {self.index(4)} : index")

    def subview(self, tile, sizes, declared):
        offsets = f"[{self.index(4)}, {self.index(3)}]"
        return self.let(
            f"memref.subview {tile}{offsets} {sizes} [%c1, %c{self.random.choice([1, 2])}]"
            f" : {ANY_TILE} to {declared}"
        )

    def arithmetic(self):
        op = self.random.choice(["addi", "muli", "xori", "subi"])
        self.numbers.append(self.let(f"arith.{op} {self.number()}, {self.number()} : i32"))

    def element(self):
        return f"{self.random.choice(self.tiles)}[{self.index(8)}, {self.index(8)}] : {ANY_TILE}"

    def load(self):
        self.numbers.append(self.let(f"memref.load {self.element()}"))

    def store(self):
        self.lines.append(f"memref.store {self.number()}, {self.element()}")

    def copy(self):
        sizes = f"[{self.index(5)}, {self.index(4)}]"
        source, to = (self.subview(tile, sizes, PART) for tile in self.random.sample(self.tiles, 2))
        self.lines.append(f"memref.copy {source}, {to} : {PART} to {PART}")

    def fill(self):
        to = self.subview(
            self.random.choice(self.tiles), f"[{self.index(5)}, {self.index(4)}]", PART
        )
        self.lines.append(f"linalg.fill ins({self.number()} : i32) outs({to} : {PART})")

    def product(self):
        a, c = (self.subview(tile, "[2, 2]", QUAD) for tile in self.random.sample(self.tiles, 2))
        self.lines.append(f"linalg.matmul ins({a}, {a} : {QUAD}, {QUAD}) outs({c} : {QUAD})")

    def slices(self):
        source, to = self.random.choice(self.rows), self.rows[-1]
        part = self.let(
            f"tensor.extract_slice {source}[{self.index(4)}] [3] [2] : {ROW} to tensor<3xi32>"
        )
        part = self.let(
            f"tensor.insert {self.number()} into {part}[{self.index(3)}] : tensor<3xi32>"
        )
        to = self.let(
            f"tensor.insert_slice {part} into {to}[{self.index(6)}] [3] [1]"
            f" : tensor<3xi32> into {ROW}"
        )
        self.rows.append(to)
        self.numbers.append(self.let(f"tensor.extract {to}[{self.index(8)}] : {ROW}"))

    def region(self, depth, numbers=(), rows=()):
        """Statements in a scope of their own. Returns the number and the row that they end with."""
        outer = self.numbers, self.rows
        self.numbers, self.rows = [*self.numbers, *numbers], [*self.rows, *rows]
        simple = [
            self.arithmetic,
            self.load,
            self.store,
            self.copy,
            self.fill,
            self.product,
            self.slices,
        ]
        nested = [self.branch, self.counted_loop, self.while_loop, self.forall]
        for _ in range(self.random.randint(2, 5)):
            if depth and self.random.random() < 0.45:
                self.random.choice(nested)(depth - 1)
            else:
                self.random.choice(simple)()
        last = self.numbers[-1], self.rows[-1]
        self.numbers, self.rows = outer
        return last

    def open(self, operation):
        results = next(self.names)
        self.lines.append(f"{results}:2 = {operation}")
        return results

    def close(self, results, last, ending="}"):
        self.lines.append(f"scf.yield {', '.join(last)} : i32, {ROW} {ending}")
        if results:
            self.numbers.append(f"{results}#0")
            self.rows.append(f"{results}#1")

    def branch(self, depth):
        results = self.open(f"scf.if {self.condition()} -> (i32, {ROW}) {{")
        self.close(None, self.region(depth), "} else {")
        self.close(results, self.region(depth))

    def counted_loop(self, depth):
        i, number, row = itertools.islice(self.names, 3)
        bounds = f"{self.index(2)} to {self.index(6)} step %c{self.random.randint(1, 2)}"
        results = self.open(
            f"scf.for {i} = {bounds} iter_args({number} = {self.number()}, {row} = {self.rows[-1]})"
            f" -> (i32, {ROW}) {{"
        )
        trip = self.let(f"arith.index_cast {i} : index to i32")
        self.close(results, self.region(depth, [trip, number], [row]))

    def while_loop(self, depth):
        count, row, *inner = itertools.islice(self.names, 4)
        start = self.let(f"arith.index_cast {self.index(7)} : index to i32")
        types = f"(i32, {ROW})"
        results = self.open(
            f"scf.while ({count} = {start}, {row} = {self.rows[-1]}) : {types} -> {types} {{"
        )
        self.region(0, [count])
        goes_on = self.let(f"arith.cmpi sgt, {count}, %one : i32")
        self.lines.append(f"scf.condition({goes_on}) {count}, {row} : i32, {ROW}")
        self.lines.append(f"}} do {{ ^body({inner[0]}: i32, {inner[1]}: {ROW}):")
        _, last = self.region(depth, inner[:1], inner[1:])
        self.close(results, [self.let(f"arith.shrsi {inner[0]}, %one : i32"), last])

    def forall(self, _):
        i, j, shared = itertools.islice(self.names, 3)
        source, at = self.random.choice(self.rows), next(self.names)
        result = self.let(
            f"scf.forall ({i}, {j}) = (0, 0) to ({self.index(3)}, 4) step (1, 2)"
            f" shared_outs({shared} = {self.rows[-1]}) -> ({ROW}) {{"
        )
        self.lines.append(f"{at} = affine.apply affine_map<(i, j) -> (i * 4 + j)>({i}, {j})")
        pair = self.let(f"tensor.extract_slice {source}[{j}] [2] [3] : {ROW} to tensor<2xi32>")
        pair = self.let(f"arith.muli {pair}, {pair} : tensor<2xi32>")
        self.lines.append(
            f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {pair} into {shared}"
            f"[{at}] [2] [1] : tensor<2xi32> into {ROW} }} }}"
        )
        self.rows.append(result)


def seeded_program(seed):
    """@all takes and gives a tensor. @kernel takes a buffer and is the same on a grid."""
    writer = Writer(seed)
    number, row = writer.region(2)
    whole = f"{INSTANCES * 72}xi32"
    constants = "\n".join(f"%c{i} = arith.constant {i} : index" for i in range(9))
    body = "\n".join(writer.lines)
    return f"""
func.func @all(%x: tensor<{whole}>, %n: i32) -> tensor<{whole}> {{
  %first = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %end = arith.constant {INSTANCES} : i32
  %buffer = memref.alloc() : memref<{whole}>
  bufferization.materialize_in_destination %x in writable %buffer
      : (tensor<{whole}>, memref<{whole}>) -> ()
  scf.for %i = %first to %end step %one : i32 {{
    func.call @kernel(%buffer, %n, %end, %one, %one, %i, %first, %first)
        : (memref<{whole}>, i32, i32, i32, i32, i32, i32, i32) -> ()
  }}
  %y = bufferization.to_tensor %buffer restrict : memref<{whole}>
  return %y : tensor<{whole}>
}}
func.func @kernel(%buffer: memref<{whole}>, %n: i32, %nx: i32, %ny: i32, %nz: i32,
                  %px: i32, %py: i32, %pz: i32) {{
  {constants}
  %one = arith.constant 1 : i32
  %row = arith.constant dense<[3, 1, 4, 1, 5, 9, 2, 6]> : {ROW}
  %instance = arith.index_cast %px : i32 to index
  %start = affine.apply affine_map<(i) -> (i * 72)>(%instance)
  %tile = memref.reinterpret_cast %buffer to offset: [%start], sizes: [8, 8], strides: [8, 1]
      : memref<{whole}> to {TILE}
  %shared = memref.cast %tile : {TILE} to {ANY_TILE}
  %scratch = memref.alloc() : memref<8x8xi32>
  linalg.transpose ins(%tile : {TILE}) outs(%scratch : memref<8x8xi32>) permutation = [1, 0]
  %private = memref.cast %scratch : memref<8x8xi32> to {ANY_TILE}
  {body}
  linalg.add ins(%tile, %scratch : {TILE}, memref<8x8xi32>) outs(%tile : {TILE})
  %numbers = tensor.splat {number} : {ROW}
  %sums = arith.addi %numbers, {row} : {ROW}
  %after = affine.apply affine_map<(i) -> (i + 64)>(%start)
  %tail = memref.subview %buffer[%after] [8] [1]
      : memref<{whole}> to memref<8xi32, strided<[1], offset: ?>>
  bufferization.materialize_in_destination %sums in writable %tail
      : ({ROW}, memref<8xi32, strided<[1], offset: ?>>) -> ()
  return
}}"""
