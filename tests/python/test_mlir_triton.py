"""Triton's kernels, over a grid, against NumPy."""

import re

import numpy as np
import pytest

import fusile
import triton_kernels
from mlir_corpus import CORPUS
from triton_kernels import Kernel, tensor

TRITON_CORPUS = CORPUS.parent / "triton"
random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def feed(arguments):
    return {
        f"arg{i}": np.array(x, np.int32) if isinstance(x, int) else x.reshape(-1)
        for i, x in enumerate(arguments)
    }


def launch(text, grid, *arguments):
    """The buffers that it writes."""
    return list(fusile.load(text.encode(), grid=grid).run(feed(arguments)).values())


@pytest.mark.parametrize(
    ("grid", "n", "length"), [(8, 512, 512), (8, 500, 500), (9, 470, 600), (1, 50, 64), (2, 0, 7)]
)
def test_vector_add(grid, n, length):
    x, y, out = floats(3, length)
    (found,) = launch(triton_kernels.vector_add(64), grid, x, y, out, n)
    np.testing.assert_array_equal(found, np.concatenate([(x + y)[:n], out[n:]]))


def test_an_affine_grid_is_one_kernel_and_its_output_is_the_buffer_that_it_writes():
    model = fusile.load(triton_kernels.vector_add(64).encode(), grid=8)
    assert [port.name for port in model.inputs] == ["arg0", "arg1", "arg2", "arg3"]
    assert [port.name for port in model.outputs] == ["arg2"]
    assert re.search(r"^1 kernel ", model.explain(feed([*floats(3, 512), 512])), re.M)


def test_one_model_follows_its_scalars_and_buffers():
    model = fusile.load(triton_kernels.vector_add(64).encode(), grid=8)
    for n, length in [(512, 512), (100, 512), (100, 300), (100, 333), (290, 400), (100, 512)]:
        x, y, out = floats(3, length)
        found = model.run(feed([x, y, out, n]))["arg2"]
        np.testing.assert_array_equal(found, np.concatenate([(x + y)[:n], out[n:]]))


@pytest.mark.parametrize("grid", [1, 4, 13, 16])
def test_softmax(grid):
    x, out = floats(2, 13, 30)
    (found,) = launch(triton_kernels.softmax(32), grid, x, out, 13, 27, 30)
    powers = np.exp(x[:, :27].astype(float))
    out[:, :27] = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(found.reshape(13, 30), out, rtol=1e-5)


@pytest.mark.parametrize("columns", [16, 70])
def test_layer_norm(columns):
    (x, out), (weight, bias) = floats(2, 5, columns), floats(2, columns)
    y, means = launch(triton_kernels.layer_norm(32), 5, x, weight, bias, out, floats(5), columns)
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * weight + bias
    np.testing.assert_allclose(y.reshape(x.shape), expected, atol=1e-5)
    np.testing.assert_allclose(means, x.mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("m", "n", "terms", "splits"), [(32, 48, 32, 1), (37, 50, 41, 1), (37, 50, 70, 2)]
)
def test_tiled_matmul(m, n, terms, splits):
    a, b, c = floats(m, terms), floats(terms, n), floats(m, n)
    grid = (-(-m // 16), -(-n // 16), splits)
    (found,) = launch(triton_kernels.matmul(16, splits > 1), grid, a, b, c, m, n, terms)
    np.testing.assert_allclose(found.reshape(m, n), a @ b + c * (splits > 1), atol=1e-4)


def test_a_kernel_with_a_loop_is_explained_for_ascend():
    model = fusile.load(triton_kernels.layer_norm(32).encode(), grid=5, target="ascend")
    inputs = feed([floats(350), floats(70), floats(70), floats(350), floats(5), 70])
    assert "cycles" in model.explain(inputs)
    assert "passed" in model.check(inputs)


def copy(step, stride=1, atomic=None, shift=None):
    """Instance i copies four elements to i * step, and then perhaps to `shift` further on."""
    k = Kernel("x out")
    four = [k.index(4)]
    x = k.load("%x", k.integer("muli", "%ix", 4), [4], [1], four)
    at = k.integer("muli", "%ix", step)
    k.store(x, "%out", at, [4], [stride], four, atomic)
    if shift is not None:
        k.store(x, "%out", k.integer("addi", at, shift), [4], [stride], four)
    return k.text()


def place_of(text, operator, occurrence=-1):
    lines = [i for i, line in enumerate(text.splitlines(), 1) if operator in line]
    return rf"(?s)(?=.*:{lines[occurrence]}:\d+)(?=.*{operator}).*"


STORE = "bufferization.materialize_in_destination"


@pytest.mark.parametrize(("step", "stride"), [(4, 1), (6, 1), (1, 3), (2, 7), (4, 3), (9, 2)])
def test_strided_stores_leave_the_gaps(step, stride):
    x, out = floats(3, 4), floats(30)
    (found,) = launch(copy(step, stride), 3, x, out)
    out[np.add.outer(np.arange(3) * step, np.arange(4) * stride)] = x
    np.testing.assert_array_equal(found, out)


@pytest.mark.parametrize(
    ("kind", "ufunc"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)]
)
def test_atomics_may_meet(kind, ufunc):
    x, out = floats(5, 4), floats(9)
    (found,) = launch(copy(1, atomic=kind), 5, x, out)
    ufunc.at(out, np.add.outer(np.arange(5), np.arange(4)), x)
    np.testing.assert_allclose(found, out, rtol=1e-6)


@pytest.mark.parametrize(("text", "element"), [(copy(0), 3), (copy(3), 6), (copy(4, shift=5), 11)])
def test_two_instances_that_write_one_element_are_an_error(text, element):
    message = f"two instances write element {element} of arg1 without an atomic"
    with pytest.raises(fusile.Error, match=place_of(text, STORE) + message):
        launch(text, 3, floats(12), floats(30))


def test_an_instance_may_write_an_element_twice():
    x, out = floats(3, 4), floats(18)
    (found,) = launch(copy(6, shift=2), 3, x, out)
    np.testing.assert_array_equal(found.reshape(3, 6), np.hstack([x[:, :2], x]))


def test_instances_that_meet_in_different_trips_are_an_error():
    text = triton_kernels.softmax(32).replace("step %programs", "step %stride")
    launch(text, 2, floats(9), floats(9), 4, 2, 2)
    with pytest.raises(fusile.Error, match=place_of(text, STORE) + "two instances write element"):
        launch(text, 3, floats(9), floats(9), 4, 2, 2)


def test_an_exchange_cannot_meet_another():
    x = floats(12)
    np.testing.assert_array_equal(launch(copy(4, atomic="xchg"), 3, x, floats(12))[0], x)
    with pytest.raises(fusile.Error, match="does not choose an order"):
        launch(copy(2, atomic="xchg"), 3, x, floats(12))


@pytest.mark.parametrize(
    ("text", "lengths", "operator", "message"),
    [
        (copy(4), (11, 12), "memref.copy", "element 11 is out of range for arg0, which has 11"),
        (copy(4), (12, 10), STORE, "element 11 is out of range for arg1, which has 10"),
        (copy(-1), (12, 12), STORE, "element -1 is out of range for arg1"),
        (copy(4, 2**62), (12, 12), STORE, r"element \d+ is out of range for arg1"),
    ],
)
def test_an_access_outside_a_buffer_is_an_error(text, lengths, operator, message):
    with pytest.raises(fusile.Error, match=place_of(text, operator) + message):
        launch(text, 3, *map(floats, lengths))


def test_an_access_outside_a_buffer_is_an_error_in_a_loop():
    text = triton_kernels.softmax(32)
    with pytest.raises(fusile.Error, match=place_of(text, "memref.copy") + "element 389 is out"):
        launch(text, 4, floats(389), floats(390), 13, 30, 30)


def test_addresses_may_come_from_data():
    k = Kernel("rows table out")
    row = k(f"arith.fptosi {k('memref.load %rows[%ix] : memref<?xf32>')} : f32 to i64")
    at, four = k.integer("muli", k(f"arith.index_cast {row} : i64 to index"), 4), [k.index(4)]
    k.store(
        k.load("%table", at, [4], [1], four), "%out", k.integer("muli", "%ix", 4), [4], [1], four
    )
    model, table = fusile.load(k.text().encode(), grid=3), floats(5, 4)
    for rows in ([4, 0, 4], [1, 2, 3]):
        found = model.run(feed([np.float32(rows), table, floats(12)]))["arg2"]
        np.testing.assert_array_equal(found.reshape(3, 4), table[rows])
    with pytest.raises(fusile.Error, match="element 23 is out of range for arg1"):
        model.run(feed([np.float32([0, 5, 0]), table, floats(12)]))


def test_only_instances_that_reach_an_assertion_must_pass_it():
    k = Kernel("out", "n")
    reaches, holds = (k(f"arith.cmpi slt, %ix, {end} : index") for end in ("%n", k.index(2)))
    k.lines += [f"scf.if {reaches} {{", f"func.call @triton_assert_0({holds}) : (i1) -> ()", "}"]
    text = k.text() + '\nfunc.func private @triton_assert_0(i1) attributes {msg = "too far"}'
    launch(text, 4, floats(1), 2)
    with pytest.raises(fusile.Error, match=place_of(text, "func.call") + "too far"):
        launch(text, 4, floats(1), 3)


def test_a_shape_that_differs_among_instances_is_refused():
    k = Kernel("out")
    k(f"tensor.empty(%ix) : {tensor('?')}")
    with pytest.raises(fusile.Error, match=r"tensor.empty.*shape that differs among the instances"):
        launch(k.text(), 2, floats(1))


@pytest.mark.parametrize("grid", ["0", "-1", "2,", "1,2,3,4", "x", "2x2", "2048,1024", ""])
def test_a_bad_grid_is_refused(grid):
    with pytest.raises(fusile.Error, match=r"option 'grid'.*expected X, X,Y or X,Y,Z"):
        fusile.load(copy(4).encode(), grid=grid)


def test_a_grid_needs_a_kernel():
    with pytest.raises(fusile.Error, match="option 'grid' is for a Triton kernel"):
        fusile.load(b"func.func @f(%x: f32) -> f32 { return %x : f32 }", grid=2)


@pytest.mark.skipif(not TRITON_CORPUS.is_dir(), reason="needs ../shared/corpus/triton")
class TestCorpus:
    def test_every_kernel_passes_check(self):
        paths = sorted(TRITON_CORPUS.glob("*.mlir"))
        assert paths
        for path in paths:
            model = fusile.load(path, compile="never")
            inputs = {
                port.name: floats(32768).astype(port.dtype)
                if port.shape
                else np.array(200, port.dtype)
                for port in model.inputs
            }
            assert "passed" in model.check(inputs), path.name

    def test_an_exchange_hands_back_the_old_elements(self):
        model = fusile.load(TRITON_CORPUS / "compile-triton-atomic-xchg-5d.mlir", grid=2)
        new, old, out = floats(3, 2 * 24576).astype(model.inputs[2].dtype)
        found = model.run({"arg2": new, "arg3": old, "arg4": out})
        assert [x.tobytes() for x in found.values()] == [new.tobytes(), old.tobytes()]
