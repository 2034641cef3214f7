"""Under fusile.jit, a loop of many trips is planned as a loop."""

import re

import numpy as np
import pytest

import fusile
from fusile._jit import models
from numpy_harness import agree

U = np.random.default_rng(0).random((6, 7))


def stencil(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
    return u


def leapfrog(u, steps):
    before, now = u, u * 0.5
    for _ in range(steps):
        before, now = now, 1.9 * now - before
    return before, now


def changing_numbers(u, steps):
    for t in range(steps):
        u = u * np.cos(t) + u[t % 6] / (t + 9) - np.array([t % 3] * 7)
    return u


def history(u, steps):
    rows, tops = np.empty((6, steps)), []
    rows[:, 0] = u[:, 0]
    for t in range(1, steps):
        rows[:, t] = rows[:, t - 1] * 0.9 + u[:, t % 7]
        tops.append(rows[:, t].max())
    return rows, np.array(tops)


def snapshots(u, steps):
    kept = []
    for t in range(steps):
        u = np.roll(u, 1) * 0.99 + 1
        kept += [u] * (t % 70 == 0)
    return kept


def swapped(u, steps):
    a, b, c = u + 1, u - 1, u
    for _ in range(steps):
        a, b, c = b, a, c * 0.5 + a
    return a, c


def nested(u, steps):
    for _ in range(steps // 40):
        p = np.zeros_like(u)
        for _ in range(150):
            p = (p + u) * 0.5 - 0.1
        u = np.sqrt(abs(p))
    return u


def one_after_another(u, steps):
    stencil(u, steps)
    return leapfrog(u + 1j, steps)


def independent_trips(u, steps):
    return np.array([(u * t).max() + u[0] for t in range(steps)])


def masks(u, steps):
    counts = np.zeros(u.shape, int)
    for _ in range(steps):
        small = u < 9
        u[small] *= 1.03
        counts[small] += 1
    return counts


@pytest.mark.parametrize(
    "function",
    [
        stencil,
        leapfrog,
        changing_numbers,
        history,
        snapshots,
        swapped,
        nested,
        one_after_another,
        independent_trips,
        masks,
    ],
)
def test_a_long_loop_has_numpy_s_bits_and_a_short_model(function, monkeypatch):
    lengths, declare = [], models.declare
    monkeypatch.setattr(models, "declare", lambda *x: lengths.append(len(x[0])) or declare(*x))
    agree(lambda u: function(u, 801), U, compile="never")
    assert max(lengths) < 800


def test_a_large_result_from_the_middle_is_not_kept_for_every_trip():
    def function(u):
        for t in range(600):
            u = u * 0.5 + 1
            if t == 300:
                middle = u
        return middle, u

    text = fusile.jit(function).explain(np.ones(300_000))
    assert int(re.search(r"(\d+) bytes of workspace", text)[1]) < 6 * 8 * 300_000
    agree(function, np.ones(300_000), compile="never")


def test_a_loop_carries_bytes_rather_than_the_bools_that_they_come_from():
    def function(board):
        for _ in range(200):
            padded = np.pad(board, 1)
            near = padded[:-2, 1:-1] + padded[2:, 1:-1]
            board = ((near == 1) | (board == 2)).astype(np.uint8)
        return board

    assert "bool[" not in fusile.jit(function).explain(np.eye(300, dtype=np.uint8))


def test_an_index_out_of_range_in_a_late_trip():
    def function(u, index):
        for _ in range(400):
            index = index + 1
            u = u + u[index // 50]
        return u

    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        fusile.jit(function)(U, np.array([0]))


def test_a_table_that_is_filled_element_by_element():
    def function(u):
        table = np.zeros((150, 150))
        corner = table[:6, :7]
        for i, j in np.ndindex(150, 150):
            table[i, j] = table[i, j - 1] + (i - j) % 5
        before = corner * u
        table[0, 0] = 9
        table[1, :7] = u[0]
        return before, table

    agree(function, U, compile="never")
