"""Writes the fuzzers' seeds to DIRECTORY/{onnx,mlir,npy}: python tests/fuzz/seeds.py DIRECTORY"""

import hashlib
import io
import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusile

TESTS = Path(__file__).parents[1] / "python"
sys.path.append(str(TESTS))
from mlir_programs import seeded_program  # noqa: E402
from onnx_models import single_node  # noqa: E402

LARGEST_SEED = 8192
Kind = onnx.AttributeProto


def save(kind, content):
    folder = Path(sys.argv[1]) / kind
    folder.mkdir(parents=True, exist_ok=True)
    if len(content) <= LARGEST_SEED:
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def save_what_tests_load():
    """Each test gives up the first model that it loads."""

    def record(model, **_):
        content = model if isinstance(model, bytes) else Path(model).read_bytes()
        save("mlir" if b"func.func" in content else "onnx", content)
        pytest.skip()

    patterns = [
        "mlir_[chrst]*",
        "onnx_[blos]*",
        "cann",
        "cann_convolution",
        "convolution",
        "pitfalls",
    ]
    files = [str(path) for pattern in patterns for path in TESTS.glob(f"test_{pattern}.py")]
    fusile.load = record
    pytest.main(
        [*files, "-qq", "-rN", "--tb=no", "-k", "not corpus and not upstream and not backend"]
    )


def operand(parameter, shape):
    """Floats are inputs. Integers tend to be sizes or axes, so they are constants."""
    if "tensor(float)" in parameter.types:
        return np.ones(shape, np.float32)
    if "tensor(int64)" in parameter.types:
        return [1] * len(shape[:2])
    return np.ones(
        shape, next((t for t in ["uint8", "int32"] if f"tensor({t})" in parameter.types), bool)
    )


def attribute(declared, rank):
    if declared.default_value.type:
        return onnx.helper.get_attribute_value(declared.default_value)
    examples = {Kind.INT: 1, Kind.FLOAT: 0.5, Kind.INTS: [1] * max(rank - 2, 1), Kind.FLOATS: [1.0]}
    return examples.get(int(declared.type))


def save_a_node_of_each_operator():
    for schema in onnx.defs.get_all_schemas_with_history():
        shapes = [(3,), (2, 2), (2, 2, 2), (2, 2, 2, 2)] if not schema.domain else []
        for shape, is_full in itertools.product(shapes, [False, True]):
            operands = schema.inputs if is_full else schema.inputs[: schema.min_input]
            model, _ = single_node(
                schema.name,
                *(operand(parameter, shape) for parameter in operands),
                opset=schema.since_version,
                outputs=[f"y{i}" for i in range(len(schema.outputs) if is_full else 1)],
                **{
                    name: attribute(declared, len(shape))
                    for name, declared in schema.attributes.items()
                    if declared.required or is_full
                },
            )
            save("onnx", model.SerializeToString())


def save_a_stage_that_takes_long():
    model, _ = single_node("NonZero", np.ones((1, 8), np.float32))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2**33
    save("onnx", model.SerializeToString())


def save_kernels_with_control_flow():
    for seed in range(200):
        kernel = seeded_program(seed).partition("\nfunc.func @kernel")[2]
        kernel = kernel.replace("%pz: i32)", "%pz: i32) attributes {global_kernel}")
        save("mlir", f"func.func @kernel{kernel}".encode())


def save_arrays():
    dtypes = ["?", "i1", ">u2", "<f2", "<i4", ">f8", ">c8", "V1", "V2", fusile.hifloat8]
    for dtype, shape, order, version in itertools.product(
        dtypes, [(), (0, 3), (2, 3, 2)], "CF", [1, 2, 3]
    ):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.zeros(shape, dtype, order), (version, 0))
        save("npy", file.getvalue())


if __name__ == "__main__":
    save_arrays()
    save_kernels_with_control_flow()
    save_a_stage_that_takes_long()
    save_a_node_of_each_operator()
    save_what_tests_load()
