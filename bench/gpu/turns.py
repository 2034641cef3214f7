"""A GPU is seldom at hand for long, and compiling takes far longer than measuring. So cases get
ready side by side, each in a process of its own, and then have the device to themselves in turn."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from bench import machine
from bench.runners import fusile_backend, start_torch

Result = TypeVar("Result")
Measurement = Callable[[], Result]

_ready: list[Measurement[Any]] = []


def _get_ready(prepare: Callable[[], Measurement[Any]]) -> None:
    _ready.append(prepare())


def _measure() -> Any:
    return _ready.pop()()


def in_turns(preparations: Sequence[Callable[[], Measurement[Result]]]) -> Iterator[Result]:
    at_once = 2 * machine.usable_cores()
    for first in range(0, len(preparations), at_once):
        with ExitStack() as stack:
            batch = preparations[first : first + at_once]
            spawn = multiprocessing.get_context("spawn")
            processes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in batch]
            pending = [p.submit(_get_ready, case) for p, case in zip(processes, batch, strict=True)]
            for readiness in pending:
                readiness.result()
            for process in processes:
                yield process.submit(_measure).result()
            for process in processes:  # Each takes seconds to end.
                process.shutdown(wait=False)


def start_beside_others() -> Any:
    """Imports PyTorch. Inductor's pool of compilers would multiply the processes, to no end."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    return start_torch(1)


def compile_with(compiler: str, module: Any, mode: str | None = None) -> Callable[..., Any]:
    """`mode` is Inductor's, which alone may freeze the weights."""
    import torch

    torch._inductor.config.freezing = compiler == "inductor"
    options = {"mode": mode} if compiler == "inductor" else {"backend": fusile_backend()}
    compiled: Callable[..., Any] = torch.compile(module, fullgraph=True, dynamic=False, **options)
    return compiled


def arrays_of(result: Any) -> list[Any]:
    tensors = result if isinstance(result, tuple) else [result]
    return [(x.float() if x.is_floating_point() else x).cpu().numpy() for x in tensors]
