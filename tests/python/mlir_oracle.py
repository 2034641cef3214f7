"""Runs a program through MLIR 19's own lowering and CPU runner, and compares Fusile with it."""

import functools
import math
import re
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import fusile

TOOLS = Path("/usr/lib/llvm-19/bin")
RUNTIME = Path(__file__).parents[1] / "c/mlir_runner/runtime.c"
LIMITED = ["timeout", "300"]  # Seconds, after which a tool counts as unable.
SUMS = r'"reduction"|linalg\.\w*(reduce|mat|mmt|conv|dot|pool)'
# Without attributes, elemwise_unary is exp.
TRANSCENDENTALS = r"math\.|[.<](exp|log|tanh|erf|powf|rsqrt)\b|elemwise_unary\s+ins"
SHAPES_DIFFER = 77  # An exit status.
MOST_ELEMENTS = 1 << 22
PASSES = """
    --transform-preload-library=transform-library-paths={transforms} --transform-interpreter
    --convert-elementwise-to-linalg --convert-tensor-to-linalg
    --one-shot-bufferize=bufferize-function-boundaries=1,copy-before-write=1
    --convert-linalg-to-loops --expand-strided-metadata --lower-affine --convert-scf-to-cf
    --arith-expand --convert-math-to-funcs=convert-ctlz=0 --convert-math-to-llvm
    --convert-math-to-libm --finalize-memref-to-llvm --convert-to-llvm --reconcile-unrealized-casts
"""
# These operators have no bufferization of their own.
TRANSFORMS = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %packs = transform.structured.match ops{["tensor.pack"]} in %root
        : (!transform.any_op) -> !transform.op<"tensor.pack">
    %p:3 = transform.structured.lower_pack %packs : (!transform.op<"tensor.pack">)
        -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
            !transform.op<"linalg.transpose">)
    %unpacks = transform.structured.match ops{["tensor.unpack"]} in %root
        : (!transform.any_op) -> !transform.op<"tensor.unpack">
    %u:4 = transform.structured.lower_unpack %unpacks : (!transform.op<"tensor.unpack">)
        -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
            !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
    %functions = transform.structured.match ops{["func.func"]} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %functions {
      transform.apply_patterns.tensor.decompose_concat
    } : !transform.any_op
    transform.yield
  }
}
"""


class Unrunnable(Exception):
    """MLIR 19 refuses the program, or dies on it."""


def is_installed():
    return (TOOLS / "mlir-cpu-runner").exists()


def is_standard(text):
    return not re.search(r'^\s*(%[^=\n]*= *)?"?(hfusion|annotation)\.\w+"?[\s(]+[^=]', text, re.M)


@functools.cache
def workshop():
    """A folder with the runtime library and the transforms, which lasts as long as the process."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "transforms.mlir").write_text(TRANSFORMS)
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", RUNTIME, "-o", "runtime.so"], cwd=folder.name, check=True
    )
    return folder


def tool(name, *arguments, data):
    result = subprocess.run([*LIMITED, TOOLS / name, *arguments], input=data, capture_output=True)
    if result.returncode != 0:
        raise Unrunnable(result.stderr.decode(errors="replace").strip() or f"{name} died")
    return result.stdout


def with_zeros_for_empty(text):
    def zeros(match):
        name, sizes, shape, element = match.groups()
        zero = "0.0" if "f" in element else "0"
        splat = f"tensor.splat {name}_zero{f'[{sizes}]' if sizes.strip() else ''}"
        constant = f"{name}_zero = arith.constant {zero} : {element}"
        return f"{constant}\n{name} = {splat} : tensor<{shape}{element}>"

    declared = r"tensor<((?:[\d?]+ *x *)*)(\w+)>"
    empty = r"(%[\w.]+) *= *tensor\.empty *\(([^)]*)\) *(?:{[^}]*})? *: *" + declared
    return re.sub(empty, zeros, re.sub(r"%(\d)", r"%v\1", text))


def signature(text):
    """The name, argument types and result types of the first function."""
    generic = tool(
        "mlir-opt", "--allow-unregistered-dialect", "--mlir-print-op-generic", data=text.encode()
    )
    pattern = r'function_type = \((.*?)\) -> \(?(.*?)\)?, (?:res_attrs.*?)?sym_name = "(.*?)"'
    arguments, results, name = re.search(pattern, generic.decode()).groups()
    return name, arguments.split(", ") if arguments else [], results.split(", ")


def transfer(name, call, descriptor, declared, array):
    """Lines that allocate a buffer for the array, and lines that read or write it as a file."""
    element = re.search(r"(index|[a-wyz]\w*)>?$", declared)[1]
    layout = "".join(f"{size}x" for size in array.shape) + element
    return layout, [f"%{name}_buffer = memref.alloc() : memref<{layout}>"], [
        f"%{name}_at = memref.extract_aligned_pointer_as_index %{name}_buffer"
        f" : memref<{layout}> -> index",
        f"%{name}_size = arith.constant {array.nbytes} : index",
        f"%{name}_file = arith.constant {descriptor} : i32",
        f"%{name}_done = call @{call}(%{name}_file, %{name}_at, %{name}_size)"
        " : (i32, index, index) -> index",
    ]  # fmt: skip


def driver(entry, arguments, results, inputs, outputs):
    """A main function that reads the inputs from standard input, and writes the results."""
    lines = [f"%mismatch = arith.constant {SHAPES_DIFFER} : i32"]
    for i, (declared, array) in enumerate(zip(arguments, inputs, strict=True)):
        layout, allocation, reading = transfer(f"a{i}", "read", 0, declared, array)
        lines += allocation + reading
        if declared.startswith("tensor"):
            lines.append(
                f"%t{i} = bufferization.to_tensor %a{i}_buffer restrict : memref<{layout}>"
            )
            lines.append(f"%a{i} = tensor.cast %t{i} : tensor<{layout}> to {declared}")
        else:
            lines.append(f"%a{i} = memref.load %a{i}_buffer[] : memref<{layout}>")
    operands = ", ".join(f"%a{i}" for i in range(len(inputs)))
    types = f"({', '.join(arguments)}) -> ({', '.join(results)})"
    lines.append(f'%r:{len(results)} = call @"{entry}"({operands}) : {types}')
    for i, (declared, array) in enumerate(zip(results, outputs, strict=True)):
        layout, allocation, writing = transfer(f"r{i}", "write", 1, declared, array)
        lines += allocation
        if declared.startswith("tensor"):
            for axis, size in enumerate(array.shape):
                at = f"%r{i}_{axis}"
                lines += [
                    f"{at} = arith.constant {axis} : index",
                    f"{at}_size = arith.constant {size} : index",
                    f"{at}_found = tensor.dim %r#{i}, {at} : {declared}",
                    f"{at}_same = arith.cmpi eq, {at}_size, {at}_found : index",
                    f"scf.if {at}_same {{}} else {{ func.call @exit(%mismatch) : (i32) -> () }}",
                ]
            lines.append(
                f"bufferization.materialize_in_destination %r#{i} in writable %r{i}_buffer"
                f" : ({declared}, memref<{layout}>) -> ()"
            )
        else:
            lines.append(f"memref.store %r#{i}, %r{i}_buffer[] : memref<{layout}>")
        lines += writing
    body = "\n".join(lines)
    return f"""
        func.func private @exit(i32)
        func.func private @read(i32, index, index) -> index
        func.func private @write(i32, index, index) -> index
        func.func @oracle_main() {{\n{body}\nreturn\n}}"""


def run_mlir(text, inputs, like):
    """MLIR's results for these inputs. It is checked that they have the shapes of `like`."""
    folder = Path(workshop().name)
    text = re.sub(r"#(hacc|hivm|hfusion|dlti)\.\w+(<[^>]*>)?", "unit", with_zeros_for_empty(text))
    source = text + driver(*signature(text), inputs, like)
    passes = PASSES.format(transforms=folder / "transforms.mlir").split()
    passes = [word.replace(",", " ") for word in passes]
    if "scf." in text:  # MLIR 19 dies on a loop of tensors unless it may analyse it.
        passes = [p.replace("copy-before-write", "allow-return-allocs-from-loops") for p in passes]
    if re.search(r"math\.(expm1|log1p)", text):  # Else they become exp(x) - 1 and log(1 + x).
        passes.insert(passes.index("--convert-math-to-llvm"), "--convert-math-to-libm")
    lowered = folder / "lowered.mlir"
    lowered.write_bytes(
        tool("mlir-opt", "--allow-unregistered-dialect", *passes, data=source.encode())
    )
    # On a pipe, one read or write could come up short.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as taken:
        given.write(b"".join(array.tobytes() for array in inputs))
        given.seek(0)
        command = [
            *LIMITED,
            TOOLS / "mlir-cpu-runner",
            lowered,
            "-e",
            "oracle_main",
            "--entry-point-result=void",
        ]
        command.append(f"--shared-libs={folder / 'runtime.so'}")
        result = subprocess.run(command, stdin=given, stdout=taken, stderr=subprocess.PIPE)
        taken.seek(0)
        written = taken.read()
    assert result.returncode != SHAPES_DIFFER, text
    if result.returncode != 0:
        raise Unrunnable(result.stderr.decode(errors="replace").strip() or "the runner died")
    starts = np.cumsum([0] + [array.nbytes for array in like])
    raw = [written[start : start + a.nbytes] for start, a in zip(starts, like, strict=False)]
    # Only the lowest bit of an i1 in memory has a meaning.
    return [
        (
            np.frombuffer(data, "u1") & 1 == 1 if a.dtype == bool else np.frombuffer(data, a.dtype)
        ).reshape(a.shape)
        for data, a in zip(raw, like, strict=True)
    ]


def run_fusile(model, inputs):
    given = {port.name: array for port, array in zip(model.inputs, inputs, strict=True)}
    return list(model.run(given).values())


def is_float(dtype):
    return np.dtype(dtype).kind not in "biu"


def random_inputs(model, scalar=2, dim=16, integers=(1, 8)):
    """By default, integers are small and positive: MLIR leaves many other cases undefined."""
    random = np.random.default_rng(0)
    inputs = []
    for port in model.inputs:
        shape = [size if isinstance(size, int) else dim for size in port.shape]
        if is_float(port.dtype):
            values = random.uniform(-2, 2, shape)
        elif port.dtype == bool:
            values = random.integers(0, 2, shape)
        else:
            values = random.integers(*integers, shape) if shape else scalar
        inputs.append(np.asarray(values).astype(port.dtype))
    return inputs


def agree(ours, theirs, text):
    """Bit for bit, but for a few last places where there are sums or transcendentals."""
    if not is_float(ours.dtype):
        return np.array_equal(ours, theirs)
    epsilon = float(ml_dtypes.finfo(ours.dtype).eps)
    ours, theirs = ours.astype(float), theirs.astype(float)
    if not re.search(f"{SUMS}|{TRANSCENDENTALS}", text):
        return np.array_equal(ours, theirs, equal_nan=True)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    places = 2 if epsilon > 1e-4 else 64
    slack = places * epsilon * scale if re.search(SUMS, text) else 0
    return np.allclose(ours, theirs, rtol=places * epsilon, atol=slack, equal_nan=True)


def compare(text):
    """Whether the two agree; None if no inputs that were tried suit the program."""
    model = fusile.load(text.encode(), compile="never")
    for scalar in (16, 2, 1, 0):
        inputs = random_inputs(model, scalar)
        try:
            ours = run_fusile(model, inputs)
        except fusile.Error:
            continue
        theirs = run_mlir(text, inputs, ours)
        return all(agree(a, b, text) for a, b in zip(ours, theirs, strict=True))
    return None


def largest_tensor(text):
    shapes = re.findall(r"tensor<((?:[\d?]+ *x *)*)", text)
    return max(
        (math.prod(map(int, re.findall(r"\d+", s.replace("?", "16")))) for s in shapes), default=1
    )


def judge_file(path):
    """A disagreement is put down to a rule only if it vanishes once the rule cannot apply."""
    text = path.read_text()
    if largest_tensor(text) > MOST_ELEMENTS:
        return "left out for its size", ""
    if re.search(r"(low|high) *\[[^]]*-\d", text):
        return "MLIR 19 cannot run it", "on a negative pad, its code writes out of bounds"
    try:
        verdict = compare(text)
        if verdict is not False:
            return ("passed" if verdict else "refused by Fusile on every input tried"), ""
        if not re.search(SUMS, text):
            return "disagreement", ""
        if compare(with_zeros_for_empty(text)):
            return "differs as a reduction into tensor.empty starts from the first element", ""
        if compare(re.sub(r"b?f16\b", "f32", with_zeros_for_empty(text))):
            return "differs as narrow floats accumulate in f32", ""
        if compare(re.sub(r"f32\b", "f64", with_zeros_for_empty(text))):
            return "differs as sums are reordered", ""
    except Unrunnable as failure:
        return "MLIR 19 cannot run it", str(failure)
    except fusile.Error as failure:
        return "disagreement", str(failure)
    return "disagreement", ""
