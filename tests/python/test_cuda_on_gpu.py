"""torch.compile on CUDA tensors. These need a GPU: `scripts/test gpu` runs them."""

import subprocess
import sys

import pytest

import fusile
from cuda_models import WEIGHTED

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
    before = fusile.stats()["fallback_ops"]
    with torch.no_grad():
        yield
    assert fusile.stats()["fallback_ops"] == before


def compiled(function):
    return torch.compile(function, backend="fusile")


def layer(x, weight, bias):
    return torch.nn.functional.linear(x, weight, bias).softmax(-1)


def layer_operands(dtype=torch.float32):
    shapes = [(256, 384), (512, 384), (512,)]
    return [torch.randn(shape, device="cuda", dtype=dtype) / 4 for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_layer_matches_eager_on_another_stream(dtype):
    before = fusile.stats()
    with torch.cuda.stream(torch.cuda.Stream()):
        operands = layer_operands(dtype)
        found, expected = compiled(layer)(*operands), layer(*operands)
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected, rtol=64 * torch.finfo(dtype).eps, atol=1e-5)
    assert fusile.stats()["kernels_run"] > before["kernels_run"]


def test_a_graph_captures_a_call():
    function, operands = compiled(layer), layer_operands()
    function(*operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = function(*operands)
    operands[0].normal_()
    graph.replay()
    torch.testing.assert_close(found, layer(*operands))


def test_a_model_may_be_freed_during_a_capture():
    product = fusile.load(WEIGHTED, target="cuda")
    x, y = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda")
    for _ in range(3):
        product.enqueue({"x": x}, {"y": y})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del product
        doubled = y * 2
    graph.replay()
    torch.testing.assert_close(
        doubled, 2 * (x * torch.arange(64).cuda()).cumsum(0).cumsum(0).cumsum(0)
    )


def test_a_bad_index_in_a_captured_call_is_an_assertion():
    script = """if True:
        import torch
        lookup = torch.compile(torch.nn.functional.embedding, backend="fusile")
        picks, table = torch.tensor([1, 4], device="cuda"), torch.randn(5, 8, device="cuda")
        lookup(picks, table)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            rows = lookup(picks, table)
        picks += 1
        graph.replay()
        rows.cpu()
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "device-side assert" in ended.stderr
    assert "Fusile found bad data" in ended.stdout + ended.stderr


def test_a_cache_is_updated_in_place():
    def append(cache, place, row):
        place.add_(1)
        return cache.index_copy_(1, place, row).sum(1)

    ours, theirs = ([torch.zeros(3, 40, 64).cuda(), torch.tensor([0]).cuda()] for _ in range(2))
    function = compiled(append)
    for row in torch.randn(6, 3, 1, 64, device="cuda"):
        torch.testing.assert_close(function(*ours, row.clone()), append(*theirs, row))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_convolution_matches_eager():
    module = torch.nn.Conv2d(16, 32, 3, stride=2, padding=1).cuda()
    x = torch.randn(2, 16, 56, 56, device="cuda")
    torch.testing.assert_close(compiled(module)(x), module(x), rtol=1e-4, atol=1e-5)


def test_a_bad_index_fails_its_own_call():
    lookup, table = compiled(torch.nn.functional.embedding), torch.randn(5, 8, device="cuda")
    good, bad = torch.tensor([[1, 4], [1, 5]], device="cuda")
    with pytest.raises(fusile.Error, match="5 is out of range"):
        lookup(bad.clone(), table)
    torch.testing.assert_close(lookup(good.clone(), table), table[good])


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_an_encoder_matches_eager(attention):
    transformers = pytest.importorskip("transformers")
    sizes = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=2, intermediate_size=1536, attn_implementation=attention
    )
    model = transformers.BertModel(sizes).cuda().eval()
    encode = compiled(model)
    for length in (128, 37, 38, 38, 200):
        tokens = torch.randint(1000, 20000, (2, length), device="cuda")
        mask = (torch.arange(length, device="cuda") < length - 5).expand(2, length)
        found, expected = (run(tokens, mask).last_hidden_state for run in (encode, model))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["EFFICIENT", "FLASH", "CUDNN"])
@pytest.mark.parametrize(("queries", "keys", "is_causal"), [(200, 200, True), (70, 333, False)])
def test_each_kind_of_attention_is_ours(backend, queries, keys, is_causal):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(*operands):
        return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=is_causal)

    shapes = [(2, length, 4, 64) for length in (queries, keys, keys)]
    operands = [torch.randn(x, device="cuda", dtype=torch.bfloat16).transpose(1, 2) for x in shapes]
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        found = compiled(attend)(*operands)
    expected = attend(*(x.double() for x in operands))
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=2**-8)
