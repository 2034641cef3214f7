"""The three operators that `scaled_dot_product_attention` becomes on CUDA tensors."""

import math
from collections.abc import Iterator
from typing import Any

from fusile._graph.value import Value
from fusile._torch.program import Declined
from fusile._torch.rules.table import rule

_MOST_SCORES = 1 << 22


@rule("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def masked_attention(
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    keeps_totals: bool,
    dropout: float = 0,
    is_causal: bool = False,
    shows_weights: bool = False,
    *,
    scale: float | None = None,
) -> Iterator[Value]:
    if dropout:
        raise Declined("it is random")
    if math.prod(out.shape[:3]) * key.shape[2] > _MOST_SCORES:
        raise Declined("PyTorch's kernel is quicker at this size, and stores no scores")
    operands = [x for x in (key, value, mask) if x]
    scaling: dict[str, Any] = {} if scale is None else {"scale": float(scale)}
    yield query.apply("Attention", *operands, shape=out.shape, is_causal=is_causal, **scaling)
    raise Declined("its other results are for PyTorch's own backward kernel")


@rule("_scaled_dot_product_flash_attention")
def flash_attention(
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0,
    is_causal: bool = False,
    shows_weights: bool = False,
    *,
    scale: float | None = None,
) -> Iterator[Value]:
    hidden = None
    if is_causal and query.shape[2] != key.shape[2]:  # This one lines up the last query and key.
        rows, columns = (query.builder.arange(x.shape[2]) for x in (query, key))
        hidden = rows.reshape(rows.count, 1) + (key.shape[2] - query.shape[2]) < columns
    mask = hidden and ~hidden
    results: Iterator[Value] = masked_attention(
        out, query, key, value, mask, False, dropout, is_causal and not mask, scale=scale
    )
    return results
