"""What the Array API standard lets a program ask about the library."""

from numweft import _core
from numweft._core import Device, DType

STANDARD_DTYPES = [
    _core.bool_,
    *(_core.int8, _core.int16, _core.int32, _core.int64),
    *(_core.uint8, _core.uint16, _core.uint32, _core.uint64),
    *(_core.float32, _core.float64, _core.complex64, _core.complex128),
]


class NamespaceInfo:
    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        return _core.default_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(_core.devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """They are the same on every device."""
        real = _core.default_dtype()
        return {
            "real floating": real,
            "complex floating": _core.result_type(real, 1j),
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes that the device holds."""
        return {
            dtype.name: dtype
            for dtype in STANDARD_DTYPES
            if _core.holds_dtype(device or _core.default_device(), dtype)
            and (kind is None or _core.isdtype(dtype, kind))
        }


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()
