from collections.abc import Mapping
from typing import Any, Self

from numpy.typing import NDArray

_PortFields = tuple[str, str | None, tuple[int | str | None, ...] | None, bool]

version: str

def stats() -> dict[str, int]: ...

class Model:
    def __new__(
        cls, source: bytes | bytearray | memoryview, is_path: bool, settings: dict[bytes, bytes], /
    ) -> Self: ...
    def run(self, inputs: Mapping[str, object], /) -> dict[str, NDArray[Any]]: ...
    def _input_ports(self) -> tuple[_PortFields, ...]: ...
    def _output_ports(self) -> tuple[_PortFields, ...]: ...
