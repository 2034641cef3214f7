"""Loading a model, and what it declares."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusile import _native
from fusile._arrays import dtype_named
from fusile._errors import Error

_Path = str | os.PathLike[str]
_Shape = tuple[int | str | None, ...]


class Port(NamedTuple):
    """An input or output as the model declares it. None stands for what it leaves open."""

    name: str
    dtype: np.dtype[Any] | None
    shape: _Shape | None
    """For each axis its extent, or the name of a dimension that varies."""
    optional: bool
    """Whether the input has a default value."""


class Metadata(NamedTuple):
    """What a file says about its model. The names are ONNX Runtime's."""

    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _port(name: str, dtype: str | None, shape: _Shape | None, optional: bool) -> Port:
    return Port(name, dtype_named(dtype) if dtype else None, shape, optional)


def _refuse_unknown(role: str, given: Iterable[str], names: list[str]) -> None:
    for name in given:
        if name not in names:
            raise Error(f"there is no {role} {name!r}; expected one of {names}")


def _indices(role: str, given: Collection[str], ports: tuple[Port, ...]) -> NDArray[np.uintp]:
    names = [port.name for port in ports]
    _refuse_unknown(role, given, names)
    return np.array([*map(names.index, given)], np.uintp)


def _in_order(role: str, arrays: Mapping[str, object], ports: tuple[Port, ...]) -> list[object]:
    names = [port.name for port in ports]
    _refuse_unknown(role, arrays, names)
    for port in ports:
        if arrays.get(port.name) is None and not port.optional:
            raise Error(f"{role} {port.name!r} is missing")
    return [arrays.get(name) for name in names]


class State(_native.State):
    """Outputs that are the next run's inputs, made by `Model.state`. It is for one thread."""

    __module__ = "fusile"

    def __init__(self, model: "Model", carries: NDArray[np.uintp], /) -> None:
        self._carries = {model.outputs[o].name: n for n, (_, o) in enumerate(carries)}
        self._carries |= {model.inputs[i].name: n for n, (i, _) in enumerate(carries)}

    def __getitem__(self, name: str, /) -> NDArray[Any]:
        """A copy of a carried value, by the name of its input or its output."""
        _refuse_unknown("carried value", [name], [*self._carries])
        return self._read(self._carries[name])


class Model(_native.Model):
    """A model, made by `load`. It compiles as it meets new shapes, and threads may share it."""

    __module__ = "fusile"

    def __init__(self, _source: object, _form: object, settings: dict[bytes, bytes], /) -> None:
        self._settings = settings
        self._inputs = tuple(_port(*fields) for fields in self._input_ports())
        self._outputs = tuple(_port(*fields) for fields in self._output_ports())

    def __reduce__(self) -> tuple[object, ...]:
        """The model as it is in memory. Options that were not set are decided where it arrives."""
        return type(self), (self._snapshot(), "snapshot", self._settings), self.__dict__

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs, in the model's order."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs, in the model's order."""
        return self._outputs

    @property
    def metadata(self) -> Metadata:
        fields = self._metadata()
        return Metadata(*fields[:7], dict(fields[7]))

    def select(self, outputs: Iterable[str], /) -> "Model":
        """A model that computes only these outputs, and shares this one's weights."""
        wanted = _indices("output", dict.fromkeys(outputs), self.outputs)
        return type(self)(self, wanted, self._settings)

    def state(self, carried: Mapping[str, str], /) -> State:
        """A state in which each of these inputs takes the last run's value of its output."""
        inputs = _indices("input", carried, self.inputs)
        outputs = _indices("output", carried.values(), self.outputs)
        return State(self, np.stack([inputs, outputs], axis=1))

    def explain(self, inputs: Mapping[str, object], /) -> str:
        """Describes the kernels for such inputs, and the reason for each boundary."""
        return self._use_tool("explain", inputs)[0]

    def check(self, inputs: Mapping[str, object], /) -> str:
        """Compares the kernels with the reference interpreter, and raises if they differ."""
        report, passed = self._use_tool("check", inputs)
        if not passed:
            raise Error(report)
        return report

    def export(
        self,
        inputs: Mapping[str, object],
        folder: _Path,
        /,
        *,
        dims: Mapping[str, tuple[int, int]] | None = None,
        prefix: str | None = None,
    ) -> None:
        """Writes source code that runs the model on such inputs, and builds without Fusile.

        `dims` leaves dimensions open, each from its least size to its greatest.
        """
        ranges = tuple(_encode_range(name, bounds) for name, bounds in (dims or {}).items())
        self._use_tool("export", inputs, _encode("the folder", os.fspath(folder)), prefix, ranges)

    def enqueue(
        self, inputs: Mapping[str, object], outputs: Mapping[str, object], stream: int = 0
    ) -> None:
        """Puts a run on a CUDA stream, given by its handle. It writes to the `outputs`."""
        self._run_into(
            (*_in_order("input", inputs, self.inputs), *_in_order("output", outputs, self.outputs)),
            stream,
        )

    def synchronize(self, stream: int = 0) -> None:
        """Waits for a CUDA stream that the model has run on."""
        self._synchronize(stream)

    def __repr__(self) -> str:
        inputs = ", ".join(port.name for port in self.inputs)
        outputs = ", ".join(port.name for port in self.outputs)
        return f"<fusile.Model ({inputs}) -> ({outputs})>"


def _encode(what: str, value: int | _Path) -> bytes:
    text = os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
    if b"\0" in text:
        raise Error(f"{what} contains a null character")
    return text


def _encode_range(name: str, bounds: tuple[int, int]) -> tuple[bytes, int, int]:
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise Error(f"dimension {name!r}: found {bounds!r}; expected (least, greatest)")
    return _encode("a dimension's name", name), *bounds


def encode_options(options: Mapping[str, int | _Path | None]) -> dict[bytes, bytes]:
    return {name.encode(): _encode(name, v) for name, v in options.items() if v is not None}


def load(
    path_or_bytes: _Path | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    fast: bool | None = None,
    strict: bool | None = None,
    precision: str | None = None,
    target: str | None = None,
    isa: str | None = None,
    compile: str | None = None,
    cc: _Path | None = None,
    cache_dir: _Path | None = None,
    entry: str | None = None,
    grid: int | str | tuple[int, ...] | None = None,
    output_mode: str | None = None,
    flatten_mode: str | None = None,
    chip: str | None = None,
    blocks: int | None = None,
    mm_map_mode: str | None = None,
    where_revision: str | None = None,
) -> Model:
    """Loads an ONNX or MLIR model from a file, or from the bytes of one.

    An option left as None takes its value from the environment, or else its default.
    """
    if isinstance(grid, tuple | list):
        grid = ",".join(map(str, grid))
    settings = encode_options({n: v for n, v in locals().items() if n != "path_or_bytes"})
    if isinstance(path_or_bytes, str | os.PathLike):
        return Model(_encode("the path", path_or_bytes), "path", settings)
    return Model(path_or_bytes, "content", settings)
