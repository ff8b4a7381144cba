"""NumPy's ways to make arrays: from objects, files and formulas, and as grids and windows."""

import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor, _numpy
from numweft._numpy import _arguments
from numweft._numpy._arguments import (
    DeviceLike,
    DTypeLike,
    Varying,
    beside,
    cast,
    is_floating,
    tensor,
    tensors,
    widest_float,
)
from numweft._numpy._shapes import _at_least, isfortran, transpose


def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: DeviceLike | None = None,
) -> Tensor:
    """`asarray` that copies by default. The copy is row-major unless `order` is "F"."""
    _arguments.require("array", "order", order, "K", "A", "C", "F", None)
    x = _at_least(ndmin, nw.asarray(object, dtype, device=device, copy=copy))
    if order not in ("C", "F"):
        return x
    ordered = nw.ascontiguousarray(x) if order == "C" else asfortranarray(x)
    if copy is False and ordered.strides != x.strides:
        raise ValueError(f'array: order "{order}" needs a copy, but copy is False')
    return ordered


def asanyarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`asarray`, since arrays have no subclasses."""
    return array(a, dtype, copy=copy, order=order, device=device)


def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """The array if it is column-major, or else a copy that is."""
    return transpose(nw.ascontiguousarray(transpose(_at_least(1, nw.asarray(a, dtype)))))


def asarray_chkfinite(
    a: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None
) -> Tensor:
    """`asarray` that refuses NaN and infinities. It waits for the device."""
    x = asanyarray(a, dtype, order)
    if not nw.all(nw.isfinite(x)):
        raise ValueError("asarray_chkfinite: the array holds an infinity or NaN")
    return x


def require(
    a: ArrayLike, dtype: DTypeLike | None = None, requirements: Iterable[str] | None = None
) -> Tensor:
    """The array, or a copy if it lacks a layout: "C" or "F". "O" and "W" always copy."""
    flags = {"C" if each == "CONTIGUOUS" else each[0].upper() for each in requirements or ()}
    if flags - set("CFAWOE") or flags >= {"C", "F"}:
        raise ValueError(f"require: cannot meet the requirements {requirements!r}")
    order = "C" if "C" in flags else "F" if "F" in flags else None
    return array(a, dtype, copy=True if flags & {"O", "W"} else None, order=order)


def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Tensor:
    """A copy. It is column-major for the order "F", and for "K" and "A" if the array is."""
    _arguments.require("copy", "order", order, "K", "A", "C", "F")
    x = tensor(a)
    is_column_major = order == "F" or (order != "C" and isfortran(x))
    return transpose(transpose(x).copy()) if is_column_major else x.copy()


def identity(n: int, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Tensor:
    """The square matrix with ones on its diagonal."""
    return nw.eye(n, dtype=dtype, device=device)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """A matrix with ones up to diagonal k, and zeros above."""
    one = nw.ones((), dtype, device=device)
    return nw.tril(nw.broadcast_to(one, (N, N if M is None else M)), k)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of N powers for each element of a vector, from the highest power down."""
    points = tensor(x)
    return _numpy.vander(points, points.size if N is None else N, increasing)


def _progression(
    make: Callable[[Tensor, Tensor], Tensor],
    ends: tuple[ArrayLike, ArrayLike],
    dtype: DTypeLike | None,
    axis: int,
    device: DeviceLike | None,
) -> Tensor:
    """Exponents magnify rounding, so the ends get all the digits that the device has."""
    given = tensors(*(x if device is None else nw.asarray(x, device=device) for x in ends))
    floats = [x.dtype for x in given if is_floating(x)] or [nw.default_dtype()]
    wanted = nw.result_type(*floats) if dtype is None else nw.result_type(dtype)
    wide = nw.result_type(widest_float(given[0]), wanted, *floats)
    start, stop = (nw.asarray(x, wide, device=given[0].device) for x in ends)
    return nw.moveaxis(cast(make(start, stop), wanted), 0, axis)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`."""

    def make(first: Tensor, last: Tensor) -> Tensor:
        return _numpy.logspace(first, last, num, beside(base, first), endpoint)

    return _progression(make, (start, stop), dtype, axis, device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """A geometric progression from start to stop."""

    def make(first: Tensor, last: Tensor) -> Tensor:
        return _numpy.geomspace(first, last, num, endpoint)

    return _progression(make, (start, stop), dtype, axis, device)


def bartlett(M: int, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """The triangular window of M points."""
    return _numpy.bartlett(M, dtype, device)


def blackman(M: int, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """Blackman's window of M points."""
    return _numpy.blackman(M, dtype, device)


def hamming(M: int, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """Hamming's window of M points."""
    return _numpy.hamming(M, dtype, device)


def hanning(M: int, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """Hann's window of M points, a raised cosine."""
    return _numpy.hanning(M, dtype, device)


def kaiser(
    M: int, beta: float, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Kaiser's window of M points, which narrows as beta grows."""
    return _numpy.kaiser(M, beta, dtype, device)


def _open_grid(vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views in which each vector runs along an axis of its own."""
    axes = range(len(vectors))
    return tuple(nw.expand_dims(vectors[d], [other for other in axes if other != d]) for d in axes)


def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = nw.int64,
    sparse: bool = False,
    *,
    device: DeviceLike | None = None,
) -> Varying:
    """Each element's index along each axis of a shape. `sparse` leaves them to broadcast."""
    grid = _open_grid([nw.arange(n, dtype=dtype, device=device) for n in dimensions])
    if sparse:
        return grid
    return nw.stack(nw.broadcast_arrays(*grid)) if grid else nw.empty(0, dtype, device=device)


def ix_(*arguments: ArrayLike) -> tuple[Tensor, ...]:
    """The subscript that selects every combination of some positions or masks."""
    vectors = tensors(*arguments)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("ix_: takes vectors")
    return _open_grid(
        [
            nw.nonzero(x)[0] if x.dtype == nw.bool_ else x if x.size else x.astype(nw.int64)
            for x in vectors
        ]
    )


def _range_of(part: slice, device: DeviceLike | None = None) -> Tensor:
    """An imaginary step is a count of points, of which `stop` is the last."""
    start, step = part.start or 0, 1 if part.step is None else part.step
    if isinstance(step, complex):
        return nw.linspace(start, part.stop, int(abs(step)), device=device)
    return nw.arange(start, part.stop, step, device=device)


class _Grid:
    def __init__(self, sparse: bool, doc: str) -> None:
        self._sparse, self.__doc__ = sparse, doc

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Varying:
        if isinstance(key, slice):
            return _range_of(key)
        vectors = [_range_of(part) for part in key]
        grid = _open_grid([cast(x, nw.result_type(*vectors)) for x in vectors])
        return grid if self._sparse else nw.stack(nw.broadcast_arrays(*grid))


class _Joiner:
    def __init__(self, directive: str, doc: str) -> None:
        self._directive, self.__doc__ = directive, doc

    def __getitem__(self, key: Varying) -> Tensor:
        items = list(key) if isinstance(key, tuple) else [key]
        # The axis, the least rank, and where the axes of an array of a lower rank go.
        numbers = [int(each) for each in self._directive.split(",")]
        if isinstance(items[0], str):
            given = [int(each) for each in items.pop(0).split(",")]
            numbers[: len(given)] = given
        axis, rank, place = numbers
        device = next((x.device for x in items if isinstance(x, Tensor)), None)
        items = [_range_of(x, device) if isinstance(x, slice) else x for x in items]
        arrays = tensors(*items)
        weak = [x if type(x) in (int, float) else y for x, y in zip(items, arrays, strict=True)]
        dtype = nw.result_type(*(weak if any(isinstance(x, Tensor) for x in weak) else arrays))
        parts = []
        for item, x in zip(weak, arrays, strict=True):
            lacking = max(rank - x.ndim, 0)
            before = (place if place >= 0 else place + lacking + 1) if lacking else 0
            shape = (1,) * min(before, lacking) + x.shape + (1,) * (lacking - before)
            parts.append(nw.asarray(item, dtype, device=x.device).reshape(shape))
        return nw.concat(parts, axis)


class _Subscript:
    def __init__(self, as_tuple: bool, doc: str) -> None:
        self._as_tuple, self.__doc__ = as_tuple, doc

    def __getitem__(self, key: Varying) -> Varying:
        return (key,) if self._as_tuple and not isinstance(key, tuple) else key


mgrid = _Grid(False, "`mgrid[0:4, 0:1:5j]` stacks the coordinates of every point of a grid.")
ogrid = _Grid(True, "As `mgrid`, but it gives vectors that broadcast to the grid.")
r_ = _Joiner("0,1,-1", "`r_[x, 0, 1:4]` joins arrays, numbers and ranges along the first axis.")
c_ = _Joiner("-1,2,0", "As `r_`, but side by side, with vectors as columns.")
s_ = _Subscript(False, "`s_[1:, ::2]` is the subscript itself.")
index_exp = _Subscript(True, "As `s_`, but always a tuple.")


def fromfunction(
    function: Callable[..., Varying],
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    **kwargs: object,
) -> Varying:
    """Calls a function once, with an array of indices for each axis of the shape."""
    grid = indices(shape, nw.default_dtype() if dtype is None else dtype, device=device)
    return function(*nw.unstack(grid), **kwargs)


def fromiter(
    iter: Iterable[complex], dtype: DTypeLike, count: int = -1, *, device: DeviceLike | None = None
) -> Tensor:
    """A vector of what an iterable gives, or of the first `count` of that."""
    items = list(iter if count < 0 else islice(iter, count))
    if len(items) < count:
        raise ValueError(f"fromiter: count is {count}, but there are {len(items)} items")
    return nw.asarray(items, dtype, device=device)


def _read_by_numpy(
    name: str, source: object, dtype: DTypeLike | None, *arguments: object, **kwargs: object
) -> Tensor:
    wanted = nw.default_dtype() if dtype is None else nw.result_type(dtype)
    device: Varying = kwargs.pop("device", None)
    read = getattr(importlib.import_module("numpy"), name)
    return nw.asarray(read(source, wanted.name, *arguments, **kwargs), device=device)


def frombuffer(
    buffer: object, dtype: DTypeLike | None = None, *arguments: int, **kwargs: object
) -> Tensor:
    """NumPy's `frombuffer`, which it calls. It takes `device` too."""
    return _read_by_numpy("frombuffer", buffer, dtype, *arguments, **kwargs)


def fromfile(
    file: object, dtype: DTypeLike | None = None, *arguments: object, **kwargs: object
) -> Tensor:
    """NumPy's `fromfile`, which it calls. It takes `device` too."""
    return _read_by_numpy("fromfile", file, dtype, *arguments, **kwargs)


def fromstring(
    string: str, dtype: DTypeLike | None = None, *arguments: int, **kwargs: object
) -> Tensor:
    """NumPy's `fromstring`, which it calls. It takes `device` too."""
    return _read_by_numpy("fromstring", string, dtype, *arguments, **kwargs)


def loadtxt(
    fname: object, dtype: DTypeLike | None = None, *arguments: object, **kwargs: object
) -> Tensor:
    """NumPy's `loadtxt`, which it calls. It takes `device` too."""
    return _read_by_numpy("loadtxt", fname, dtype, *arguments, **kwargs)


def genfromtxt(
    fname: object, dtype: DTypeLike | None = None, *arguments: object, **kwargs: object
) -> Tensor:
    """NumPy's `genfromtxt`, which it calls. It takes `device` too."""
    return _read_by_numpy("genfromtxt", fname, dtype, *arguments, **kwargs)


def savetxt(fname: object, X: ArrayLike, *arguments: object, **kwargs: object) -> None:
    """NumPy's `savetxt`, which it calls."""
    importlib.import_module("numpy").savetxt(fname, tensor(X).numpy(), *arguments, **kwargs)


def _save_archive(
    file: Varying, listed: Sequence[ArrayLike], named: dict[str, ArrayLike], compress: bool
) -> None:
    members = {f"arr_{i}": x for i, x in enumerate(listed)}
    if twice := members.keys() & named.keys():
        raise ValueError(f"savez: two arrays have the name {min(twice)!r}")
    if not hasattr(file, "write"):
        file = os.fsdecode(file).removesuffix(".npz") + ".npz"
    arrays = {name: tensor(x) for name, x in (members | named).items()}
    nw.save(file, arrays, compress=compress, format="npz")


def savez(
    file: Varying, *arguments: ArrayLike, allow_pickle: bool = True, **kwds: ArrayLike
) -> None:
    """Writes an .npz file, and adds that suffix. Unnamed arrays are arr_0, arr_1 and so on."""
    _save_archive(file, arguments, kwds, compress=False)


def savez_compressed(
    file: Varying, *arguments: ArrayLike, allow_pickle: bool = True, **kwds: ArrayLike
) -> None:
    """`savez`, with compression."""
    _save_archive(file, arguments, kwds, compress=True)
