"""Matrix products and attention."""

import math
from collections.abc import Iterator

from fusile._graph.value import Number, Value
from fusile._torch.program import Declined
from fusile._torch.rules.table import rule

rule("mm", "bmm", "mv")(lambda out, a, b: a.widened() @ b.widened())


@rule("addmm")
def addmm(
    out: Value, bias: Value, a: Value, b: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    product = a.widened() @ b.widened()
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # Even a NaN in the bias is then ignored.
        return product
    return product + (bias.widened() if beta == 1 else bias.widened() * beta)


def _for_each_head(x: Value, heads: int) -> Value:
    """Repeats keys or values that groups of heads share."""
    batch, groups, *matrix = x.shape
    if groups == heads:
        return x.widened()
    shared = x.widened().reshape(batch, groups, 1, *matrix)
    return shared.expand(batch, groups, heads // groups, *matrix).reshape(batch, heads, *matrix)


def _for_each_group(gradient: Value, groups: int) -> Value:
    batch, heads, *matrix = gradient.shape
    if groups == heads:
        return gradient
    return gradient.reshape(batch, groups, heads // groups, *matrix).reduce("ReduceSum", [2])


def _scale(query: Value, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[3]) if scale is None else scale


def _operands(query: Value, key: Value, value: Value, scale: float | None) -> list[Value]:
    heads = query.shape[1]
    scaled = query.widened() * _scale(query, scale)  # An attribute would have only 32 bits.
    return [scaled, _for_each_head(key, heads), _for_each_head(value, heads)]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
    training: bool = False,
) -> Iterator[Value]:
    if dropout:
        raise Declined("it is random")
    scaled, *others = _operands(query, key, value, scale)
    masks = [scaled.like(attn_mask)] if attn_mask else []
    if not training:
        shared = key.widened(), value.widened(), *masks
        yield scaled.apply("Attention", *shared, shape=out.shape, is_causal=is_causal, scale=1.0)
    results = (scaled.dtype, out.shape), (scaled.dtype, (*out.shape[:3], 1))
    both = scaled.apply_for_several(
        "aten.attention", *others, *masks, results=results, is_causal=is_causal
    )
    yield from both if training else both[1:]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    out: Value,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    log_total: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, ...]:
    if dropout:
        raise Declined("it is random")
    scaled, *others = _operands(query, key, value, scale)
    gradient = gradient.widened()
    average = (gradient * result.widened()).reduce("ReduceSum", [3])
    of_scaled, *of_others = scaled.apply_for_several(
        "aten.attention_backward",
        *others,
        *(gradient, log_total.reshape(*average.shape), average),
        *([scaled.like(attn_mask)] if attn_mask else []),
        results=[(x.dtype, x.shape) for x in (scaled, *others)],
        is_causal=is_causal,
    )
    return of_scaled * _scale(query, scale), *(_for_each_group(x, key.shape[1]) for x in of_others)
