"""Model.state: outputs that are the next run's inputs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusile
from onnx_models import noise
from small_models import model, node, port

CARRIED = {"past": "present"}


def appender(axis=2, dtype="float32", **options):
    """present is past and then new; last is the entry of that at `index`."""
    ports = [port(name, dtype, [None] * 4) for name in ("past", "new")]
    nodes = [
        node("Concat", ["past", "new"], "present", axis=axis),
        node("Gather", ["present", "index"], "last", axis=axis),
    ]
    content = model(nodes, [*ports, port("index", "int64", [])], ["present", "last"])
    return fusile.load(content, **options)


def step(state, new, index=-1, **more):
    return state.run({"new": new, "index": np.array(index), **more})


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 1, 1, 7), (1, 3, 1, 1)])
@pytest.mark.parametrize("first", [0, 2])
def test_a_cache_grows_along_any_axis(axis, shape, first):
    whole = noise(*shape[:axis], 400, *shape[axis + 1 :])
    past, *parts = np.split(whole, [first, 3, 4, 5, 9, 10, 11, 300, 301, 302], axis)
    state = appender(axis).state(CARRIED)
    for n, part in enumerate(parts):
        outputs = step(state, part, **({} if n else {"past": past}))
        assert [*outputs] == ["last"]
        assert_array_equal(outputs["last"], part.take(-1, axis), strict=True)
    assert_array_equal(state["past"], whole, strict=True)
    assert_array_equal(state["present"], whole, strict=True)


def test_a_reset_takes_a_copy_of_any_shape_and_strides():
    state = appender(dtype="int16").state(CARRIED)
    for shape in [(2, 3, 4, 5), (3, 1, 2, 2)]:
        past = np.arange(np.prod(shape), dtype=np.int16).reshape(shape[::-1]).T[:, :, ::-1]
        expected = np.concatenate([past, -past, 2 * past], 2)
        step(state, -past, past=past)
        step(state, 2 * past)
        state["past"].fill(0)
        assert_array_equal(state["past"], expected, strict=True)
        assert_array_equal(past, expected[:, :, : shape[2]])


def test_a_window_slides():
    nodes = [
        node("Concat", ["past", "new"], "all", axis=1),
        node("Slice", ["all", "start", "end", "axis"], "present"),
    ]
    ports = [port(name, "float32", [3, None]) for name in ("past", "new")]
    content = model(nodes, ports, ["present"], start=[-6], end=[1 << 40], axis=[1])
    state, whole = fusile.load(content).state(CARRIED), noise(3, 20)
    state.run({"past": whole[:, :0], "new": whole[:, :2]})
    for end in range(4, 21, 2):
        state.run({"new": whole[:, end - 2 : end]})
        assert_array_equal(state["past"], whole[:, :end][:, -6:])


def test_threads_each_have_a_state_of_one_model():
    shared = appender()

    def fill(seed):
        state, whole = shared.state(CARRIED), noise(2, 3, 100 + seed, 8)
        step(state, whole[:, :, :1], past=whole[:, :, :0])
        for at in range(1, whole.shape[2]):
            step(state, whole[:, :, at : at + 1])
        return np.array_equal(state["past"], whole)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fill, range(8)))


def test_a_failed_run_leaves_the_state_as_it_was():
    state, whole = appender().state(CARRIED), noise(2, 3, 4, 5)
    step(state, whole[:, :, 1:], past=whole[:, :, :1])
    with pytest.raises(fusile.Error, match="index 8 is out of range"):
        step(state, whole, index=8, past=-whole)
    with pytest.raises(fusile.Error, match="may differ only along axis 2"):
        step(state, whole[:1])
    with pytest.raises(fusile.Error, match="input 'past': found dtype float64"):
        step(state, whole, past=np.float64(whole))
    assert_array_equal(state["past"], whole)


def test_a_run_that_fails_halfway_marks_the_state():
    nodes = [node("Add", ["past", "past"], "present"), node("Gather", ["table", "present"], "y")]
    content = model(nodes, [port("past", "int64", [2])], ["present", "y"], table=np.arange(5.0))
    state = fusile.load(content).state(CARRIED)
    state.run({"past": np.int64([1, 2])})
    with pytest.raises(fusile.Error, match="index 8 is out of range"):
        state.run({})
    for use in (lambda: state.run({}), lambda: state["past"]):
        with pytest.raises(
            fusile.Error, match=r"'past' must be given again.*index 8 is out of range"
        ):
            use()
    state.run({"past": np.int64([0, 1])})
    assert state.run({})["y"].tolist() == [0, 4]


def test_mistakes_are_named():
    loaded = appender()
    for carried, message in [
        ({"pest": "present"}, "there is no input 'pest'"),
        ({"past": "gift"}, "there is no output 'gift'"),
        ({"past": "present", "new": "present"}, "output 'present' is carried twice"),
        ({"index": "last"}, "output 'last' is float32, but input 'index' is int64"),
    ]:
        with pytest.raises(fusile.Error, match=message):
            loaded.state(carried)
    state, empty = loaded.state(CARRIED), np.zeros((1, 1, 1, 0), np.float32)
    with pytest.raises(fusile.Error, match="'past' has no value before the first run"):
        state["past"]
    with pytest.raises(fusile.Error, match="there is no carried value 'last'"):
        state["last"]
    with pytest.raises(fusile.Error, match="input 'past': missing"):
        step(state, empty)
    with pytest.raises(fusile.Error, match='"last" has a lower rank than the input'):
        step(loaded.state({"past": "last"}), empty, past=empty)
