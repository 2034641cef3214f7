"""`check` and `explain` with --target ascend. FUSILE_TEST_ALL=1 takes more of the corpus."""

import json
import math
import re
import subprocess

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import ascend_models as models
import fusile
import mlir_corpus
from ascend_models import CHIPS
from small_models import node
from switches import RUNS_ALL

VECTOR_WORKLOADS = models.vector_workloads()
CONVOLUTIONS = dict(models.convolutions())
CONVOLUTION_SHAPES = models.convolution_shapes()
ORDERED = models.ordered()


@pytest.fixture(params=CHIPS)
def chip(request):
    return request.param


def names_of(dtypes):
    return [np.dtype(dtype).name for dtype in dtypes]


def expect_passes(ascend, content, chip):
    for blocks in ([], ["--blocks", 1], ["--blocks", 5]):
        assert ascend("check", content, "--chip", chip, *blocks).stdout.endswith("passed\n")


def kernels_of(ascend, content, *flags):
    return json.loads(ascend("explain", content, "--json", "--source", *flags).stdout)["kernels"]


@pytest.mark.parametrize("name", VECTOR_WORKLOADS)
def test_vector_workloads(ascend, chip, name):
    expect_passes(ascend, VECTOR_WORKLOADS[name], chip)
    kernels = kernels_of(ascend, VECTOR_WORKLOADS[name], "--chip", chip)
    roles = [kernel["role"] for kernel in kernels]
    assert roles == ["vector"] * (2 if name == "rotary" else 1)


@pytest.mark.parametrize("dtype", models.ADD_DTYPES, ids=names_of(models.ADD_DTYPES))
def test_add_v2(ascend, chip, dtype):
    expect_passes(ascend, models.add_v2(dtype, (0, 3), (1, 3)), chip)
    expect_passes(ascend, models.add_v2(dtype), chip)


@pytest.mark.parametrize("dtype", models.REDIRECT_DTYPES, ids=names_of(models.REDIRECT_DTYPES))
def test_tensor_redirect(ascend, chip, dtype):
    expect_passes(ascend, models.redirect(dtype), chip)
    assert kernels_of(ascend, models.redirect(dtype, (2, 0, 4)), "--chip", chip) == []


def test_a_row_too_long_for_the_ub_takes_passes(ascend, chip):
    softmax = models.model([node("Softmax", ["x"], "y")], {"x": [2, 60001]})
    expect_passes(ascend, softmax, chip)
    assert "tiling key: 3 (passes)" in ascend("explain", softmax, "--chip", chip).stdout


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_product_and_its_tail_are_one_launch(ascend, chip, dtype):
    content = models.matmul(dtype, ["Tanh"])
    expect_passes(ascend, content, chip)
    (cube,) = kernels_of(ascend, content, "--chip", chip)
    assert cube["has_tail"]
    assert ("Left<half" in cube["source"]) == (dtype == "float16")


def test_only_fast_lets_the_cube_leave_the_contract(ascend):
    def short_cuts(content, *flags):
        (cube,) = kernels_of(ascend, content, *flags)
        return set(re.findall("BIAS|NormalRelu", cube["source"]))

    own_bias = models.matmul("float32")
    nodes = [node("MatMul", ["x", "w"], "t"), node("Add", ["t", "b"], "y")]
    other_bias = models.model(nodes, {"x": [20, 30], "w": [30, 40], "b": [40]})
    assert short_cuts(own_bias) == {"BIAS"}
    assert short_cuts(own_bias, "--strict") == short_cuts(other_bias) == set()
    assert short_cuts(own_bias, "--fast") == {"BIAS", "NormalRelu"}
    assert short_cuts(other_bias, "--fast") == {"BIAS"}


def test_what_the_cube_cannot_multiply_goes_to_the_vector_cores(ascend, chip):
    product = node("MatMulInteger", ["a", "b"], "y")
    for dtype, role in [("int8", "cube"), ("uint8", "vector")]:
        content = models.model([product], {"a": (dtype, [19, 33]), "b": ("int8", [33, 21])})
        expect_passes(ascend, content, chip)
        assert [kernel["role"] for kernel in kernels_of(ascend, content, "--chip", chip)] == [role]


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(ascend, chip, name):
    expect_passes(ascend, CONVOLUTIONS[name], chip)
    op, layout = name.split("-")
    (cube,) = kernels_of(ascend, CONVOLUTIONS[name], "--chip", chip)
    assert (cube["has_head"], cube["has_tail"]) == (layout == "NCHW", True)
    assert list(cube["slots"]) == ["x", "filter", "bias", "offset_w", "scale0", "y"]
    present = [slot for slot, is_there in cube["slots"].items() if is_there]
    assert present == ["x", "filter", *models.CONVOLUTIONS[op], "y"]
    fields = cube["key_fields"]
    assert (fields["OutputOrder"], fields["BatchOne"]) == (layout == "NCHW", layout == "NHWC")
    assert not fields["NoPad"]
    assert cube["key"] == sum(is_set << bit for bit, is_set in enumerate(fields.values()))


@pytest.mark.parametrize("name", CONVOLUTION_SHAPES)
def test_overlapping_windows_never_go_through_memory(ascend, name):
    chip = CHIPS[len(name) % 2]
    expect_passes(ascend, CONVOLUTION_SHAPES[name], chip)
    kernels = kernels_of(ascend, CONVOLUTION_SHAPES[name], "--chip", chip)
    first = {"patches": ["pack"], "one_pixel": ["margins", "pack"], "after_cheap_work": ["vector"]}
    assert [kernel["role"] for kernel in kernels] == [*first.get(name, []), "cube"]


def test_what_the_cube_cannot_form_windows_of_is_packed(ascend):
    content = models.plain_convolution([1, 4, 5, 5, 5], [6, 4, 3, 3, 3], pads=[1] * 6)
    expect_passes(ascend, content, "910b")
    assert [kernel["role"] for kernel in kernels_of(ascend, content)] == ["margins", "pack", "cube"]


def test_a_filter_may_be_an_input(ascend, chip):
    conv = node("Conv", ["x", "w"], "y", pads=[1] * 4)
    content = models.model([conv], {"x": [1, 11, 6, 7], "w": [5, 11, 3, 3]})
    expect_passes(ascend, content, chip)
    assert "windows<" in kernels_of(ascend, content, "--chip", chip)[-1]["source"]


def extended(dtype, inputs, **attributes):
    conv = node(
        "ExtendConv2D",
        ["x", "w", *inputs],
        "y",
        domain="cann",
        strides=[1] * 4,
        pads=[1] * 4,
        **attributes,
    )
    ports = {"x": (dtype, [1, 40, 6, 7])} | {name: ("uint64", [20]) for name in inputs if name}
    return models.model([conv], ports, w=models.noise(dtype, 20, 40, 3, 3))


def test_the_950_convolves_8_bit_floats(ascend):
    content = extended(float8_e4m3fn, [])
    expect_passes(ascend, content, "950")
    (cube,) = kernels_of(ascend, content, "--chip", "950")
    assert "Right<float8_e4m3_t" in cube["source"]


def test_an_int8_output_takes_scales_that_are_inputs(ascend, chip):
    content = extended("int8", ["", "", "scale0"])
    expect_passes(ascend, content, chip)
    assert len(kernels_of(ascend, content, "--chip", chip)) == 1


@pytest.mark.parametrize("name", ORDERED)
def test_gathers_scatters_scans_and_sorts(ascend, chip, name):
    expect_passes(ascend, ORDERED[name], chip)


def test_an_embedding_is_gathered_by_rows(ascend, chip):
    assert "Coalesce::Row" in kernels_of(ascend, ORDERED["embedding"], "--chip", chip)[-1]["source"]


def test_bad_data_fails_the_run(chip):
    embedding = fusile.load(ORDERED["embedding"], target="ascend", chip=chip)
    with pytest.raises(fusile.Error, match=r"\(Gather\): index 1099511627776 is "):
        embedding.check({"i": np.full((3, 7), 1 << 40)})


def test_a_square_is_a_multiplication(ascend):
    content = models.model([node("Pow", ["x", "two"], "y")], {"x": [100]}, two=2)
    assert re.findall(r"\b(T[A-Z]+)\(t\d+, t", kernels_of(ascend, content)[0]["source"]) == ["TMUL"]


def test_a_pointwise_convolution_reads_and_writes_in_place(ascend, chip):
    content = models.convolution("ExtendConv2DBiasScale", "NHWC", 1, has_tail=False, enable_relu0=1)
    expect_passes(ascend, content, chip)
    (cube,) = kernels_of(ascend, content, "--chip", chip, "--blocks", 1)
    set_fields = {name for name, is_set in cube["key_fields"].items() if is_set}
    assert set_fields >= {"BatchOne", "NoPad", "SmallKernel"}


def test_an_operand_that_is_read_often_stays_in_l1(ascend, chip):
    for m, n, field in [(1100, 130, "WeightTiling"), (130, 1100, "FmapTiling")]:
        content = models.matmul("float16", m=m, k=400, n=n)
        (cube,) = kernels_of(ascend, content, "--chip", chip, "--blocks", 1)
        assert cube["key_fields"][field]


def test_explain_shows_pipes_and_the_where_record(ascend):
    where = node("Where", ["mask", "x", "zero"], "y")
    content = models.model([where], {"mask": ("bool", [1000]), "x": [1000]}, zero=0.0)
    flags = ["--chip", "950", "--blocks", 1]
    text = ascend("explain", content, *flags).stdout
    assert re.search(r"cycles: \d+; by pipe: MTE2 \d+, V \d+, MTE3 \d+\n", text)
    assert "output_dims [1000], strides [1], outer_call_count 1, is_bcast_src0 0, " in text

    (by_b,) = kernels_of(ascend, content, *flags)
    (by_a,) = kernels_of(ascend, content, *flags, "--where-revision", "a")
    assert by_b["where"][0]["is_bcast_src1"]
    assert by_a["pipes"]["V"] - by_b["pipes"]["V"] == pytest.approx(125 - 121)


def test_a_mask_that_heads_share_gives_a_select_outer_calls(ascend):
    where = node("Where", ["mask", "x", "other"], "y")
    inputs = {"mask": ("bool", [64, 128]), "x": ("float16", [6, 64, 128]), "other": ("float16", [])}
    content = models.model([where], inputs)
    ascend("check", content, "--chip", "950", "--blocks", 1)
    (kernel,) = kernels_of(ascend, content, "--chip", "950", "--blocks", 1, "--source")
    (record,) = kernel["where"]
    assert (record["outer_call_count"], record["output_dims"]) == (6, [1, 8192])
    assert (
        kernel["source"].index("TCMP")
        < kernel["source"].index("repeat")
        < kernel["source"].index("TSEL")
    )


def hinted(hints):
    return f"""func.func @f(%x: tensor<37x21xf32>, %b: tensor<21x37xf32>) -> tensor<37x21xf32> {{
      %t = linalg.transpose ins(%b : tensor<21x37xf32>) outs(%x : tensor<37x21xf32>)
           permutation = [1, 0]
      %y = arith.addf %x, %t : tensor<37x21xf32>
      annotation.mark %y {{{hints}}} : tensor<37x21xf32>
      return %y : tensor<37x21xf32>
    }}"""


def test_tiles_are_chosen_for_the_blocks_that_the_chip_has(ascend):
    text = hinted("hfusion.bind_sub_block").replace("37", "2000")
    assert kernels_of(ascend, text, "--blocks", 40) == kernels_of(ascend, text, "--blocks", 24)


def test_hints_are_honoured(ascend, chip):
    text = hinted("""hfusion.multi_buffer = 3 : i32, hfusion.bind_sub_block,
        hfusion.stride_align_dims = array<i32: 0>,
        hfusion.stride_align_value_in_byte = array<i32: 256>""")
    expect_passes(ascend, text, chip)
    (kernel,) = kernels_of(ascend, text, "--chip", chip)
    assert "incoming = (incoming + 1) % 3;" in kernel["source"]
    assert kernel["sub_blocks"] == 2
    assert {int(n) % 64 for n in re.findall(r"Vec<float, \d+, (\d+)>", kernel["source"])} == {0}

    (plain,) = kernels_of(ascend, hinted("other"), "--chip", chip)
    assert "incoming = (incoming + 1) % 2;" in plain["source"]
    assert plain["sub_blocks"] == 1


def unary(op, dtype="float32"):
    return models.model([node(op, ["x"], "y")], {"x": (dtype, [5])})


def binary(op, dtype, first=(5,), second=(5,)):
    return models.model([node(op, ["a", "b"], "y")], {"a": (dtype, first), "b": (dtype, second)})


HUGE = [70000, 70000]
REFUSALS = {
    'node "y" (Div): div of int32 is not supported on the Ascend 910b': (binary("Div", "int32"), 3),
    'node "y" (Sqrt): sqrt of float64 is not supported': (unary("Sqrt", "float64"), 3),
    "no tiling fits a matrix with both sides above": (
        binary("MatMulInteger", "int8", HUGE, HUGE),
        3,
    ),
    "multi_buffer = 9 is not supported: expected 1 to 8": (hinted("hfusion.multi_buffer = 9"), 3),
    "expected a power of two": (hinted("hfusion.stride_align_value_in_byte = [48]"), 3),
    "MmMapMode core_op is not supported": (unary("Abs"), 3, "--mm-map-mode", "core_op"),
    "measuring each kernel is not supported for the target 'ascend'": (
        unary("Abs"),
        3,
        "--measure",
    ),
    "option 'chip': found '310'; expected 910b or 950": (unary("Abs"), 2, "--chip", "310"),
    "option 'blocks': the 910b has only 48 vector cores": (unary("Abs"), 2, "--blocks", 49),
    "option 'chip' needs the target 'ascend'": (
        unary("Abs"),
        2,
        "--chip",
        "950",
        "--target",
        "cpu",
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(ascend, message):
    content, status, *flags = REFUSALS[message]
    assert message in ascend("explain", content, *flags, status=status).stderr


def test_a_refusal_lists_all_that_is_lacking(ascend):
    nodes = [
        node("Sqrt", ["x"], "a"),
        node("Exp", ["a"], "b"),
        node("Sqrt", ["b"], "y"),
        node("Div", ["i", "i"], "z"),
    ]
    content = models.model(nodes, {"x": ("float64", [5]), "i": ("int32", [7])}, ["y", "z"])
    refusal = ascend("explain", content, status=3).stderr
    assert sorted(re.findall(r"(\w+ of \w+) is not supported", refusal)) == [
        "div of int32",
        "exp of float64",
        "sqrt of float64",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (models.combine(1, 320), "comm_quant_mode is 1; expected 0, 2, 3 or 4"),
        (models.combine(2, 256), "expected [3, 4, 320]"),
        (models.combine(2, 320, slots=33), "found 33 slots, expected at most 32"),
    ],
    ids=["mode", "bytes", "slots"],
)
def test_combine_checks_its_rows(ascend, content, message):
    assert message in ascend("explain", content, "--dim", "n=3", status=2).stderr


def test_a_kernel_that_no_tiling_fits_is_refused(ascend):
    names = [f"%x{i}" for i in range(8)]
    kind = "tensor<8xf32>"
    sums = [
        f"%s{i} = arith.addf {f'%s{i - 1}' if i else '%x0'}, {names[i]} : {kind}" for i in range(8)
    ]
    hints = "hfusion.multi_buffer = 8, hfusion.stride_align_value_in_byte = [4096]"
    text = f"""func.func @f({", ".join(f"{name}: {kind}" for name in names)}) -> {kind} {{
      {" ".join(sums)}
      annotation.mark %s7 {{{hints}}} : {kind}
      return %s7 : {kind}
    }}"""
    assert "no tiling of a kernel over [8] fits the UB" in ascend("check", text, status=3).stderr


def largest_tensor(path):
    shapes = re.findall(r"tensor<((?:[\d?]+x)+)", path.read_text())
    extents = [shape.replace("?", "16").split("x")[:-1] for shape in shapes]
    return max((math.prod(map(int, each)) for each in extents), default=1)


@pytest.mark.skipif(not mlir_corpus.programs(), reason="needs the HFusion corpus in ../shared")
def test_corpus(cli_path, chip):
    paths = [path for path in mlir_corpus.programs() if largest_tensor(path) <= 1 << 18]
    paths = paths if RUNS_ALL else paths[::12]
    flags = ["--target", "ascend", "--chip", chip, "--default-dim", "16"]
    passed = 0
    for path in paths:
        result = subprocess.run([cli_path, "check", path, *flags], capture_output=True, text=True)
        assert result.returncode in (0, 2, 3), f"{path.name}: {result.stdout}"
        assert "checker" not in result.stderr, path.name
        passed += result.returncode == 0
    print(f"{passed} of {len(paths)} programs pass on the {chip}")
    assert passed > len(paths) * 0.8
