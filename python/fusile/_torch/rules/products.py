"""Matrix products and attention."""

import math

from fusile._torch.rules.table import rule
from fusile._torch.value import Declined, Number, Value, positions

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
    query: Value,
    key: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> Value:
    if dropout:
        raise Declined("it is random")
    scores = query.widened() @ _for_each_head(key, query.shape[1]).swap(2, 3) * _scale(query, scale)
    if is_causal:
        rows, columns = (positions(query.program, size) for size in scores.shape[2:])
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
) -> tuple[Value, Value]:
    """Unlike softmax, it gives zeros for a row that is masked whole."""
    scores = _scores(query, key, dropout, is_causal, attn_mask, scale)
    top = scores.reduce("ReduceMax", [3])
    top = top.where(~top.equals(-math.inf), 0)
    weights = (scores - top).map("Exp")
    total = weights.reduce("ReduceSum", [3])
    total = total.where(~total.equals(0), 1)
    mixed = (weights * total.map("Reciprocal")) @ _for_each_head(value, query.shape[1])
    return mixed, top + total.map("Log")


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
    heads, groups = query.shape[1], key.shape[1]
    gradient = gradient.widened()
    scores = _scores(query, key, dropout, is_causal, attn_mask, scale)
    weights = (scores - log_total.reshape(*log_total.shape, 1)).map("Exp")
    of_weights = gradient @ _for_each_head(value, heads).swap(2, 3)
    average = (gradient * result.widened()).reduce("ReduceSum", [3])
    of_scores = weights * (of_weights - average) * _scale(query, scale)
    return (
        of_scores @ _for_each_head(key, heads),
        _for_each_group(of_scores.swap(2, 3) @ query.widened(), groups),
        _for_each_group(weights.swap(2, 3) @ gradient, groups),
    )
