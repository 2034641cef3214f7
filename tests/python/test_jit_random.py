"""Seeded random programs with masks, views, writes, branches and loops, against NumPy.

Their arithmetic is exact in both, so results must be equal. FUSILE_TEST_ALL=1 runs more.
"""

import random

import numpy as np
import pytest

import fusile
from numpy_harness import expect_same
from switches import RUNS_ALL

SIDE = 4

# {m} is a matrix, {v} a vector, {k} a mask of a matrix, {i} an index and {n} a small number.
MATRICES = """{m} + {m}; {m} * {n}; {m}.T; {m}[::-1]; {m}[:, ::-1]; {m}.copy(); np.asarray({m})
np.zeros((4, 4)); np.eye(4, dtype=int); np.where({k}, {m}, {v}); np.roll({m}, {i}, 1); {m}[p]
np.array([{v}, {v}, {v}, {v}]); np.minimum({m}, {v}[:, None]); {m}.reshape(2, 8).reshape(4, 4)
np.tile({v}, (4, 1)); np.diag({v}); np.sort({m}); {m}.cumsum(0); {m}[...]; {m} % 7"""
VECTORS = """{m}[{i}]; {m}[:, {i}]; {v}[::-1]; {m}.max(1); np.arange(4.0); {v} - {v}; {v}[p]
{m}[{v} > {n}].sum(0); {m}[1:3, :2].flatten(); {m}.diagonal().copy(); {m}[p[{i}]]; {m}[p, p]"""
MASKS = "{m} > {n}; {m} < {m}; ~{k}; {k} & {k}; {k}.T; {m} % 2 == 0"
WRITES = """{m}[{i}] = {v}; {m}[:, {i}] += 1; {m}[1:, :-1] = {m}[:-1, 1:]; {v}[{i}] = {m}[{i}, {i}]
{m}[{k}] = {n}; {m}[{k}] += 1; {m}[{K}] = {m}[{K}] * 2 - {m}[{K}]; {m}[{v} > {n}] = {v}
{v}[::2] = {v}[1::2]; {m} -= 1; {m}[p] = {m}; {k}[{i}] = False; {m}[{v} > {n}, {i}] *= -1
{v}[{i}] = {m}[{k}].sum(); np.add.at({v}, p, 1); {m}[{i}][1:] = {n}; {m}[::2, 1::2] *= 2
np.negative(b, out={m}, where={k}); {m}[:, {v} > {n}] = {n}; {v}[1:] = {v}[1:]
{m}[1:3] = {m}[:2]"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = {"m": ["a", "b"], "v": ["c"], "k": ["d"]}

    def __getitem__(self, key):
        if key in "in":
            return self.random.randint(-SIDE, SIDE - 1)
        return self.same_mask if key == "K" else self.random.choice(self.names[key])

    def one_of(self, forms):
        self.same_mask = self["k"]
        return self.random.choice(forms.replace("\n", "; ").split("; ")).format_map(self)

    def statement(self):
        kind = self.random.choice("mmvvkwwwwwwwwwbl")
        if kind == "b":
            return self.one_of("if {m}[{i}, {i}] > {n}: ") + self.one_of(WRITES)
        if kind == "l":
            body = "; ".join(self.one_of(WRITES) for _ in range(3))
            return f"for _ in range(60): {body}; " + "; ".join(
                f"{name} %= 9" for name in self.names["m"] + self.names["v"]
            )
        if kind == "w":
            return self.one_of(WRITES)
        value = self.one_of({"m": MATRICES, "v": VECTORS, "k": MASKS}[kind])
        self.names[kind].append(f"{kind}{len(self.names[kind])}")
        return f"{self.names[kind][-1]} = {value}"

    def program(self):
        lines = [self.statement() for _ in range(10)]
        results = ", ".join(name for names in self.names.values() for name in names)
        return "\n    ".join(["def function(a, b, c, d, p):", *lines, f"return {results}"])


def arguments(seed):
    generator = np.random.default_rng(seed)
    a, b, d = generator.integers(-5, 6, (3, SIDE, SIDE))
    c, p = generator.integers(-SIDE, SIDE, (2, SIDE))
    return a.astype("f8"), np.asfortranarray(b, "i8"), c.astype("f8"), d > 0, p.copy()


@pytest.mark.parametrize("batch", range(60 if RUNS_ALL else 4))
def test_random_programs(batch, caplog):
    for seed in range(batch * 25, batch * 25 + 25):
        source, scope = Writer(seed).program(), {"np": np}
        exec(source, scope)
        compiled = fusile.jit(scope["function"], compile="never")
        for data in 2 * seed, 2 * seed + 1:
            ours, theirs = arguments(data), arguments(data)
            found, expected = compiled(*ours), scope["function"](*theirs)
            try:
                for pair in zip(found + ours, expected + theirs, strict=True):
                    expect_same(*pair)
            except AssertionError as failure:
                failure.add_note(f"seed {seed}:\n{source}")
                raise
    assert caplog.text.count("runs in NumPy") <= 3, caplog.text
