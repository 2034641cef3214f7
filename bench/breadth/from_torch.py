"""The PyTorch route: `torch.compile` beside eager, on each operator that has a rule.

An operator's case is one of PyTorch's own samples (OpInfo), scaled up, unless `usage` has its name.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from bench.breadth.case import Case, Contest, enlarged, growth
from bench.breadth.usage import USAGE, Operands
from bench.runners import Array, Runner, fusile_backend

Call = tuple[Callable[..., Any], Sequence[torch.Tensor]]

SAMPLES_TRIED = 40
NOT_OF_TENSORS = ("arange", "empty", "full", "scalar_tensor", "unsafe", "_")


def cases(peers: Sequence[str]) -> dict[str, Case]:
    from torch.testing._internal.common_methods_invocations import op_db

    from fusile._torch.rules import RULES

    ruled = {operator.__name__.partition(".")[0] for operator in RULES}
    written = {name.partition(" ")[0] for name in USAGE}
    calls = {
        info.full_name.removeprefix("nn.functional."): partial(_sampled_call, info)
        for info in op_db
        if (name := info.name.removeprefix("nn.functional.")) in ruled - written
        and not name.startswith(NOT_OF_TENSORS)
    }
    calls |= {name: partial(_written_call, name) for name in USAGE}
    return {name: partial(_contest, calls[name], peers) for name in sorted(calls)}


def _written_call(name: str, dtype: torch.dtype, elements: int) -> Iterator[Call]:
    function, *tensors = USAGE[name](Operands(dtype, elements))
    if "float32" in str(dtype) or any(x.dtype == dtype for x in tensors):
        yield function, tensors


def _sampled_call(info: Any, dtype: torch.dtype, elements: int) -> Iterator[Call]:
    if dtype not in info.supported_dtypes("cpu"):
        return
    numpy_has = torch.float32 if dtype == torch.bfloat16 else dtype
    samples = islice(info.sample_inputs("cpu", numpy_has), SAMPLES_TRIED)
    for sample in sorted(samples, key=lambda x: _long_axes(x.input) < 2):
        leaves, form = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        arrays = [x.numpy() for x in leaves if isinstance(x, torch.Tensor)]
        if not _long_axes(sample.input) or 0 in map(np.size, arrays):
            continue
        function = _of_tensors(info.op, leaves, form)
        results = tree_leaves(function(*map(torch.from_numpy, arrays)))
        factor = growth([x.shape for x in arrays + results], elements)
        dice = np.random.default_rng(0)
        tensors = [torch.tensor(enlarged(x, factor, dice)) for x in arrays]
        yield function, [x.to(dtype) if x.dtype == numpy_has else x for x in tensors]


def _long_axes(x: object) -> int:
    return sum(extent > 1 for extent in getattr(x, "shape", ()))


def _of_tensors(operator: Callable[..., Any], leaves: list[Any], form: Any) -> Callable[..., Any]:
    holes = [isinstance(x, torch.Tensor) for x in leaves]
    constants = [None if is_hole else x for x, is_hole in zip(leaves, holes, strict=True)]

    def function(*tensors: torch.Tensor) -> Any:
        rest = iter(tensors)
        filled = [next(rest) if hole else x for x, hole in zip(constants, holes, strict=True)]
        args, kwargs = tree_unflatten(filled, form)
        return operator(*args, **kwargs)

    return function


def _as_graph(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """The bare calls that the function makes. A view, which costs nothing, is copied."""
    from torch.fx.experimental.proxy_tensor import make_fx

    addresses = {x.untyped_storage().data_ptr() for x in tensors}
    are_views = [
        y.untyped_storage().data_ptr() in addresses for y in tree_leaves(function(*tensors))
    ]

    def copying(*operands: torch.Tensor) -> list[torch.Tensor]:
        results = zip(tree_leaves(function(*operands)), are_views, strict=True)
        return [y.clone(memory_format=torch.contiguous_format) if v else y for y, v in results]

    graph: Callable[..., Any] = make_fx(copying, pre_dispatch=True)(*tensors).forward
    return graph


def _contest(
    calls: Callable[[torch.dtype, int], Iterator[Call]],
    peers: Sequence[str],
    dtype: str,
    elements: int,
) -> Contest | None:
    for function, tensors in calls(getattr(torch, dtype), elements):
        try:
            graph = _as_graph(function, tensors)
        except (RuntimeError, IndexError):  # Eager lacks the dtype, or a size no longer fits.
            continue
        torch.compiler.reset()
        others: dict[str, Runner] = {"eager": partial(graph, *tensors)}
        others |= {name: _compiled(graph, tensors, name) for name in peers}
        in_float32 = partial(_in_float32, function, tensors) if dtype == "bfloat16" else None
        return Contest(_compiled(graph, tensors, fusile_backend()), others, _outputs_of, in_float32)
    return None


def _compiled(graph: Callable[..., Any], tensors: Sequence[torch.Tensor], backend: Any) -> Runner:
    runner = partial(torch.compile(graph, backend=backend, fullgraph=True, dynamic=False), *tensors)
    with torch._inductor.config.patch(freezing=False):  # It changes how any backend is traced.
        runner()
    return runner


def _in_float32(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Any:
    return tree_leaves(function(*map(_widened, tensors)))


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.dtype == torch.bfloat16 else x


def _outputs_of(runner: Runner) -> list[Array]:
    return [_widened(y).numpy() for y in runner()]
