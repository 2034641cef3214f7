"""The backend of `torch.compile(model, backend="fusile")`, found through its entry point.

AOTAutograd gives functional graphs of ATen operators. `graph` specialises each to the sizes of a
call, `translate` applies the `rules` to its nodes, and `schedule` cuts it into models and the eager
operators between them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusile._errors import Error
from fusile._model import Model, encode_options
from fusile._node import Node
from fusile._torch.decompositions import decompositions
from fusile._torch.graph import CompiledGraph
from fusile._torch.value import DTYPE_NUMBERS

_OPTIONS = ("fast", "strict", "target", "threads")


def _check(options: Mapping[str, Any]) -> None:
    for name in options:
        if name not in _OPTIONS:
            raise Error(f"unknown option {name!r}; expected one of {', '.join(_OPTIONS)}")
    # The library judges the values when it makes a model.
    copy = Node("Identity", (("x", min(DTYPE_NUMBERS.values()), None),), ("y",), ())
    Model((copy,), copy.outputs, encode_options(options))


def compile_module(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    given = {name: value for name, value in (options or {}).items() if value is not None}
    _check(given)

    def compile_graph(graph: GraphModule, _: Sequence[Any], *, packs: bool) -> CompiledGraph:
        parameters = TracingContext.get().fw_metadata.static_input_indices if packs else ()
        return CompiledGraph(graph, given, parameters)

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=partial(compile_graph, packs=False),
        inference_compiler=partial(compile_graph, packs=True),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(module, inputs)
    return compiled
