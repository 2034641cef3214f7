"""Writing one row of a cache, which should take as long in a large one as in a small one."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.report import Table, duration
from bench.runners import Array, Mismatch
from bench.timing import measure, wall_clock

HEADS, WIDTH, CAPACITIES, POSITION = 12, 64, (64, 4096), 7

Route = tuple[Callable[[], object], Callable[[], Array]]
"""How to write the row, and how to read the cache."""


def write_row(cache: Any, row: Any, at: Any) -> None:
    cache[:, :, at] = row


def by_state(cache: Array, row: Array, threads: int) -> Route:
    from onnx import helper

    import fusile

    arrays = {"past": cache, "row": row, "at": np.array([POSITION])}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    node = helper.make_node("TensorScatter", [*arrays], ["present"])
    graph = helper.make_graph(
        [node], "row", ports, [helper.make_empty_tensor_value_info("present")]
    )
    content = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)])
    state = fusile.load(content.SerializeToString(), threads=threads).state({"past": "present"})
    state.run(arrays)
    del arrays["past"]
    return lambda: state.run(arrays), lambda: state["past"]


def by_torch(cache: Array, row: Array, threads: int, *, is_compiled: bool = True) -> Route:
    import torch

    from fusile._torch import compile_module

    torch.set_num_threads(threads)
    write = torch.compile(write_row, backend=compile_module, dynamic=False, disable=not is_compiled)
    tensors = torch.from_numpy(cache), torch.from_numpy(row), torch.tensor([POSITION])
    return lambda: write(*tensors), lambda: cache


def by_jit(cache: Array, row: Array, threads: int) -> Route:
    import fusile

    write, at = fusile.jit(write_row, threads=threads), np.array([POSITION])
    return lambda: write(cache, row, at), lambda: cache


ROUTES: dict[str, Callable[[Array, Array, int], Route]] = {
    "State": by_state,
    "torch.compile": by_torch,
    "fusile.jit": by_jit,
    "PyTorch eager": lambda *arguments: by_torch(*arguments, is_compiled=False),
}


def measure_rows(options: argparse.Namespace) -> dict[str, Any]:
    row = np.random.default_rng(0).standard_normal((1, HEADS, 1, WIDTH), np.float32)
    sizes = [f"{capacity * row.nbytes / 2**20:.3g} MiB" for capacity in CAPACITIES]
    table, results = Table("Writing a row", *sizes), {}
    for name, route in ROUTES.items():
        timers = {}
        for size, capacity in zip(sizes, CAPACITIES, strict=True):
            expected = np.zeros((1, HEADS, capacity, WIDTH), np.float32)
            write, read = route(expected.copy(), row, options.threads)
            write()
            write_row(expected, row, [POSITION])
            if not np.array_equal(read(), expected):
                raise Mismatch(f"{name} leaves a wrong cache")
            timers[size] = wall_clock(write, calls=10)
        results[name] = {size: x.seconds for size, x in measure(timers, options.effort).items()}
        table.row(name, *map(duration, results[name].values()))
    return results
