"""func, arith, math, tensor and linalg, against MLIR 19's own lowering and CPU runner."""

import re

import numpy as np
import pytest

import fusile
import mlir_oracle
from mlir_text import expect

needs_mlir = pytest.mark.skipif(not mlir_oracle.is_installed(), reason="needs mlir-19-tools")


def function(arguments, *lines):
    """Returns every value whose name starts with r. Each line ends with that value's type."""
    results = [(line.split()[0], line.split()[-1]) for line in lines if line.startswith("%r")]
    types = ", ".join(declared for _, declared in results)
    body = "\n".join(lines)
    return f"""func.func @f({arguments}) -> ({types}) {{
        {body}
        return {", ".join(name for name, _ in results)} : {types}
    }}"""


def family(element, dialect, unary="", binary=""):
    tensor = f"tensor<37x{element}>"
    calls = [f"{name} %a" for name in unary.split()] + [f"{name} %a, %b" for name in binary.split()]
    lines = [f"%r{i} = {dialect}.{call} : {tensor}" for i, call in enumerate(calls)]
    return function(f"%a: {tensor}, %b: {tensor}", *lines)


def comparisons(op, element, predicates):
    tensor = f"tensor<37x{element}>"
    lines = [
        f"%r{i} = arith.{op} {predicate}, %x, %b : {tensor} // tensor<37xi1>"
        for i, predicate in enumerate(predicates.split())
    ]
    spoilt = "math.sqrt %a" if op == "cmpf" else "arith.subi %a, %b"
    return function(f"%a: {tensor}, %b: {tensor}", f"%x = {spoilt} : {tensor}", *lines)


def named(op, *shapes, attributes="", element="f32", narrow=None, extra=""):
    *inputs, output = [f"tensor<{shape}{'x' * bool(shape)}{element}>" for shape in shapes]
    inputs = [declared.replace(element, narrow or element) for declared in inputs] + extra.split()
    names = ", ".join(f"%x{i}" for i in range(len(inputs)))
    arguments = ", ".join(f"%x{i}: {declared}" for i, declared in enumerate(inputs))
    operands = f"ins({names} : {', '.join(inputs)}) outs(%o : {output})"
    return function(
        f"{arguments}, %o: {output}", f"%r = linalg.{op} {attributes} {operands} -> {output}"
    )


def generic(maps, loops, inputs, output, body):
    names = ", ".join(f"%x{i}" for i in range(len(inputs)))
    arguments = "".join(f"%x{i}: {declared}, " for i, declared in enumerate(inputs))
    elements = [re.search(r"[fi]\d+", declared)[0] for declared in [*inputs, output]]
    scalars = ", ".join(f"%{name}: {e}" for name, e in zip("abc", elements, strict=False))
    variables = ", ".join("ijk"[: len(loops)])
    maps = ", ".join(f"affine_map<({variables}) -> ({results})>" for results in maps)
    kinds = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in loops)
    return function(
        f"{arguments}%o: {output}",
        f"""%r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({names} : {", ".join(inputs)}) outs(%o : {output}) {{ ^bb0({scalars}): {body}
            linalg.yield %y : {elements[-1]} }} -> {output}""",
    )


def reductions(element, combiners, spoil):
    tensor, reduced = f"tensor<3x5x4x{element}>", f"tensor<5x{element}>"
    lines = [
        f"%r{i} = linalg.reduce {{ arith.{name} }} ins(%x : {tensor}) outs(%o : {reduced})"
        f" dimensions = [0, 2] // {reduced}"
        for i, name in enumerate(combiners.split())
    ]
    arguments = f"%a: {tensor}, %b: {tensor}, %o: {reduced}"
    return function(arguments, f"%x = {spoil} : {tensor}", *lines)


WINDOW = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}"
PROGRAMS = {
    "floats": family(
        "f16", "arith", "negf", "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"
    ),
    "integers": family(
        "i8",
        "arith",
        binary="""addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui maxsi minsi
            maxui minui andi ori xori shli shrsi shrui""",
    ),
    "math": family(
        "f32",
        "math",
        """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf exp exp2 floor log log10
            log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc""",
        "atan2 copysign powf",
    ),
    "integer math": family("i32", "math", "absi ctlz cttz ctpop", "ipowi"),
    "cmpf": comparisons(
        "cmpf", "f32", "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
    ),
    "cmpi": comparisons("cmpi", "i16", "eq ne slt sle sgt sge ult ule ugt uge"),
    "scalar casts and literals": function(
        "%a: f32, %b: i8",
        "%n = arith.constant -100 : i8",
        "%c = arith.muli %b, %n overflow<nsw> : i8",
        "%r0 = arith.extsi %n : i8 to i32",
        "%r1 = arith.extui %n : i8 to i32",
        "%r2 = arith.uitofp %n : i8 to f32",
        "%r3 = arith.trunci %c : i8 to i1",
        "%r4 = arith.fptosi %a : f32 to i16",
        "%r5 = arith.truncf %a : f32 to bf16",
        "%r6 = arith.bitcast %a : f32 to i32",
        "%r7 = arith.index_castui %n : i8 to index",
        "%r8 = arith.constant dense<[[1.5, 0xFF800000], [-0.0, 1.0e-3]]> : tensor<2x2xf32>",
        '%r9 = arith.constant dense<"0x0100FEFF"> : tensor<2xi16>',
        "%ra = arith.constant dense<[true, false]> : tensor<2xi1>",
        "%rb = arith.constant dense<255> : tensor<2x0x3xi8>",
    ),
    "float reductions": reductions("f32", "addf mulf maximumf minimumf subf", "arith.addf %a, %b"),
    "reductions past NaN": reductions("f32", "maxnumf minnumf maximumf", "math.sqrt %a"),
    "integer reductions": reductions(
        "i8", "addi muli maxsi minsi maxui minui andi ori xori", "arith.subi %a, %b"
    ),
    "bit reductions": reductions(
        "i1", "addi muli maxsi minsi maxui minui xori", "arith.andi %a, %b"
    ),
    "map": function(
        "%a: tensor<?x3xf32>, %o: tensor<?x3xf32>",
        "%r = linalg.map { arith.subf } ins(%a, %o : tensor<?x3xf32>, tensor<?x3xf32>)"
        " outs(%o : tensor<?x3xf32>) // tensor<?x3xf32>",
    ),
    "generic contraction": generic(
        ["k, i", "j, k", "j, i"],
        "ppr",
        ["tensor<7x5xf32>", "tensor<3x7xf32>"],
        "tensor<3x5xf32>",
        "%p = arith.mulf %a, %b : f32 %y = arith.addf %c, %p : f32",
    ),
    "diagonal and reversal": generic(
        ["i, i", "4 - i", "i"],
        "p",
        ["tensor<5x5xi32>", "tensor<5xi32>"],
        "tensor<5xi32>",
        "%y = arith.subi %a, %b : i32",
    ),
    "map with divisions": generic(
        ["(i + j) mod 3, j floordiv 2", "i, j"],
        "pp",
        ["tensor<3x4xi32>"],
        "tensor<5x8xi32>",
        "%y = arith.muli %a, %b : i32",
    ),
    "recurrence with an index": generic(
        ["i, j", "i"],
        "pr",
        ["tensor<3x6xi32>"],
        "tensor<3xi32>",
        """%j = linalg.index 1 : index %n = arith.index_cast %j : index to i32
           %p = arith.muli %b, %n : i32 %y = arith.subi %a, %p : i32""",
    ),
    "empty sum": generic(
        ["i, j", "i"], "pr", ["tensor<3x0xf32>"], "tensor<3xf32>", "%y = arith.addf %a, %b : f32"
    ),
    "lookup in a body": generic(
        ["i", "i"],
        "p",
        ["tensor<9xi32>"],
        "tensor<9xi32>",
        "%n = arith.index_cast %a : i32 to index %y = tensor.extract %x0[%n] : tensor<9xi32>",
    ),
    "batch_matmul": named("batch_matmul_transpose_a", "2x4x3", "2x4x5", "2x3x5"),
    "quantized_matmul": named(
        "quantized_matmul", "3x4", "4x5", "3x5", element="i32", narrow="i8", extra="i32 i32"
    ),
    "matmul of bits": named("matmul", "6x2", "2x5", "6x5", element="i1"),
    "mmt4d": named("mmt4d", "2x3x4x5", "6x3x7x5", "2x6x4x7"),
    "dot": named("dot", "9", "9", ""),
    "convolution": named("conv_2d_nhwc_hwcf", "2x7x8x3", "3x2x3x4", "2x3x6x4", attributes=WINDOW),
    "grouped convolution": named(
        "conv_2d_ngchw_fgchw", "1x2x3x7x8", "4x2x3x3x2", "1x2x4x3x6", attributes=WINDOW
    ),
    "depthwise": named(
        "depthwise_conv_2d_nchw_chw", "2x3x7x8", "3x3x2", "2x3x3x6", attributes=WINDOW
    ),
    "pool": named("pooling_nchw_max", "2x3x7x8", "3x2", "2x3x3x6", attributes=WINDOW),
    "slices": function(
        "%a: tensor<9x8x7xf32>, %b: tensor<3x2xf32>, %i: index, %x: f32",
        "%r0 = tensor.extract_slice %a[%i, 1, 0] [3, 1, %i] [2, 1, 3]"
        " : tensor<9x8x7xf32> to tensor<3x?xf32>",
        "%r1 = tensor.insert_slice %b into %a[1, %i, 2] [3, 1, 2] [3, 1, %i]"
        " : tensor<3x2xf32> into tensor<9x8x7xf32>",
        "%r2 = tensor.insert %x into %a[%i, %i, %i] : tensor<9x8x7xf32>",
    ),
    "pad and generate": function(
        "%a: tensor<2x3xindex>, %n: index",
        """%r0 = tensor.pad %a low[1, %n] high[2, 0] { ^bb0(%i: index, %j: index):
            %y = arith.muli %i, %j : index
            tensor.yield %y : index } : tensor<2x3xindex> to tensor<5x?xindex>""",
        """%r1 = tensor.generate %n { ^bb0(%i: index, %j: index):
            %y = arith.subi %i, %j : index
            tensor.yield %y : index } : tensor<3x?xindex>""",
    ),
    "tiles": function(
        "%a: tensor<7x10xf32>, %x: f32, %o: tensor<3x4x4x2xf32>",
        "%r0 = tensor.pack %a padding_value(%x : f32) outer_dims_perm = [1, 0]"
        " inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %o"
        " : tensor<7x10xf32> -> tensor<3x4x4x2xf32>",
        "%r1 = tensor.unpack %o outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]"
        " inner_tiles = [4, 2] into %a : tensor<3x4x4x2xf32> -> tensor<7x10xf32>",
    ),
}


@needs_mlir
@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_mlir_in_both_forms(name):
    text = PROGRAMS[name]
    model = fusile.load(text.encode(), compile="wait")
    inputs = mlir_oracle.random_inputs(model)
    compiled = mlir_oracle.run_fusile(model, inputs)
    expected = mlir_oracle.run_mlir(text, inputs, compiled)

    flags = ["--mlir-print-op-generic", "--mlir-print-debuginfo"]
    generic_form = mlir_oracle.tool("mlir-opt", *flags, data=text.encode()).decode()
    interpreted = mlir_oracle.run_fusile(
        fusile.load(generic_form.encode(), compile="never"), inputs
    )
    for results in (compiled, interpreted):
        for i, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert mlir_oracle.agree(ours, theirs, text), (i, ours, theirs)


# MLIR 19 cannot lower the next three, and leaves the contents of tensor.empty undefined.

X = np.random.default_rng(0).uniform(-2, -1, (4, 5, 6)).astype("f4")
TUPLES = np.array([[3, 0], [1, 5]])


def test_gather():
    body = "%r = tensor.gather %a[%b] gather_dims([0, 2]) : (!A, !B) -> !R"
    picked = X[TUPLES[:, 0], :, TUPLES[:, 1]]
    expect(body, [X, TUPLES], picked)
    expect(body, [X, TUPLES], picked.reshape(2, 1, 5, 1))


def test_scatter():
    slices, expected = X[:2, :, 0] * 9, X.copy()
    expected[TUPLES[:, 0], :, TUPLES[:, 1]] = slices
    body = "%r = tensor.scatter %a into %b[%c] scatter_dims([0, 2]) unique : (!A, !B, !C) -> !R"
    expect(body, [slices, X, TUPLES], expected)


def test_softmax():
    expected = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    body = "%r = linalg.softmax dimension(1) ins(%a : !A) outs(%a : !A) -> !R"
    expect(body, [X], expected, tolerance=1e-6)


@pytest.mark.parametrize(
    ("combiner", "function"), [("maximumf", np.maximum), ("subf", np.subtract)]
)
def test_a_reduction_into_an_empty_starts_from_the_first_element(combiner, function):
    body = f"""%e = tensor.empty() : tensor<20xf32>
        %o = tensor.expand_shape %e [[0, 1]] output_shape [4, 5] : tensor<20xf32> into !R
        %r = linalg.reduce {{ arith.{combiner} }} ins(%a : !A) outs(%o : !R) dimensions = [2]"""
    expect(body, [X], function.reduce(X, 2))


def test_an_empty_otherwise_reads_as_zeros():
    expect("%e = tensor.empty() : !A\n%r = arith.maximumf %a, %e : !A", [X], np.zeros_like(X))
