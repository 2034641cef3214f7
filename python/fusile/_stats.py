"""The totals of the process: the library's, and the one that only Python knows."""

from threading import Lock

from fusile import _native

_fallback_ops = 0
_lock = Lock()


def count_fallback() -> None:
    global _fallback_ops
    with _lock:
        _fallback_ops += 1


def stats() -> dict[str, int]:
    """Totals for this process.

    They are kernels_compiled, kernels_run, interpreted_ops, plans_built and fallback_ops.
    """
    return {**_native.stats(), "fallback_ops": _fallback_ops}
