"""The enums of the HFusion dialect of MLIR, with its numbers and names.

RoundMode.RINT is 0, and so are RoundMode(0), RoundMode["RINT"] and RoundMode("rint").
"""

from enum import IntEnum
from typing import Self

from fusile import _native

_TYPES = _native.enums()
__all__ = [*_TYPES]


class _DialectEnum(IntEnum):
    """Calling one of these with a name or a mnemonic, in any case, gives that member."""

    @property
    def mnemonic(self) -> str:
        """How program text spells the member."""
        return _TYPES[type(self).__name__][self.name][1]

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str) or "\0" in value:
            return None
        number = _native.enum_value(list(_TYPES).index(cls.__name__), value)
        return None if number < 0 else cls(number)


def _define(name: str) -> type[_DialectEnum]:
    members = {member: number for member, (number, _) in _TYPES[name].items()}
    return _DialectEnum(name, members, module=__name__)  # type: ignore[call-arg, arg-type, return-value]


UnaryFn = _define("UnaryFn")
BinaryFn = _define("BinaryFn")
CompareFn = _define("CompareFn")
TernaryFn = _define("TernaryFn")
TypeFn = _define("TypeFn")
RoundMode = _define("RoundMode")
UnsignedMode = _define("UnsignedMode")
AtomicKind = _define("AtomicKind")
ReduceWithIndexKind = _define("ReduceWithIndexKind")
FusionKind = _define("FusionKind")
FlattenMode = _define("FlattenMode")
OutputMode = _define("OutputMode")
CastMode = _define("CastMode")
TaylerMode = _define("TaylerMode")
MmMapMode = _define("MmMapMode")
PaddingOption = _define("PaddingOption")
CacheModifier = _define("CacheModifier")
EvictionPolicy = _define("EvictionPolicy")
