"""Cuts the joint graph of a training step into its forward and backward halves.

What the forward half saves is seen by the backward half alone, so it may lie in any order. Images
are saved with their channels last, as convolutions make and read them.
"""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd.descriptors import GradAOTOutput, InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from fusile._graph.value import inverse
from fusile._torch.chance import apply_masks
from fusile._torch.devices import device_of
from fusile._torch.nodes import add_call
from fusile._torch.recomputation import mark_recomputation
from fusile._torch.rules.convolution import FEWEST_LANES
from fusile._torch.rules.table import HINTS, aten

_CONVOLVE = (aten.convolution.default, aten.convolution_backward.default)
_DIFFER_IN_TRAINING = (
    aten.convolution.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
_WISHES = ("recompute", "memory_budget", "custom")
_ADD_UP = (aten.sum.dim_IntList, aten.var_mean.correction)
_KEEP_LAYOUT = (
    operator.getitem,
    aten._native_batch_norm_legit_no_training.default,
    aten._to_copy.default,
    aten.avg_pool2d.default,
    aten.cat.default,
    aten.max_pool2d_with_indices.default,
    torch.ops.prims.convert_element_type.default,
)


def _images(graph: Graph, given: Iterable[Node] = ()) -> set[Node]:
    """Those and the results of convolutions, and what is computed from them pixel by pixel."""
    images = set(given)
    for node in graph.nodes:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if node.target in _CONVOLVE or (
            (is_pointwise or node.target in _KEEP_LAYOUT) and images & {*node.all_input_nodes}
        ):
            images.add(node)
    return images


def _is_worth_turning(example: Any) -> bool:
    if not (isinstance(example, torch.Tensor) and example.is_cpu and example.ndim > 2):
        return False
    return type(example.shape[1]) is int and example.shape[1] >= FEWEST_LANES


def _dense_permutation(x: Node, order: list[int]) -> Node:
    permuted = add_call(x.graph, aten.permute.default, x, order)
    return add_call(x.graph, aten.clone.default, permuted, memory_format=torch.contiguous_format)


def _save_channels_last(forward: Graph, backward: Graph, first_saved: int) -> list[Node]:
    """Returns the images as the backward graph has them."""
    output, images = forward.output_node(), _images(forward)
    results, all_restored = list(output.args[0]), []
    taken = {node.name: node for node in backward.find_nodes(op="placeholder")}
    start = next(node for node in backward.nodes if node.op != "placeholder")
    for position, saved in enumerate(results[first_saved:], first_saved):
        if saved not in images or results.count(saved) > 1 or saved.name not in taken:
            continue
        if not (_is_worth_turning(example := saved.meta["val"]) and example.is_contiguous()):
            continue
        order = [0, *range(2, example.ndim), 1]
        with forward.inserting_before(output):
            results[position] = _dense_permutation(saved, order)
        given, readers = taken[saved.name], [*taken[saved.name].users]
        given.meta = {**given.meta, "val": results[position].meta["val"]}
        with backward.inserting_before(start):
            restored = _dense_permutation(given, inverse(order))
        for reader in readers:
            reader.replace_input_with(given, restored)
        all_restored.append(restored)
    output.args = (tuple(results),)
    return all_restored


def _leave_hints(graph: Graph, images: set[Node]) -> None:
    for node in graph.nodes:
        if node.target in _DIFFER_IN_TRAINING:
            node.meta[HINTS] = {"training": True}
        elif node.target in _ADD_UP and node.args[0] in images:
            node.meta[HINTS] = {"has_channels_last": _is_worth_turning(node.args[0].meta["val"])}


def _is_ours_to_cut(joint: Graph) -> bool:
    """The prices are the CPU's, and a user's checkpoints or budget come first."""
    has_wishes = any(key in node.meta for node in joint.nodes for key in _WISHES)
    is_on_cpu = device_of(joint).type == "cpu"
    return is_on_cpu and not has_wishes and config.activation_memory_budget == 1


def _whole(description: Any) -> Any:
    """AOTAutograd describes each input and output, and the parts of a subclass by their whole."""
    return _whole(description.base) if hasattr(description, "base") else description


def _overwritten_inputs(joint: Graph) -> list[Node]:
    outputs = map(_whole, joint.output_node().meta["desc"])
    updated = [_whole(y.mutated_input) for y in outputs if isinstance(y, InputMutationAOTOutput)]
    return [x for x in joint.find_nodes(op="placeholder") if _whole(x.meta["desc"]) in updated]


def _trained_parameters(joint: Graph, static: Iterable[int]) -> list[Node]:
    outputs = map(_whole, joint.output_node().meta["desc"])
    trained = [_whole(y.grad_of) for y in outputs if isinstance(y, GradAOTOutput)]
    inputs = joint.find_nodes(op="placeholder")
    return [inputs[i] for i in static if _whole(inputs[i].meta["desc"]) in trained]


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    if _is_ours_to_cut(joint.graph):
        apply_masks(joint.graph)
        joint.graph.eliminate_dead_code()
        trained = _trained_parameters(joint.graph, options["static_lifetime_input_indices"] or ())
        mark_recomputation(joint.graph, num_fwd_outputs, _overwritten_inputs(joint.graph), trained)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    restored = _save_channels_last(forward.graph, backward.graph, num_fwd_outputs)
    for half, given in ((forward, []), (backward, restored)):
        _leave_hints(half.graph, _images(half.graph, given))
        half.recompile()
    return forward, backward
