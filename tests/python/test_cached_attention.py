"""Attention over ranges of keys, and decoders that keep their cache in a state."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from onnx.reference import ReferenceEvaluator

import fusile
from isas import usable_isas
from onnx_models import model_of, noise, single_node
from small_models import port

HEADS, KEY_HEADS, WIDTH, TABLE = 6, 2, 32, 700
CARRIED = {"past_key": "present_key", "past_value": "present_value"}


def attend_in_float64(query, key, value, visible):
    """`visible` counts the keys that each query sees."""
    key, value = (np.float64(x).repeat(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.swapaxes(2, 3) / np.sqrt(query.shape[3])
    weights = np.exp(scores - scores.max(3, keepdims=True)) * (np.arange(key.shape[2]) < visible)
    return weights @ value / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def padded_cache(tokens, keys, depth, width, group=3):
    """The three samples have a full cache, a shorter one and an empty one."""
    query, key = 2 * noise(3, 2 * group, tokens, depth), noise(3, 2, keys, depth)
    operands = query, key, noise(3, 2, keys, width)[::-1], None, None, None
    lengths = np.int64([keys, keys * 2 // 3, 0])
    model, inputs = single_node("Attention", *operands, lengths, opset=24, is_causal=1)
    return model.SerializeToString(), inputs


SHAPES = [(1, 1, 1, 1), (1, 333, 64, 64), (2, 40, 5, 83), (5, 70, 128, 16), (37, 150, 19, 7)]


@pytest.mark.parametrize("isa", [*usable_isas()])
@pytest.mark.parametrize("shape", [*SHAPES, (100, 100, 64, 64)])
def test_a_query_sees_its_range_of_a_padded_cache(shape, isa):
    content, inputs = padded_cache(*shape)
    model = fusile.load(content, isa=isa, compile="never")
    *operands, lengths = inputs.values()
    visible = lengths[:, None, None, None] + np.arange(1 - shape[0], 1)[:, None]
    assert_allclose(model.run(inputs)["y"], attend_in_float64(*operands, visible), atol=2e-5)
    assert "schedule   attention" in model.explain(inputs)
    model.check(inputs)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_the_bits_depend_on_neither_threads_nor_other_samples_nor_unseen_keys(shape):
    content, inputs = padded_cache(*shape)
    expected = fusile.load(content, threads=1).run(inputs)["y"]
    spoiled = {name: array.copy() for name, array in inputs.items()}
    for name in ("x1", "x2"):
        spoiled[name][1, :, inputs["x6"][1] :] = spoiled[name][2] = np.nan
    for threads in (2, 7):
        assert_array_equal(fusile.load(content, threads=threads).run(spoiled)["y"], expected)
    *operands, lengths = (array[1:2] for array in inputs.values())
    alone, inputs = single_node(
        "Attention", *operands, None, None, None, lengths, opset=24, is_causal=1
    )
    assert_array_equal(fusile.load(alone.SerializeToString()).run(inputs)["y"], expected[1:2])


@pytest.mark.parametrize("isa", [*usable_isas()])
@pytest.mark.parametrize("tokens", [4, 130])
@pytest.mark.parametrize(("operand", "poison"), [("x1", np.nan), ("x2", np.nan), ("x2", np.inf)])
def test_a_token_reaches_only_the_queries_whose_window_it_is_in(isa, tokens, operand, poison):
    operands, at, window = noise(3, 1, 2, tokens, 19), tokens // 3, tokens // 4
    model, inputs = single_node(
        "Attention", *operands, opset=25, is_causal=1, left_window_size=window
    )
    loaded = fusile.load(model.SerializeToString(), isa=isa, compile="never")
    expected = loaded.run(inputs)["y"]
    inputs[operand] = inputs[operand].copy()
    inputs[operand][:, :, at, 17] = poison
    found, sees = loaded.run(inputs)["y"], np.s_[at : at + window + 1]
    assert not np.isfinite(found[:, :, sees, 17]).any()
    assert_array_equal(np.delete(found, sees, 2), np.delete(expected, sees, 2))


def test_huge_scores_are_weighed_exactly_across_parts():
    query, key = np.full((1, 1, 1, 1), 2.0**20, np.float32), np.ones((1, 1, 70, 1), np.float32)
    value = np.arange(70, dtype=np.float32).reshape(key.shape)
    model, inputs = single_node("Attention", query, 1024 * key, value, opset=24)
    assert_allclose(fusile.load(model.SerializeToString()).run(inputs)["y"], 34.5, rtol=1e-6)


@pytest.mark.parametrize(("tokens", "keys"), [(1, 200), (3, 40), (70, 20), (37, 150)])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (5, -1), (-1, 3), (33, 2), (2**63 - 1,) * 2])
@pytest.mark.parametrize("cache", ["none", "past", "padded"])
def test_windows_agree_with_onnx(tokens, keys, left, right, cache):
    key, value = noise(2, 3, 2, keys, 8)
    more = {"past": [None, value, key], "padded": [None] * 3 + [np.int64([keys, keys // 3, 0])]}
    operands = [noise(3, 4, tokens, 8), key, value, *more.get(cache, [])]
    for others in [{}, {"is_causal": 1}, {"softcap": 2.0}]:
        windows = {"left_window_size": left, "right_window_size": right}
        model, inputs = single_node("Attention", *operands, opset=25, **windows, **others)
        found = fusile.load(model.SerializeToString(), compile="never").run(inputs)["y"]
        assert_allclose(found, ReferenceEvaluator(model).run(None, inputs)[0], atol=1e-5)


def decoder(**attributes):
    """One GroupQueryAttention, with its lengths found from a mask as GenAI's builder has it."""
    operands = ["x", "", "", *CARRIED, "last", "total", "cos", "sin"]
    nodes = [
        helper.make_node("ReduceSum", ["mask", "one"], ["count"], keepdims=0),
        helper.make_node("Sub", ["count", "one"], ["before"]),
        helper.make_node("Cast", ["before"], ["last"], to=6),
        helper.make_node("Shape", ["mask"], ["length"], start=1),
        helper.make_node("Cast", ["length"], ["total"], to=6),
        helper.make_node(
            "GroupQueryAttention",
            operands,
            ["y", *CARRIED.values()],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            do_rotary=1,
            **attributes,
        ),
    ]
    angles = noise(TABLE, WIDTH // 2)
    constants = {"one": np.int64([1]), "cos": np.cos(angles), "sin": np.sin(angles)}
    model = model_of(nodes, {}, constants, ["y", *CARRIED.values()])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.input.extend(
        [port("x", "float32", [None] * 3), port("mask", "int64", [None] * 2)]
        + [port(name, "float32", [None] * 4) for name in CARRIED]
    )
    return model.SerializeToString()


def cache(batch, capacity):
    return {name: np.zeros((batch, KEY_HEADS, capacity, WIDTH), np.float32) for name in CARRIED}


def tokens(batch, count, total):
    x = noise(total, batch, count, (HEADS + 2 * KEY_HEADS) * WIDTH)[0]
    return {"x": x, "mask": np.ones((batch, total), np.int64)}


@pytest.mark.parametrize("attributes", [{}, {"local_window_size": 21}, {"softcap": 3.0}])
@pytest.mark.parametrize(("batch", "capacity"), [(1, 0), (2, 0), (1, 128)])
def test_a_decoder_with_a_state_agrees_with_onnx_runtime(batch, capacity, attributes):
    content = decoder(**attributes)
    session, state = onnxruntime.InferenceSession(content), fusile.load(content).state(CARRIED)
    past, total = cache(batch, capacity), 0
    for count in [30, 1, 1, 1, *([3, 1, 40] if batch == 1 else []), 1, 1]:
        inputs = tokens(batch, count, total := total + count)
        expected, *present = session.run(None, inputs | past)
        found = state.run(inputs | (past if total == count else {}))["y"]
        assert_allclose(found, expected, atol=1e-5)
        past = dict(zip(CARRIED, present, strict=True))
    for name in CARRIED:
        assert_allclose(state[name][:, :, :total], past[name][:, :, :total], atol=1e-6)
        assert state[name].shape == past[name].shape


def test_one_plan_serves_every_length_and_the_tables_have_an_end():
    state = fusile.load(decoder()).state(CARRIED)
    state.run(tokens(1, 40, 40) | cache(1, 0))
    before, step = fusile.stats()["plans_built"], tokens(1, 1, TABLE + 1)
    for total in range(41, TABLE + 1):
        state.run(step | {"mask": step["mask"][:, :total]})
    assert fusile.stats()["plans_built"] - before == 1
    keys = state["past_key"]
    with pytest.raises(fusile.Error, match=f"position {TABLE} is out of range"):
        state.run(step)
    assert_array_equal(state["past_key"], keys)
