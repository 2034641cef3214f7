"""ONNX's own cases: each passes, or is refused for something that the manual does not list."""

import contextlib
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import fusile

MANUAL = (Path(__file__).parents[2] / "docs/reference/operators.md").read_text()
ROWS = re.findall(r"^\| (\w+) \| (\d+) \|.*\| (.*) \|$", MANUAL, re.MULTILINE)
OPERATORS = {name for name, _, _ in ROWS}
ATTRIBUTES = {(word, name) for name, _, words in ROWS for word in re.findall(r"\w+", words)}
NEWEST_OPSET = int(re.search(r"up to opset (\d+)", MANUAL)[1])

# Some cases expect what rounding at every step gives, where a composite here rounds once. ONNX's
# own runner has the wider tolerance for bfloat16; that for float16 is two units in the last place.
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9}
# These hold results near 0 to more digits than sums of larger terms have. In the first, the
# expected value is NumPy's rounding error; the second is 1 + erf(x) in its tail.
CANCELLING = ("test_dft_inverse", "test_geglu")
# These expect the numbers that NumPy happened to draw.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero))")


def read_tensors(folder, role):
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.load_tensor(folder / f"{role}_{i}.pb") for i in range(count)]


def collect_cases():
    with warnings.catch_warnings(action="ignore"):  # Their casts overflow on purpose.
        cases = {case.name: case for case in load_model_tests(kind="node")}
    return cases | {case.name: case for case in load_model_tests(kind="simple")}


CASES = collect_cases()


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir) / "model.onnx")


def data_of(case):
    data_sets = case.data_sets or [
        (read_tensors(folder, "input"), read_tensors(folder, "output"))
        for folder in Path(case.model_dir).glob("test_data_set_*")
    ]
    assert data_sets
    return [[list(map(as_array, tensors)) for tensors in pair] for pair in data_sets]


def as_array(tensor):
    if tensor is None or isinstance(tensor, list):
        return tensor and list(map(as_array, tensor))
    return numpy_helper.to_array(tensor) if isinstance(tensor, TensorProto) else np.asarray(tensor)


def assert_agrees(case, results, expected_results):
    for found, expected in zip(results, expected_results, strict=True):
        if not isinstance(expected, np.ndarray | np.generic):  # A sequence, or an empty optional.
            assert type(found) is type(expected)
            assert_agrees(case, found or [], expected or [])
            continue
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if RANDOM.match(case.name):
            continue
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected)
        else:
            relative = max(case.rtol, TOLERANCES.get(expected.dtype.name, 0))
            absolute = 1e-6 if case.name.startswith(CANCELLING) else case.atol
            np.testing.assert_allclose(
                found.astype(np.float64), expected.astype(np.float64), relative, absolute
            )


def run_case(case):
    model = model_of(case)
    session = fusile.InferenceSession(model.SerializeToString())
    names = [port.name for port in session.get_inputs()]
    for inputs, expected in data_of(case):
        feed = dict(zip(names, inputs, strict=True))
        results = session.run(None, feed)
        try:
            assert_agrees(case, results, expected)
        except AssertionError:
            # The expansion of a function may be unable to give what the function itself does.
            assert_agrees(case, results, ReferenceEvaluator(model).run(None, feed))


def assert_names_nothing_listed(refusal):
    assert not OPERATORS & set(re.findall(r"operator ([\w.]+)", refusal))
    assert not ATTRIBUTES & set(re.findall(r'attribute "(\w+)" of (\w+)', refusal))
    assert all(int(opset) > NEWEST_OPSET for opset in re.findall(r"opset (\d+)", refusal))


@pytest.mark.parametrize("name", CASES)
def test_passes_or_is_refused(name):
    try:
        run_case(CASES[name])
    except fusile.UnsupportedError as refusal:
        assert_names_nothing_listed(str(refusal))


def test_most_cases_are_not_refused():
    """The bound is low enough that ONNX may move some operators to a newer opset."""
    loaded = []
    for case in CASES.values():
        with contextlib.suppress(fusile.UnsupportedError):
            loaded.append(fusile.load(model_of(case).SerializeToString()).outputs)
    assert len(loaded) > 1200


def test_each_operator_is_there_from_opset_6_and_each_function_of_the_standard_too():
    first = {}
    for name, opset, _ in ROWS:
        first.setdefault(name, int(opset))
    schemas = [
        schema
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= NEWEST_OPSET
    ]
    assert not {s.name for s in schemas if first.get(s.name, 0) > max(s.since_version, 6)}
    functions = {s.name for s in schemas if s.has_function or s.has_context_dependent_function}
    assert not functions - OPERATORS
