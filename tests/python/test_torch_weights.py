"""Parameters under torch.compile: read in place by default, and held as constants by `freeze`."""

import copy
import ctypes
import gc
import weakref

import numpy as np
import pytest

from torch_harness import compiled, counting, expect_fallbacks, models_run, torch

nn = torch.nn
FREEZE = {"freeze": True}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def writes_to(layer, folder):
    """Each `yield` follows a change. The views and the pointer are taken before the first."""
    mapped = torch.from_file(str(folder / "weight"), shared=True, size=15)
    layer.weight.data = mapped.view(3, 5).normal_()
    view, exported = layer.weight.detach().numpy(), np.from_dlpack(layer.bias.detach())
    sibling = torch.empty(0).set_(layer.bias.untyped_storage())
    element = ctypes.c_float.from_address(layer.bias.data_ptr())
    yield
    view[1] += 1
    yield
    torch.from_dlpack(exported).neg_()
    yield
    sibling.mul_(3)
    yield
    element.value = 7
    yield
    with open(folder / "weight", "r+b") as file:
        file.write(bytes(8))
    yield
    layer.weight.data[2].neg_()
    yield
    with torch.inference_mode():
        layer.bias.add_(2)
    yield
    layer.weight.grad = torch.ones(3, 5)
    torch.optim.SGD([layer.weight], lr=1, fused=True).step()
    yield
    layer.weight.set_(torch.randn(3, 5))
    yield
    layer.weight = nn.Parameter(torch.randn(3, 5))
    yield


def test_every_write_is_seen_and_needs_no_new_plan(tmp_path):
    layer, x = nn.Linear(5, 3), torch.randn(2, 5)
    program, results = compiled(lambda x: layer(x)), set()
    with counting() as rises:
        for _ in writes_to(layer, tmp_path):
            torch.testing.assert_close(program(x), layer(x))
            results.add(layer(x).sum().item())
    assert (len(results), rises["plans_built"]) == (11, 1)


def test_statistics_that_training_gathers_reach_inference():
    net, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)), torch.randn(2, 2, 5, 5)
    program = compiled(lambda x: net(x))
    for _ in range(2):
        net.eval()
        torch.testing.assert_close(program(x), net(x))
        net.train()(x * 9 + 4)


@pytest.mark.parametrize("options", [None, FREEZE])
def test_a_weight_that_the_graph_updates_is_read_anew(options):
    def step(layer, x):
        before = layer(x)
        layer.weight.mul_(2)
        return before, layer(x)

    ours, x = nn.Linear(5, 3), torch.randn(2, 5)
    eagers, program = copy.deepcopy(ours), compiled(step, options=options)
    for _ in range(3):
        torch.testing.assert_close(program(ours, x), step(eagers, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_training_between_frozen_calls_is_seen(mode):
    net, x = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), torch.randn(4, 5)
    program = compiled(lambda x: net(x), options=FREEZE)
    for _ in range(3):
        net.eval()
        torch.testing.assert_close(program(x), net(x))
        net.train()
        with mode():
            y = program(x * 9 + 4)
            if y.requires_grad:
                y[0].sum().backward()
                torch.optim.SGD(net.parameters(), lr=1).step()


def test_a_module_made_in_inference_mode_is_frozen():
    with torch.inference_mode(), models_run() as runs:
        layer, x = nn.Linear(5, 3), torch.randn(2, 5)
        torch.testing.assert_close(compiled(lambda x: layer(x), options=FREEZE)(x), layer(x))
    assert [len(model.inputs) for model in runs] == [1]


def test_a_cache_at_a_static_address_is_not_frozen():
    layer, cache, x = nn.Linear(5, 3), torch.randn(3, 4), torch.randn(2, 5)
    torch._dynamo.mark_static_address(cache)
    program = compiled(lambda x: layer(x) @ cache, options=FREEZE)
    for _ in range(2):
        torch.testing.assert_close(program(x), layer(x) @ cache)
        cache.neg_()


def test_frozen_modules_that_share_a_graph_each_pack_their_own_weights_once():
    layers, x = [nn.Linear(5, 3) for _ in range(3)], torch.randn(2, 5)
    program = compiled(lambda layer, x: layer(x), options=FREEZE)
    with counting() as rises, models_run() as runs:
        for layer in layers * 3:
            torch.testing.assert_close(program(layer, x), layer(x))
    assert rises["plans_built"] == 3
    assert {len(model.inputs) for model in runs} == {1}

    layers[0].weight.data = torch.randn(3, 5)
    torch.testing.assert_close(program(layers[0], x), layers[0](x))


@pytest.mark.parametrize(("options", "is_model_kept"), [(None, True), (FREEZE, False)])
def test_the_weights_of_a_deleted_module_are_freed(options, is_model_kept):
    layer = nn.Linear(5, 3)
    program = compiled(lambda layer, x: layer(x), options=options)
    with models_run() as runs:
        program(layer, torch.randn(2, 5))
    storage, model = weakref.ref(layer.weight.untyped_storage()), weakref.ref(runs.pop())
    del layer
    gc.collect()
    assert (storage() is not None, model() is not None) == (False, is_model_kept)


def misaligned(x):
    memory = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1)
    return memory.view(x.shape).copy_(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_alignment_changes_no_bit(dtype):
    def program(x, weight, rows):
        picked = weight.gather(0, rows)[:, ::3] * x[0, 0]
        return x @ weight.t(), x[:1] @ weight.t(), x[:, :20] @ weight, weight.sum(1), picked

    inputs = torch.randn(9, 72).to(dtype), torch.randn(20, 72).to(dtype), torch.randint(20, (2, 72))
    run = compiled(program)
    with expect_fallbacks(0):
        torch.testing.assert_close(run(*map(misaligned, inputs)), run(*inputs), rtol=0, atol=0)


def test_a_row_has_the_same_bits_in_any_batch_and_whether_or_not_frozen():
    layer, x = nn.Linear(400, 83), torch.randn(40, 400)
    whole = compiled(lambda x: layer(x), options=FREEZE)(x)
    program = compiled(lambda x: layer(x), dynamic=True)
    for rows in (1, 3, 7, 40):
        assert program(x[:rows].clone()).equal(whole[:rows])
