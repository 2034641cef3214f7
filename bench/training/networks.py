"""The networks that are trained, each with a batch and the optimiser that is usual for it."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

ADAMW = partial(torch.optim.AdamW, lr=1e-3)
SGD = partial(torch.optim.SGD, lr=1e-2, momentum=0.9, weight_decay=1e-4)


class Training(NamedTuple):
    network: nn.Module
    inputs: tuple[Tensor, ...]
    labels: Tensor
    optimizer: Callable[..., torch.optim.Optimizer]


class DecoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Any:
        heads = self.project(self.norm(x)).unflatten(2, (-1, 64)).transpose(1, 2).chunk(3, 1)
        seen = functional.scaled_dot_product_attention(
            heads[0], heads[1], heads[2], dropout_p=self.dropout.p, is_causal=True
        )
        x = x + self.dropout(self.mix(seen.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed(x))


def transformer(batch: int, tokens: int, dropout: float) -> Training:
    words, width = 2000, 256
    network = nn.Sequential(
        nn.Embedding(words, width),
        *(DecoderLayer(width, dropout) for _ in range(3)),
        nn.LayerNorm(width),
        nn.Linear(width, words),
        nn.Flatten(0, 1),
    )
    text = torch.randint(words, (batch, tokens + 1))
    return Training(network, (text[:, :-1].clone(),), text[:, 1:].flatten(), ADAMW)


def _normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolve = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolve, nn.BatchNorm2d(outputs))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Any:
        return self.branch(x) + self.shortcut(x)


def _classifier(layers: list[nn.Module], width: int) -> Training:
    batch, classes = 24, 100
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)
    images = torch.randn(batch, 3, 96, 96)
    return Training(nn.Sequential(*layers, *head), (images,), torch.randint(classes, [batch]), SGD)


def strided_cnn() -> Training:
    """ResNet's basic blocks, of which each halves the image."""
    layers = [_normed(3, 32, 3, 2), nn.ReLU()]
    for inputs, outputs in pairwise([32, 64, 128, 256]):
        branch = _normed(inputs, outputs, 3, 2), nn.ReLU(), _normed(outputs, outputs, 3)
        layers += [Residual(nn.Sequential(*branch), _normed(inputs, outputs, 1, 2)), nn.ReLU()]
    return _classifier(layers, 256)


def depthwise_network() -> Training:
    """MobileNetV2's inverted residuals."""
    layers = [_normed(3, 16, 3, 2), nn.ReLU6()]
    for inputs, outputs in pairwise([16, 24, 24, 48, 48, 96]):
        wide, stride = 6 * inputs, 1 if inputs == outputs else 2
        block = nn.Sequential(
            *(_normed(inputs, wide, 1), nn.ReLU6()),
            *(_normed(wide, wide, 3, stride, groups=wide), nn.ReLU6()),
            _normed(wide, outputs, 1),
        )
        layers.append(Residual(block, nn.Identity()) if stride == 1 else block)
    return _classifier(layers, 96)


def _perceptron(*widths: int) -> nn.Module:
    layers = [x for pair in pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def mlp() -> Training:
    batch = 256
    network = _perceptron(784, 1000, 1000, 500, 10)
    return Training(network, (torch.randn(batch, 784),), torch.randint(10, [batch]), ADAMW)


class Recommender(nn.Module):  # type: ignore[misc]
    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        modes = ["sum", "mean"] * (tables // 2)
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width, mode=mode) for mode in modes)
        self.top = _perceptron(tables * width, 128, 2)

    def forward(self, items: Tensor, starts: Tensor) -> Any:
        bags = [table(items[t], starts[t]) for t, table in enumerate(self.tables)]
        return self.top(torch.cat(bags, 1))


def embedding_bags() -> Training:
    """The bags differ in size, and have 20 items on average."""
    batch, tables, rows = 1000, 4, 20_000
    items = torch.randint(rows, (tables, 20 * batch))
    starts = functional.pad(torch.randint(20 * batch, (tables, batch - 1)).sort().values, (1, 0))
    return Training(Recommender(tables, rows, 64), (items, starts), torch.randint(2, [batch]), SGD)


CASES: dict[str, Callable[[], Training]] = {
    "transformer": partial(transformer, 6, 320, 0.0),
    "transformer-dropout": partial(transformer, 6, 320, 0.1),
    "transformer-long": partial(transformer, 1, 2048, 0.0),
    "cnn": strided_cnn,
    "depthwise": depthwise_network,
    "mlp": mlp,
    "bags": embedding_bags,
}
