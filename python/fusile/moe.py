"""Mixture of experts across processes: dispatch and combine, on MPI.

group = fusile.moe.Group(moe_expert_num=256, hidden=7168, max_tokens=128, top_k=8)
sent = group.dispatch(x, expert_ids)
y = group.combine(run_experts(sent.expand_x, sent.expert_token_nums), sent, expert_scales)
"""

import numbers
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile import _native
from fusile._arrays import dtype_named
from fusile._errors import Error, UnsupportedError

try:
    import fusile._moe as _moe
except ImportError as error:
    raise ImportError(
        "fusile.moe needs MPI. Install it (on Debian or Ubuntu: apt install libopenmpi-dev), and "
        f"then build Fusile from source again (pip install --force-reinstall .). [{error}]"
    ) from error

__all__ = ["Group", "Normalized", "Sent"]

_Result = TypeVar("_Result")


class _Lease:
    """The memory of one dispatch. It goes back to its group's spares with the last array on it."""

    def __init__(self, memory: object, spares: list[object]) -> None:
        self.memory, self.spares = memory, spares

    def __del__(self) -> None:
        self.spares.append(self.memory)


@dataclass(frozen=True, eq=False)
class Sent:
    """What a dispatch brought to this rank: rows by local expert, then source rank, then token."""

    expand_x: NDArray[Any]
    dynamic_scales: NDArray[Any] | None
    expert_token_nums: NDArray[np.int64]
    ep_recv_count: NDArray[np.int32]
    assist_info_for_combine: NDArray[np.int32]
    _lease: _Lease = field(repr=False)
    _shape: tuple[int, int] = field(repr=False)
    _dtype: np.dtype[Any] = field(repr=False)


class Normalized(NamedTuple):
    y: NDArray[Any]
    rstd: NDArray[np.float32]
    x: NDArray[Any]


class _CombineOptions(TypedDict, total=False):
    """The arrays are in the order of the native module."""

    x_active_mask: object
    shared_expert_x: object
    ori_x: object
    const_expert_alpha_1: object
    const_expert_alpha_2: object
    const_expert_v: object
    comm_quant_mode: int


class Group:
    """Ranks that share a layer's experts. All make the same calls, in the same order.

    `comm` is an mpi4py communicator, or None for the world. `timeout` is in seconds.
    """

    rank: int
    world_size: int

    def __init__(
        self,
        *,
        moe_expert_num: int,
        hidden: int,
        max_tokens: int,
        top_k: int,
        shared_expert_num: int = 1,
        shared_expert_rank_num: int = 0,
        zero_expert_num: int = 0,
        copy_expert_num: int = 0,
        const_expert_num: int = 0,
        comm: Any = None,
        timeout: float = 300,
        comm_alg: str = "",
        tp_world_size: int = 0,
    ) -> None:
        if comm is not None and not hasattr(comm, "py2f"):
            raise Error(f"comm is a {type(comm).__name__}; expected an mpi4py communicator")
        comm_number = None if comm is None else comm.py2f()

        def open_group() -> tuple[object, int, int] | Error:
            if _integers(tp_world_size=tp_world_size)[0] not in (0, 1):
                raise UnsupportedError(f"tp_world_size is {tp_world_size}; expected 0 or 1")
            if not _real("timeout", timeout) > 0:
                raise Error(f"timeout is {timeout}; expected a positive number of seconds")
            settings = _integers(
                moe_expert_num=moe_expert_num,
                hidden=hidden,
                max_tokens=max_tokens,
                top_k=top_k,
                shared_expert_num=shared_expert_num,
                shared_expert_rank_num=shared_expert_rank_num,
                zero_expert_num=zero_expert_num,
                copy_expert_num=copy_expert_num,
                const_expert_num=const_expert_num,
            )
            return _moe.open_group(comm_number, settings, timeout)

        self._group, self.rank, self.world_size = _on_every_rank(comm_number, "open", open_group)
        self._spares: list[object] = []
        self._lock = threading.Lock()

    def dispatch(
        self,
        x: object,
        expert_ids: object,
        *,
        scales: object = None,
        x_active_mask: object = None,
        quant_mode: int = 0,
        y_dtype: DTypeLike | None = None,
        expert_token_nums_type: int = 1,
    ) -> Sent:
        """Sends each token to the ranks of its experts, and returns the rows that came here."""

        def dispatch() -> Sent | Error:
            modes = _integers(
                quant_mode=quant_mode,
                y_dtype=_dtype_number(y_dtype),
                expert_token_nums_type=expert_token_nums_type,
            )
            memory = self._spares.pop() if self._spares else _moe.new_sent(self._group)
            lease = _Lease(memory, self._spares)
            arrays = {
                "x": x,
                "expert_ids": expert_ids,
                "scales": scales,
                "x_active_mask": x_active_mask,
            }
            if failure := _moe.dispatch(self._group, memory, arrays, *modes):
                return failure
            views, shape, dtype_name = _moe.view_sent(memory, lease)
            return Sent(*views, lease, shape, np.dtype(dtype_name))

        return self._call("dispatch", dispatch)

    def combine(
        self,
        expert_out: object,
        sent: Sent,
        expert_scales: object = None,
        **options: Unpack[_CombineOptions],
    ) -> NDArray[Any]:
        """Returns the experts' rows to their tokens, and gives each token's weighted sum."""

        def combine() -> NDArray[Any] | Error:
            arrays, mode = _combine_inputs(expert_out, sent, expert_scales, options)
            arrays["x"] = x = np.empty(sent._shape, sent._dtype)
            return _moe.combine(self._group, sent._lease.memory, arrays, mode) or x

        return self._call("combine", combine)

    def combine_add_rms_norm(
        self,
        expert_out: object,
        sent: Sent,
        expert_scales: object = None,
        residual_x: object = None,
        gamma: object = None,
        norm_eps: float = 1e-6,
        **options: Unpack[_CombineOptions],
    ) -> Normalized:
        """`x` is combine's sum plus `residual_x`, and `y` is the RMS norm of that."""

        def combine() -> Normalized | Error:
            arrays, mode = _combine_inputs(expert_out, sent, expert_scales, options)
            tokens, hidden = sent._shape
            rows = (tokens, 1) if getattr(residual_x, "ndim", 2) == 3 else (tokens,)
            x, y = (np.empty((*rows, hidden), sent._dtype) for _ in range(2))
            rstd = np.empty((*rows, 1), np.float32)
            arrays |= {"x": x, "residual_x": residual_x, "gamma": gamma, "y": y, "rstd": rstd}
            epsilon = _real("norm_eps", norm_eps)
            failure = _moe.combine(self._group, sent._lease.memory, arrays, mode, epsilon)
            return failure or Normalized(y, rstd, x)

        return self._call("combine", combine)

    def close(self) -> None:
        """Releases the shared memory. Arrays from the group stay valid."""
        with self._lock:
            group, self._group = self._group, None
            self._spares.clear()
            if group is not None:
                _moe.close_group(group)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: str, work: Callable[[], _Result | Error]) -> _Result:
        with self._lock:
            if self._group is None:
                raise Error("the group is closed")
            return _on_every_rank(self._group, call, work)


def _on_every_rank(subject: object, call: str, work: Callable[[], _Result | Error]) -> _Result:
    """`work` returns a failure that all ranks know of. Of one that it raises, they must be told."""
    try:
        outcome = work()
    except Exception as error:
        reason = str(error) if isinstance(error, Error) else repr(error)
        raise _moe.refuse(subject, call, reason, isinstance(error, UnsupportedError)) from error
    if isinstance(outcome, BaseException):  # Ctrl-C may have taken the place of the Error.
        raise outcome
    return outcome


def _combine_inputs(
    expert_out: object, sent: Sent, expert_scales: object, options: _CombineOptions
) -> tuple[dict[str, object], int]:
    if not isinstance(sent, Sent):
        raise Error(f"sent is a {type(sent).__name__}; expected the result of dispatch")
    known = list(_CombineOptions.__annotations__)
    for name in options.keys() - known:
        raise Error(f"unknown keyword {name!r}; expected one of: {', '.join(known)}")
    arrays = {"expert_out": expert_out, "expert_scales": expert_scales}
    arrays |= dict.fromkeys(known) | options
    del arrays["comm_quant_mode"]
    return arrays, _integers(comm_quant_mode=options.get("comm_quant_mode", 0))[0]


def _integers(**values: Any) -> tuple[int, ...]:
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or abs(int(value)) >= 1 << 31:
            raise Error(f"{name} is {value!r}; expected a 32-bit integer")
    return tuple(map(int, values.values()))


def _real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise Error(f"{name} is {value!r}; expected a number")
    return float(value)


def _dtype_number(dtype: DTypeLike | None) -> int:
    if dtype is None:
        return 0
    try:
        example = np.empty(0, dtype_named(dtype) if isinstance(dtype, str) else dtype)
    except TypeError as error:
        raise Error(f"y_dtype: {error}") from error
    return _native.dtype_number("y_dtype", example)
