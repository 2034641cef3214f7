"""Matrix products and attention."""

import math
from collections.abc import Iterator

from fusile._graph.value import Number, Value
from fusile._torch.program import Declined
from fusile._torch.rules.table import rule

rule("mm", "bmm")(lambda out, a, b: a.widened() @ b.widened())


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


def _scores(
    query: Value, key: Value, is_causal: bool, mask: Value | None, scale: float | None
) -> Value:
    scaled = query.widened() * _scale(query, scale)
    scores = scaled @ _for_each_head(key, query.shape[1]).swap(2, 3)
    if is_causal:
        rows, columns = (query.builder.arange(size) for size in scores.shape[2:])
        scores = scores.where(~(rows.reshape(rows.count, 1) < columns), -math.inf)
    return scores + scores.like(mask) if mask else scores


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
) -> Iterator[Value]:
    if dropout:
        raise Declined("it is random")
    scaled = query.widened() * _scale(query, scale)  # An attribute would have only 32 bits.
    operands = [x.widened() for x in (key, value, attn_mask) if x]
    yield scaled.apply("Attention", *operands, shape=out.shape, is_causal=is_causal, scale=1.0)

    totals = _scores(query, key, is_causal, attn_mask, scale).reduce("ReduceLogSumExp", [3])
    yield totals.where(~totals.equals(-math.inf), 0)  # For a row that is masked whole.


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
) -> tuple[Value, Value, Value]:
    if dropout:
        raise Declined("it is random")
    heads, groups = query.shape[1], key.shape[1]
    gradient = gradient.widened()
    scores = _scores(query, key, is_causal, attn_mask, scale)
    weights = (scores - log_total.reshape(*log_total.shape, 1)).apply("Exp")
    of_weights = gradient @ _for_each_head(value, heads).swap(2, 3)
    average = (gradient * result.widened()).reduce("ReduceSum", [3])
    of_scores = weights * (of_weights - average) * _scale(query, scale)
    return (
        of_scores @ _for_each_head(key, heads),
        _for_each_group(of_scores.swap(2, 3) @ query.widened(), groups),
        _for_each_group(weights.swap(2, 3) @ gradient, groups),
    )
