from typing import Any

from numpy.typing import NDArray

from fusile._errors import Error

_Array = NDArray[Any]

def open_group(
    comm: int | None, settings: tuple[int, ...], timeout: float, /
) -> tuple[object, int, int] | Error: ...
def close_group(group: object, /) -> None: ...
def refuse(subject: object, call: str, reason: str, is_unsupported: bool, /) -> Error: ...
def new_sent(group: object, /) -> object: ...
def view_sent(
    sent: object, keeper: object, /
) -> tuple[tuple[_Array, _Array | None, _Array, _Array, _Array], tuple[int, int], str]: ...
def dispatch(
    group: object,
    sent: object,
    arrays: dict[str, object],
    quant_mode: int,
    y_dtype: int,
    expert_token_nums_type: int,
    /,
) -> Error | None: ...
def combine(
    group: object,
    sent: object,
    arrays: dict[str, object],
    comm_quant_mode: int,
    norm_eps: float = ...,
    /,
) -> Error | None: ...
