"""Triton kernels as HFusion receives them: a masked access is a copy between subviews."""

import itertools

LAUNCH = ", ".join(f"%{name}: i32" for name in ["nx", "ny", "nz", "px", "py", "pz"])


class Kernel:
    """Collects the lines of a body. Numbers and the names of `index` values mix freely."""

    def __init__(self, buffers, numbers=""):
        self.names = (f"%t{i}" for i in itertools.count())
        self.arguments = [f"%{name}: memref<?xf32>" for name in buffers.split()]
        self.arguments += [f"%{name}_i32: i32" for name in numbers.split()]
        self.lines = [f"%{n} = arith.index_cast %{n}_i32 : i32 to index" for n in numbers.split()]
        self.lines += [f"%i{axis} = arith.index_cast %p{axis} : i32 to index" for axis in "xyz"]
        self.lines += ["%programs = arith.index_cast %nx : i32 to index"]

    def __call__(self, operation):
        name = next(self.names)
        self.lines.append(f"{name} = {operation}")
        return name

    def text(self):
        head = f"func.func @kernel({', '.join(self.arguments)}, {LAUNCH})"
        return "\n".join(
            [head + ' attributes {global_kernel = "local"} {', *self.lines, "return }"]
        )

    def index(self, x):
        return x if isinstance(x, str) else self(f"arith.constant {x} : index")

    def integer(self, op, a, b):
        return self(f"arith.{op} {self.index(a)}, {self.index(b)} : index")

    def remaining(self, start, block, end):
        """How many of the `block` positions from `start` on are below `end`."""
        stop = self.integer(
            "minsi", self.integer("addi", start, block), self.integer("maxsi", start, end)
        )
        return self.integer("subi", stop, start)

    def filled(self, shape, value):
        scalar = (
            value
            if isinstance(value, str) and value[0] == "%"
            else self(f"arith.constant {value} : f32")
        )
        empty = self(f"tensor.empty() : {tensor(shape)}")
        return self(
            f"linalg.fill ins({scalar} : f32) outs({empty} : {tensor(shape)}) -> {tensor(shape)}"
        )

    def reduced(self, x, size, op, start):
        total = self(
            f"linalg.reduce {{ arith.{op} }} ins({x} : {tensor([size])})"
            f" outs({self.filled([], start)} : tensor<f32>) dimensions = [0]"
        )
        return self(f"tensor.extract {total}[] : tensor<f32>")

    def window(self, buffer, offset, shape, strides, sizes):
        whole = self(
            f"memref.reinterpret_cast {buffer} to offset: [{offset}], sizes: {listed(shape)},"
            f" strides: {listed(strides)} : memref<?xf32> to {strided(shape)}"
        )
        return self(f"memref.subview {whole}{corner(sizes)} : {strided(shape)} to {masked(shape)}")

    def load(self, buffer, offset, shape, strides, sizes, other="0.0"):
        source = self.window(buffer, offset, shape, strides, sizes)
        local = tensor(shape).replace("tensor", "memref")
        block, filler = self(f"memref.alloc() : {local}"), self(f"arith.constant {other} : f32")
        is_partial = self(f"arith.cmpi slt, {sizes[0]}, {self.index(shape[0])} : index")
        self.lines += [
            f"scf.if {is_partial} {{",
            f"linalg.fill ins({filler} : f32) outs({block} : {local})",
            "}",
        ]
        part = self(f"memref.subview {block}{corner(sizes)} : {local} to {masked(shape)}")
        self.lines.append(f"memref.copy {source}, {part} : {masked(shape)} to {masked(shape)}")
        return self(f"bufferization.to_tensor {block} restrict writable : {local}")

    def store(self, x, buffer, offset, shape, strides, sizes, atomic=None):
        to, ragged = self.window(buffer, offset, shape, strides, sizes), tensor("?" * len(shape))
        part = self(f"tensor.extract_slice {x}{corner(sizes)} : {tensor(shape)} to {ragged}")
        self.lines.append(
            f"hfusion.store {{atomic_kind = #hfusion.atomic_kind<{atomic}>}}"
            f" ins({part} : {ragged}) outs({to} : {masked(shape)})"
            if atomic
            else f"bufferization.materialize_in_destination {part} in writable {to}"
            f" : ({ragged}, {masked(shape)}) -> ()"
        )


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def corner(sizes):
    return f"{listed([0] * len(sizes))} {listed(sizes)} {listed([1] * len(sizes))}"


def tensor(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


def strided(shape):
    sizes = "".join(f"{size}x" for size in shape)
    return f"memref<{sizes}f32, strided<{listed('?' * len(shape))}, offset: ?>>"


def masked(shape):
    return strided("?" * len(shape))


def vector_add(block):
    k = Kernel("x y out", "n")
    start = k.integer("muli", "%ix", block)
    part = (start, [block], [1], [k.remaining(start, block, "%n")])
    total = k(f"arith.addf {k.load('%x', *part)}, {k.load('%y', *part)} : {tensor([block])}")
    k.store(total, "%out", *part)
    return k.text()


def softmax(block):
    """Each instance takes every so many rows, so some take more than others."""
    k, row = Kernel("x out", "rows columns stride"), tensor([block])
    k.lines.append("scf.for %row = %ix to %rows step %programs {")
    part = (k.integer("muli", "%row", "%stride"), [block], [1], [k.remaining(0, block, "%columns")])
    x = k.load("%x", *part, other="0xFF800000")
    highest = k.filled([block], k.reduced(x, block, "maxnumf", "0xFF800000"))
    powers = k(f"math.exp {k(f'arith.subf {x}, {highest} : {row}')} : {row}")
    total = k.filled([block], k.reduced(powers, block, "addf", "0.0"))
    k.store(k(f"arith.divf {powers}, {total} : {row}"), "%out", *part)
    k.lines.append("}")
    return k.text()


def layer_norm(block):
    """An instance takes a row, in blocks: once for its moments, and once to write it."""
    k, row = Kernel("x weight bias out means", "columns"), tensor([block])
    start, zeros = k.integer("muli", "%ix", "%columns"), k.filled([block], "0.0")
    blocks = f"scf.for %at = {k.index(0)} to %columns step {k.index(block)}"

    def part(offset):
        return offset, [block], [1], [k.remaining("%at", block, "%columns")]

    k.lines.append(f"%sums:2 = {blocks} iter_args(%s = {zeros}, %q = {zeros}) -> ({row}, {row}) {{")
    x = k.load("%x", *part(k.integer("addi", start, "%at")))
    sums = k(f"arith.addf %s, {x} : {row}")
    squares = k(f"arith.addf %q, {k(f'arith.mulf {x}, {x} : {row}')} : {row}")
    k.lines.append(f"scf.yield {sums}, {squares} : {row}, {row} }}")

    count = k("arith.sitofp %columns_i32 : i32 to f32")
    mean, square = (
        k(f"arith.divf {k.reduced(f'%sums#{i}', block, 'addf', '0.0')}, {count} : f32")
        for i in "01"
    )
    variance = k(f"arith.subf {square}, {k(f'arith.mulf {mean}, {mean} : f32')} : f32")
    scale = k(f"math.rsqrt {variance} : f32")
    k.lines += [f"memref.store {mean}, %means[%ix] : memref<?xf32>", blocks + " {"]
    offset = k.integer("addi", start, "%at")
    y = k(f"arith.subf {k.load('%x', *part(offset))}, {k.filled([block], mean)} : {row}")
    y = k(f"arith.mulf {y}, {k.filled([block], scale)} : {row}")
    y = k(f"arith.mulf {y}, {k.load('%weight', *part('%at'))} : {row}")
    y = k(f"arith.addf {y}, {k.load('%bias', *part('%at'))} : {row}")
    k.store(y, "%out", *part(offset))
    k.lines.append("}")
    return k.text()


def matmul(side, splits_terms=False):
    """An instance makes a tile. If the terms are split along z, it adds its share atomically."""
    k, shape = Kernel("a b c", "m n terms"), [side, side]
    tile = tensor(shape)
    row, column = k.integer("muli", "%ix", side), k.integer("muli", "%iy", side)
    rows, columns = k.remaining(row, side, "%m"), k.remaining(column, side, "%n")
    first, zeros = k.integer("muli", "%iz", side), k.filled(shape, "0.0")
    step = k.integer("muli", k("arith.index_cast %nz : i32 to index"), side)
    k.lines.append(
        f"%sum = scf.for %at = {first} to %terms step {step} iter_args(%s = {zeros}) -> ({tile}) {{"
    )
    depth = k.remaining("%at", side, "%terms")
    at = k.integer("addi", k.integer("muli", row, "%terms"), "%at")
    a = k.load("%a", at, shape, ["%terms", 1], [rows, depth])
    at = k.integer("addi", k.integer("muli", "%at", "%n"), column)
    b = k.load("%b", at, shape, ["%n", 1], [depth, columns])
    total = k(f"linalg.matmul ins({a}, {b} : {tile}, {tile}) outs(%s : {tile}) -> {tile}")
    k.lines.append(f"scf.yield {total} : {tile} }}")
    at = k.integer("addi", k.integer("muli", row, "%n"), column)
    k.store("%sum", "%c", at, shape, ["%n", 1], [rows, columns], "add" if splits_terms else None)
    return k.text()
