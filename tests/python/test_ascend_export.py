"""`fusile export --target ascend`. Only the host's side can be built without Huawei's headers."""

import ctypes
import itertools
import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ascend_models as models
import fusile
from small_models import node

EMPTY, GENERAL = 0, 1
STRICT_C = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]

# Flattens a tiling, so that Python need not know its layout.
READER = """
#include "model.h"
int read_tiling(const int64_t *const shapes[], uint32_t blocks, int64_t *out, const char **why)
{
    model_tiling tiling;
    int status = model_tile(shapes, blocks, &tiling);
    *why = tiling.refusal;
    *out++ = tiling.key;
    *out++ = tiling.workspace_bytes;
    for (int a = 0; a < 4; a++)
        *out++ = tiling.output_shapes[0][a];
    for (unsigned k = 0; k < sizeof tiling.kernels / sizeof *tiling.kernels; k++) {
        *out++ = tiling.kernels[k].blocks;
        for (unsigned d = 0; d < sizeof tiling.kernels[k].data / sizeof(int64_t); d++)
            *out++ = tiling.kernels[k].data[d];
    }
    return status;
}
"""


@pytest.fixture
def export(ascend, tmp_path):
    def run(content, *flags, name="out"):
        ascend("export", content, "-o", tmp_path / name, *flags)
        return tmp_path / name

    return run


def tiler_of(folder):
    """A function from shapes to model_tile's status, and the flattened tiling or the refusal."""
    library = folder / "tiling.so"
    sources = [folder / "tiling.c", "-I", folder, "-x", "c", "-"]
    subprocess.run([*STRICT_C, "-o", library, *sources], input=READER, text=True, check=True)
    read_tiling = ctypes.CDLL(str(library)).read_tiling

    def tile(*shapes, blocks=0):
        arrays = [(ctypes.c_int64 * len(shape))(*shape) for shape in shapes]
        out = (ctypes.c_int64 * 256)()
        pointers = (ctypes.c_void_p * len(arrays))(*map(ctypes.addressof, arrays))
        why = ctypes.c_char_p()
        status = read_tiling(pointers, blocks, out, ctypes.byref(why))
        return status, why.value.decode() if status else list(out)

    return tile


def scores():
    """softmax(x @ w), for any batch and length."""
    nodes = [node("MatMul", ["x", "w"], "t"), node("Softmax", ["t"], "y")]
    return models.model(nodes, {"x": ["batch", "n", 40]}, w=models.noise("float32", 40, 50))


def test_the_tiling_function_serves_other_shapes(export):
    tile = tiler_of(export(scores(), "--dim", "batch=3", "--dim", "n=7"))
    for batch, n in [(3, 7), (1, 1), (5, 1001)]:
        status, tiling = tile([batch, n, 40], blocks=6)
        rows = batch * n
        assert status == 0
        assert (tiling[0] == GENERAL) == (rows > 1)
        assert tiling[1:5] == [-(-rows * 50 * 4 // 512) * 512, batch, n, 50]
        assert tiling[7:10] == [rows, 50, 40]
    assert tiling[6] == 6
    assert tile([3, 7, 41]) == (1, "input 'x', axis 2: expected 40")
    assert tile([-1, 7, 40]) == (
        1,
        "input 'x', axis 0: expected dimension 'batch' to be 0 to 1048576",
    )


def test_every_shape_of_a_range_is_served_and_no_other(export):
    folder = export(scores(), "--dim", "batch=1:4", "--dim", "n=2:70")
    tile = tiler_of(folder)
    for batch, n in itertools.product(range(1, 5), range(2, 71)):
        status, tiling = tile([batch, n, 40])
        assert (status, tiling[2:5], tiling[7]) == (0, [batch, n, 50], batch * n)
    for n in (1, 71):
        assert tile([2, n, 40]) == (1, "input 'x', axis 1: expected dimension 'n' to be 2 to 70")
    assert (folder / "constants.bin").stat().st_size == 8192  # The families share the weights.


def test_an_empty_result_has_its_own_key(export):
    status, tiling = tiler_of(export(scores(), "--default-dim", 4))([2, 0, 40])
    assert (status, tiling[:5]) == (0, [EMPTY, 0, 2, 0, 50])
    assert not any(tiling[5:])

    folder = export(models.add_v2("int8", (0, 3), (1, 3)), name="empty")
    assert tiler_of(folder)([0, 3], [1, 3])[1][:4] == [EMPTY, 0, 0, 3]
    assert "model_kernel" not in (folder / "launch.cpp").read_text()


def test_a_failed_guard_leads_to_another_family(export):
    first_nine = [node("Slice", ["x", "zero", "nine"], "t"), node("Abs", ["t"], "y")]
    content = models.model(first_nine, {"x": ["n"]}, zero=[0], nine=[9])
    tile = tiler_of(export(content, "--dim", "n=5"))
    assert [tile([n])[1][2] for n in range(12)] == [min(n, 9) for n in range(12)]
    assert tile([8])[1][0] == GENERAL != tile([10])[1][0]


def test_a_row_may_outgrow_its_tile(export):
    mean = models.model([node("ReduceMean", ["x", "last"], "y")], {"x": [4, "n"]}, last=[1])
    tile = tiler_of(export(mean, "--dim", "n=40"))
    keys = [tile([4, n])[1][0] for n in (39, 40, 1000, 100_000)]
    assert keys[0] == keys[1] == keys[2] == GENERAL < keys[3]


def test_a_size_that_the_model_must_know_is_fixed(export):
    content = models.model([node("DepthToSpace", ["x"], "y", blocksize=2)], {"x": ["n", "c", 2, 2]})
    tile = tiler_of(export(content, "--dim", "n=3", "--dim", "c=8"))
    assert tile([70, 8, 2, 2])[1][2:6] == [70, 2, 4, 4]
    assert tile([3, 12, 2, 2]) == (1, "input 'x', axis 1: expected 8")


def test_sizes_that_the_model_refuses_have_no_family(export):
    content = models.model([node("Reshape", ["x", "to"], "y")], {"x": ["n"]}, to=[-1, 4])
    tile = tiler_of(export(content, "--dim", "n=40"))
    assert tile([44])[1][2:4] == [11, 4]
    assert tile([42]) == (1, "no family of this export serves these sizes together")


def test_an_operator_may_omit_its_first_result(export):
    step = helper.make_node("RNN", ["x", "w", "w"], ["", "y"], hidden_size=3)
    inputs = {"x": [1, 2, 3], "w": [1, 3, 3], "a": ["n"]}
    content = models.model([step, node("Abs", ["a"], "b")], inputs, ["y", "b"])
    assert tiler_of(export(content, "--dim", "n=8"))([1, 2, 3], [1, 3, 3], [1])[0] == 0


def test_the_blocks_flag_holds_for_other_shapes(export):
    content = models.model([node("Abs", ["x"], "y")], {"x": ["n"]})
    tile = tiler_of(export(content, "--dim", "n=1000", "--blocks", 3))
    assert [tile([n])[1][6] for n in (1000, 1 << 20)] == [3, 3]


def test_inputs_that_share_a_size_must_agree(export):
    content = models.model([node("Add", ["a", "b"], "y")], {"a": ["n", 3], "b": ["n", 3]})
    tile = tiler_of(export(content, "--dim", "n=5"))
    assert tile([9, 3], [9, 3])[0] == 0
    assert tile([9, 3], [8, 3]) == (2, "input 'b', axis 0: expected the size that 'n' has before")


def test_the_sizes_given_decide_what_is_broadcast(export):
    content = models.model([node("Add", ["a", "b"], "y")], {"a": ["n", 3], "b": ["m", 3]})
    tile = tiler_of(export(content, "--dim", "n=1:9", "--dim", "m=1:9"))
    found = [tile([n, 3], [m, 3])[1] for n, m in [(7, 7), (7, 1), (1, 7)]]
    assert [tiling[2] for tiling in found] == [7, 7, 7]
    assert len({tiling[0] for tiling in found}) == 3
    assert tile([7, 3], [6, 3])[0] != 0


def test_a_prefix_names_everything(export):
    folder = export(scores(), "--default-dim", 4, "--prefix", "scores")
    subprocess.run([*STRICT_C, "-o", folder / "tiling.so", folder / "tiling.c"], check=True)
    assert ctypes.CDLL(str(folder / "tiling.so")).scores_tile
    for name in ("model.h", "tiling.c", "launch.cpp", "demo.cpp", "cube.cpp", "CMakeLists.txt"):
        assert not re.search(r"model_|@\w+@", read(folder, name)), name


@pytest.mark.skipif(
    "FUSILE_PTO" not in os.environ, reason="needs FUSILE_PTO, a checkout of pto-isa"
)
def test_an_export_runs_on_the_simulator(export):
    folder = export(models.convolution("Conv2DBias"))
    simulator = f"-DPTO_SIMULATOR={os.environ['FUSILE_PTO']}"
    subprocess.run(["cmake", "-B", "build", simulator], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    subprocess.run(["build/model_demo"], cwd=folder, check=True)


def test_the_dimensions_of_an_mlir_program_stay_open(tmp_path):
    text = b"""func.func @f(%x: tensor<?x8xf32>, %y: tensor<?x8xf32>) -> tensor<?x8xf32> {
      %z = linalg.add ins(%x, %y : tensor<?x8xf32>, tensor<?x8xf32>) outs(%x : tensor<?x8xf32>)
        -> tensor<?x8xf32>
      return %z : tensor<?x8xf32> }"""
    x = models.noise("float32", 5, 8)
    fusile.load(text, target="ascend").export({"arg0": x, "arg1": x}, tmp_path)
    tile = tiler_of(tmp_path)
    assert [tile([n, 8], [n, 8])[1][2] for n in (1, 5, 1000)] == [1, 5, 1000]


def test_samples_are_what_another_runtime_computes(export):
    content = models.vector_workloads()["masked_softmax"]
    samples = export(content) / "samples"
    inputs = {name: np.load(samples / f"input{i}.npy") for i, name in enumerate(["scores", "mask"])}
    (expected,) = onnxruntime.InferenceSession(content).run(None, inputs)
    np.testing.assert_allclose(np.load(samples / "expected0.npy"), expected, rtol=1e-5)


@pytest.mark.parametrize("op", models.CONVOLUTIONS)
def test_calls_agree_with_declarations(export, op):
    folder = export(models.convolution(op))
    declared = dict(
        re.findall(r"void (model_kernel\d+)\((.*?)\);", read(folder, "kernels.h"), re.S)
    )
    defined = "".join(read(folder, f"{kind}.cpp") for kind in ("vector", "cube", "mixed"))
    calls = re.findall(
        r"MODEL_LAUNCH\((model_kernel\d+),(.*?)\.blocks\);", read(folder, "launch.cpp"), re.S
    )
    assert [name for name, _ in calls] == list(declared)
    for name, call in calls:
        assert f"void {name}({declared[name]}) {{" in defined
        assert [*re.findall(r"// (\w+)", call), "blocks"] == re.findall(
            r"(\w+)(?:,|$)", declared[name]
        )
    absent = {"bias", "offset_w", "scale0"} - set(models.CONVOLUTIONS[op])
    assert set(re.findall(r"nullptr, // (\w+)", read(folder, "launch.cpp"))) == absent


def read(folder, name):
    return (folder / name).read_text()


def test_names_stay_text(export):
    name = 'a"b */\n#error ??/\\'
    absolute = node("Abs", [name], "y", name=name)
    tile = tiler_of(export(models.model([absolute], {name: [name]}), "--default-dim", 3))
    assert tile([3])[0] == 0
    assert f"dimension '{name}'" in tile([-1])[1]
