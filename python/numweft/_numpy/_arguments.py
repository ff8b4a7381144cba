"""How NumPy's functions take their arguments, and give their results."""

import operator
from collections.abc import Sequence
from typing import Any

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor

DTypeLike = nw.DType | str
DeviceLike = nw.Device | str
Axes = int | Sequence[int]
# An argument or a result whose form depends on the other arguments.
Varying = Any


def is_floating(x: Tensor) -> bool:
    return nw.isdtype(x.dtype, ("real floating", "complex floating"))


def is_complex(x: Tensor) -> bool:
    return nw.isdtype(x.dtype, "complex floating")


def widest_float(x: Tensor) -> nw.DType:
    return nw.float64 if nw.holds_dtype(x.device, nw.float64) else nw.float32


def tensor(x: ArrayLike) -> Tensor:
    return x if isinstance(x, Tensor) else nw.asarray(x)


def beside(x: ArrayLike, *others: object) -> Tensor:
    """`x` on the device of the arrays among `others`. Python's floats take their precision."""
    if isinstance(x, Tensor):
        return x
    given = [each for each in others if isinstance(each, Tensor)]
    if not given:
        return nw.asarray(x)
    floats = [nw.finfo(each.dtype).dtype for each in given if is_floating(each)]
    found = nw.asarray(x, device="cpu" if type(x) in (float, complex) else given[0].device)
    if floats and is_floating(found) and not hasattr(x, "dtype"):
        dtype = nw.result_type(*floats, nw.complex64 if is_complex(found) else nw.float32)
        return nw.asarray(x, dtype, device=given[0].device)
    return found.to_device(given[0].device)


def tensors(*objects: ArrayLike) -> list[Tensor]:
    found = [x for x in objects if isinstance(x, Tensor)]
    if len(found) == len(objects):
        return found
    kinds = {(x.dtype, x.device): x for x in found}.values()
    return [beside(x, *kinds) for x in objects]


def operands(*objects: ArrayLike) -> list[Any]:
    """As `tensors`, but numbers stay weak beside an array."""
    if all(isinstance(x, (int, float, complex)) for x in objects):
        return tensors(*objects)
    return [
        x if isinstance(x, (Tensor, int, float, complex)) else beside(x, *objects) for x in objects
    ]


def flat(x: ArrayLike) -> Tensor:
    return tensor(x).reshape(-1)


def along(x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """The array and the axis, where None stands for the only axis of the flattened array."""
    return (flat(x), 0) if axis is None else (tensor(x), axis)


def axis_of(name: str, axis: int, ndim: int) -> int:
    """Counted from the front."""
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}: axis {axis} is out of range for {ndim} dimensions")
    return operator.index(axis) % ndim


def at_axis(axis: int, index: Varying) -> Varying:
    """The subscript that applies `index` to one axis, which is counted from the front."""
    return (*[slice(None)] * axis, index)


def integers_of(given: Varying) -> list[int]:
    """Of one integer, or of several."""
    is_several = hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0
    return [operator.index(each) for each in (given if is_several else [given])]


def cast(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x if dtype is None else x.astype(dtype, copy=False)


def into(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise TypeError(f"out: must be a Tensor, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"out: has shape {out.shape}, but the result has {result.shape}")
    nw.copyto(out, result)
    return out


def in_place(name: str, x: object) -> Tensor:
    """Refuses what would be copied, and so would not change."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: writes to a Tensor, not to a {type(x).__name__}")
    return x


def require(name: str, parameter: str, word: object, *words: object) -> None:
    if word not in words:
        choices = ", ".join(map(repr, words))
        raise ValueError(f"{name}: {parameter} is {word!r}, but must be one of {choices}")
