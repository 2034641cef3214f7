"""SciPy's common special functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fusile._jit.dispatch import RULES, rule
from fusile._jit.promotion import inexact, real, widened
from fusile._jit.tracer import Tracer, apply


def _times(log: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.where((x == 0) & (y == y), 0, x * log(y))


def _logit(p: Any) -> Any:
    """Near a half, the quotient is near 1, and its logarithm would lose digits."""
    lean = 2 * p - 1
    return np.where(abs(lean) < 0.4, np.log1p(lean) - np.log1p(-lean), np.log(p / (1 - p)))


FORMULAS: dict[str, Callable[..., Any]] = {
    "entr": lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
    "erfinv": partial(apply, "hfusion.erfinv"),
    "expit": partial(apply, "Sigmoid"),
    "gammaln": lambda x: np.where(np.isinf(x), x, apply("hfusion.lgamma", x)),
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "logit": _logit,
    "ndtr": lambda x: 0.5 * apply("hfusion.erfc", x * -math.sqrt(0.5)),
    "xlog1py": _times(np.log1p),
    "xlogy": _times(np.log),
}


def _less_largest(x: Any, axis: Any) -> tuple[Any, Any]:
    """An infinite largest is not subtracted."""
    largest = x.max(axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    return x - shift, shift


def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(real(x) - real(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _less_largest(real(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Terms that equal the largest are counted apart, so the others keep their digits."""
    shifted, shift = _less_largest(np.atleast_1d(inexact(real(a))), axis)
    ties = (shifted == 0).sum(axis, shifted.dtype, keepdims=True)
    rest = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis, keepdims=True)
    total = np.where(ties > 0, np.log1p(rest / ties) + np.log(ties), np.log(rest)) + shift
    return total if keepdims else total.squeeze(axis).copy()[()]


RULES.update({f"scipy.special.{f.__name__}": f for f in (softmax, log_softmax, logsumexp)})


@rule("i0")
def i0(x: Tracer) -> Any:
    wide = inexact(real(x))
    return apply("hfusion.cyl_bessel_i0", widened(wide)).astype(wide.dtype)[...].copy()
