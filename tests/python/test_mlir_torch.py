"""Modules as torch-mlir prints them, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import fusile

fx = pytest.importorskip("torch_mlir.fx")


class Calling(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def residual(first, norm, second, x):
    return functional.max_pool2d((second(norm(first(x)).relu()) + x).relu(), 3, 2, 1)


def normal(*shapes):
    return lambda batch: [torch.randn(batch, *shape) for shape in shapes]


def scattered(batch):
    return [torch.randn(batch, 8), torch.randint(8, (batch, 5)), torch.randn(batch, 5)]


def rows(batch):
    return [torch.randn(batch, 4), torch.randperm(batch), torch.randn(batch, 4)]


def attend(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


torch.manual_seed(0)
WIDE = (32, 32, 3, 1, 1)
MODULES = {
    "mlp": (nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)), normal([8])),
    "residual": (
        Calling(residual, nn.Conv2d(*WIDE), nn.BatchNorm2d(32), nn.Conv2d(*WIDE, bias=False)),
        normal([32, 14, 14]),
    ),
    "grouped": (
        nn.Sequential(nn.Conv2d(4, 4, 3, 2, groups=4), nn.Conv2d(4, 6, 2, dilation=2, groups=2)),
        normal([4, 12, 11]),
    ),
    "transposed": (nn.ConvTranspose2d(2, 3, 3, 2), normal([2, 4, 4])),
    "encoder": (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), normal([5, 8])),
    "attention": (Calling(attend), normal(*[[2, 5, 8]] * 3)),
    "embedding": (nn.Embedding(10, 4), lambda batch: [torch.randint(10, (batch, 5))]),
    "upsample": (nn.Upsample(scale_factor=2, mode="bilinear"), normal([2, 4, 4])),
    "argmax": (Calling(lambda x: x.log_softmax(1).argmax(1)), normal([8])),
    "cumsum": (Calling(lambda x: x.cumsum(1)), normal([8, 2])),
    "sort": (Calling(lambda x: x.sort(1, descending=True)), normal([8, 2])),
    "kthvalue": (Calling(lambda x: x.kthvalue(3)), normal([8])),
    "scatter_add": (Calling(lambda x, at, v: x.scatter_add(1, at, v)), scattered),
    "index_put": (Calling(lambda x, at, v: x.index_put((at,), v)), rows),
}


def printed(module, inputs, open_axes=None, **options):
    shapes = torch.export.ShapesCollection()
    for x in inputs:
        shapes[x] = open_axes
    program = torch.export.export(module.eval(), tuple(inputs), dynamic_shapes=shapes)
    return str(fx.export_and_import(program, output_type="linalg-on-tensors", **options))


def run(model, inputs):
    return model.run({f"arg{i}": x.numpy() for i, x in enumerate(inputs)}).values()


def expect_match(model, module, inputs):
    expected = module(*inputs)
    expected = expected if isinstance(expected, tuple) else [expected]
    for ours, theirs in zip(run(model, inputs), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=2e-5, strict=True)


@pytest.mark.parametrize("batches", [[3], [3, 7, 2]], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", MODULES)
def test_a_module_matches_pytorch(name, batches):
    module, make_inputs = MODULES[name]
    text = printed(module, make_inputs(3), {0: torch.export.Dim.AUTO} if len(batches) > 1 else None)
    model = fusile.load(text.encode(), compile="never")
    for batch in batches:
        expect_match(model, module, make_inputs(batch))


def test_attention_that_is_left_whole():
    module, make_inputs = MODULES["attention"]
    text = printed(module, make_inputs(3), decomposition_table={})
    assert "tm_tensor.attention" in text
    expect_match(fusile.load(text.encode(), compile="never"), module, make_inputs(3))


def test_an_assertion_fails_with_its_message():
    module, make_inputs = MODULES["embedding"]
    model = fusile.load(printed(module, make_inputs(3)).encode())
    with pytest.raises(fusile.Error, match=r"cf\.assert.*index must be smaller than dim size"):
        run(model, [torch.full((3, 5), 10)])


def test_a_bert_with_any_batch():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 16}
    bert = BertModel(BertConfig(vocab_size=20, num_hidden_layers=1, **sizes))
    for name, buffer in list(bert.embeddings.named_buffers()):
        bert.embeddings.register_buffer(name, buffer.contiguous())
    module = Calling(lambda bert, *inputs: bert(*inputs).last_hidden_state, bert)

    def tokens(batch):
        return [torch.randint(20, (batch, 5)), torch.ones(batch, 5).tril(1).long()]

    text = printed(module, tokens(2), {0: torch.export.Dim.AUTO})
    model = fusile.load(text.encode(), compile="never")
    for batch in [2, 3, 1]:
        expect_match(model, module, tokens(batch))
