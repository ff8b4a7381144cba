"""NumPy's ways to select, insert and write elements, and to find positions, orders and sets."""

from collections.abc import Callable, Sequence

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor, _numpy
from numweft._numpy._arguments import (
    Axes,
    DeviceLike,
    Varying,
    along,
    at_axis,
    axis_of,
    beside,
    cast,
    flat,
    in_place,
    integers_of,
    into,
    is_floating,
    operands,
    require,
    tensor,
    tensors,
)
from numweft._numpy._shapes import _at_least, _is_row_major, resize


def argwhere(a: ArrayLike) -> Tensor:
    """A row of indices for each element that is not zero."""
    x = tensor(a)
    return nw.stack(nw.nonzero(_at_least(1, x)), 1)[:, : x.ndim]


def flatnonzero(a: ArrayLike) -> Tensor:
    """The positions in the flattened array of the elements that are not zero."""
    return nw.nonzero(flat(a))[0]


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Tensor | None = None
) -> Tensor:
    """The slices along an axis for which a vector is true."""
    mask, x = tensors(condition, a)
    if mask.ndim != 1:
        raise ValueError(f"compress: the condition is a vector, not shape {mask.shape}")
    x, axis = along(x, axis)
    return into(out, nw.take(x, flatnonzero(mask), axis=axis))


def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """The elements where a condition holds, as a vector."""
    return compress(flat(beside(condition, arr)), arr)


def _positions(name: str, given: Tensor, count: int, mode: str) -> Tensor:
    require(name, "mode", mode, "raise", "wrap", "clip")
    if is_floating(given) and given.size:
        raise TypeError(f"{name}: positions are integers, not {given.dtype}")
    places = cast(given, nw.int64)
    if mode == "raise" or count == 0:
        return places
    return places % count if mode == "wrap" else nw.clip(places, 0, count - 1)


def choose(
    a: ArrayLike,
    choices: Sequence[ArrayLike] | Tensor,
    out: Tensor | None = None,
    mode: str = "raise",
) -> Tensor:
    """Each element from the array that `a` names there. Other modes are "wrap" and "clip"."""
    given, *options = tensors(a, *choices)
    places = _positions("choose", given, len(options), mode)
    # This refuses negative numbers too, which an index would count from the end.
    places = _numpy.ravel_multi_index([places], len(options))
    table = nw.stack(nw.broadcast_arrays(*options))
    rank = max(table.ndim - 1, places.ndim)
    table = nw.expand_dims(table, list(range(1, rank + 2 - table.ndim)))
    return into(out, nw.take_along_axis(table, _at_least(rank + 1, places), axis=0)[0, ...])


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Tensor:
    """Each element from the first choice whose condition holds there, or else the default."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError(f"select: {len(condlist)} conditions do not fit {len(choicelist)} choices")
    *choices, result = operands(*condlist, *choicelist, default)[len(condlist) :]
    masks = [beside(each, *condlist, *choices, result) for each in condlist]
    if any(mask.dtype != nw.bool_ for mask in masks):
        raise TypeError("select: the conditions must hold bools")
    dtype = nw.result_type(masks[0], result, *choices)
    found = nw.asarray(result, dtype, device=masks[0].device)
    for mask, choice in zip(masks[::-1], choices[::-1], strict=True):
        found = nw.where(mask, choice, found)
    return found


def piecewise(
    x: ArrayLike, condlist: Varying, funclist: Sequence[Varying], *arguments: object, **kw: object
) -> Tensor:
    """Each function of, or constant at, the elements of its condition. One more is the default."""
    points = tensor(x)
    is_listed = isinstance(condlist, (list, tuple))
    masks = nw.stack(tensors(points, *condlist)[1:]) if is_listed else beside(condlist, points)
    masks = _at_least(points.ndim + 1, cast(masks, nw.bool_))
    conditions = list(nw.unstack(masks))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~nw.any(masks, 0))
    if len(funclist) != len(conditions):
        raise ValueError(f"piecewise: {len(masks)} conditions do not fit {len(funclist)} functions")
    result = nw.zeros_like(points)
    for mask, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := points[mask]).size:
            result[mask] = piece(chosen, *arguments, **kw)
    return result


def _edited_positions(name: str, obj: Varying, x: Tensor, count: int) -> Tensor:
    if isinstance(obj, slice):
        return nw.arange(*obj.indices(count), device=x.device)
    given = beside(obj, x)
    if given.dtype != nw.bool_:
        return _positions(name, given, count, "raise")
    if given.ndim != 1:
        raise ValueError(f"{name}: a mask is a vector, not shape {given.shape}")
    return given


def delete(arr: ArrayLike, obj: Varying, axis: int | None = None) -> Tensor:
    """A copy without the slices at some positions, which may be a slice or a mask."""
    x, axis = along(arr, axis)
    axis = axis_of("delete", axis, x.ndim)
    count = x.shape[axis]
    if isinstance(obj, (int, slice, list, tuple, range)):
        # The host knows these positions, so the result can be compiled.
        every = range(count)
        listed = every[obj] if isinstance(obj, slice) else [obj] if isinstance(obj, int) else obj
        if len(listed) <= 16 and all(type(each) is int for each in listed):
            cuts = sorted({every[each] for each in listed})
            ends = zip([-1, *cuts], [*cuts, count], strict=True)
            return nw.concat([x[at_axis(axis, slice(cut + 1, stop))] for cut, stop in ends], axis)
    keeps = nw.ones(count, nw.bool_, device=x.device)
    keeps[obj if isinstance(obj, slice) else _edited_positions("delete", obj, x, count)] = False
    return x[at_axis(axis, keeps)]


def insert(arr: ArrayLike, obj: Varying, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy with values before some positions, which may be a slice or a mask."""
    x, axis = along(beside(arr, values), axis)
    axis = axis_of("insert", axis, x.ndim)
    count = x.shape[axis]
    new = nw.asarray(values, x.dtype, device=x.device)
    places = None if isinstance(obj, int) else _edited_positions("insert", obj, x, count)
    if places is not None and places.dtype == nw.bool_:
        places = flatnonzero(places)
    if places is None or places.size == 1:
        place = obj if places is None else int(places.reshape(()))
        if not -count <= place <= count:
            raise IndexError(f"insert: {place} is out of range for an axis of size {count}")
        new = _at_least(x.ndim, new)
        new = nw.moveaxis(new, 0, axis) if places is None or places.ndim == 0 else new
        new = nw.broadcast_to(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
        before, after = x[at_axis(axis, slice(place))], x[at_axis(axis, slice(place, None))]
        return nw.concat([before, new, after], axis)
    if places.ndim != 1:
        raise ValueError(f"insert: the positions are a vector, not shape {places.shape}")
    if nw.any((places < -count) | (places > count)):
        raise IndexError(f"insert: a position is out of range for an axis of size {count}")
    # Each new slice moves along by the number of those that come before it.
    places = nw.where(places < 0, places + count, places)
    places = places + nw.argsort(nw.argsort(places))
    is_old = nw.ones(count + places.size, nw.bool_, device=x.device)
    is_old[places] = False
    result = nw.zeros(
        (*x.shape[:axis], is_old.size, *x.shape[axis + 1 :]), x.dtype, device=x.device
    )
    result[at_axis(axis, places)] = new
    result[at_axis(axis, is_old)] = x
    return result


def _write_flat(x: Tensor, places: Tensor, values: ArrayLike) -> None:
    """Writes at positions of the flattened array, and repeats the values as often as needed."""
    new = flat(nw.asarray(values, x.dtype, device=x.device))
    if new.size == 0:
        return
    is_view = _is_row_major(x)
    elements = x.reshape(-1) if is_view else x.flatten()
    elements[places] = new if new.size in (1, places.size) else resize(new, places.size)
    if not is_view:
        nw.copyto(x, elements.reshape(x.shape))


def put(a: Tensor, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Writes values at positions of the flattened array. Other modes are "wrap" and "clip"."""
    x = in_place("put", a)
    _write_flat(x, _positions("put", flat(beside(ind, x)), x.size, mode), v)


def _mask_for(name: str, x: Tensor, mask: ArrayLike) -> Tensor:
    found = cast(beside(mask, x), nw.bool_)
    if found.size != x.size:
        raise ValueError(f"{name}: a mask of shape {found.shape} does not fit shape {x.shape}")
    return found.reshape(x.shape)


def place(arr: Tensor, mask: ArrayLike, vals: ArrayLike) -> None:
    """Writes the values one after another, where a mask holds."""
    x = in_place("place", arr)
    places = flatnonzero(_mask_for("place", x, mask))
    if places.size and tensor(vals).size == 0:
        raise ValueError("place: there are no values to write")
    _write_flat(x, places, vals)


def putmask(a: Tensor, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where a mask holds, writes the value of the same position. The values repeat."""
    x = in_place("putmask", a)
    new = flat(nw.asarray(values, x.dtype, device=x.device))
    if new.size:
        fitted = new[0] if new.size == 1 else new if new.size == x.size else resize(new, x.size)
        fitted = fitted.reshape(x.shape) if fitted.ndim else fitted
        nw.where(_mask_for("putmask", x, mask), fitted, x, out=x)


def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    """Writes values on the main diagonal. With `wrap`, a tall matrix has it again and again."""
    x = in_place("fill_diagonal", a)
    if x.ndim == 2:
        stop = x.size if wrap else min(x.size, x.shape[1] ** 2)
        places = nw.arange(0, stop, x.shape[1] + 1, device=x.device)
    else:
        places = ravel_multi_index(diag_indices_from(x), x.shape)
    _write_flat(x, places, val)


def diag_indices(n: int, ndim: int = 2, *, device: DeviceLike | None = None) -> tuple[Tensor, ...]:
    """The subscript of the main diagonal."""
    return (nw.arange(n, device=device),) * ndim


def diag_indices_from(arr: Tensor) -> tuple[Tensor, ...]:
    """`diag_indices` for an array whose axes have one size."""
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"diag_indices_from: shape {arr.shape} has no main diagonal")
    return diag_indices(arr.shape[0], arr.ndim, device=arr.device)


def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike | None = None
) -> tuple[Tensor, Tensor]:
    """The rows and columns of an n by m matrix, up to diagonal k."""
    return _numpy.tril_indices(n, k, n if m is None else m, device)


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike | None = None
) -> tuple[Tensor, Tensor]:
    """The rows and columns of an n by m matrix, from diagonal k on."""
    return _numpy.triu_indices(n, k, n if m is None else m, device)


def tril_indices_from(arr: Tensor, k: int = 0) -> tuple[Tensor, Tensor]:
    """`tril_indices` for a matrix."""
    require("tril_indices_from", "ndim", arr.ndim, 2)
    return tril_indices(arr.shape[0], k, arr.shape[1], device=arr.device)


def triu_indices_from(arr: Tensor, k: int = 0) -> tuple[Tensor, Tensor]:
    """`triu_indices` for a matrix."""
    require("triu_indices_from", "ndim", arr.ndim, 2)
    return triu_indices(arr.shape[0], k, arr.shape[1], device=arr.device)


def mask_indices(
    n: int,
    mask_func: Callable[[Tensor, int], Tensor],
    k: int = 0,
    *,
    device: DeviceLike | None = None,
) -> tuple[Tensor, ...]:
    """The rows and columns that a function such as `triu` keeps of an n by n matrix."""
    return tuple(nw.nonzero(mask_func(nw.ones((n, n), nw.int32, device=device), k)))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike] | Tensor,
    dims: Axes,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Tensor:
    """The position in the flattened array, from an index for each axis."""
    require("ravel_multi_index", "order", order, "C", "F")
    sizes, given = integers_of(dims), tensors(*multi_index)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(given) == len(modes) == len(sizes):
        raise ValueError(f"ravel_multi_index: shape {dims} needs an index and a mode for each axis")
    found = [
        _positions("ravel_multi_index", *each) for each in zip(given, sizes, modes, strict=True)
    ]
    step = 1 if order == "C" else -1
    return _numpy.ravel_multi_index(found[::step], sizes[::step])


def unravel_index(indices: ArrayLike, shape: Axes, order: str = "C") -> tuple[Tensor, ...]:
    """An index for each axis, from the position in the flattened array."""
    require("unravel_index", "order", order, "C", "F")
    step = 1 if order == "C" else -1
    return tuple(_numpy.unravel_index(tensor(indices), integers_of(shape)[::step])[::step])


def partition(a: ArrayLike, kth: Axes, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """A copy with the kth element in its sorted place, and nothing larger before it."""
    x, axis = along(a, axis)
    return _numpy.partition(x, integers_of(kth), axis)


def argpartition(
    a: ArrayLike, kth: Axes, axis: int | None = -1, kind: str = "introselect"
) -> Tensor:
    """The positions that partition an array around its kth element."""
    x, axis = along(a, axis)
    return _numpy.argpartition(x, integers_of(kth), axis)


def lexsort(keys: Sequence[ArrayLike] | Tensor, axis: int = -1) -> Tensor:
    """The stable order by the last key, then by the one before it, and so on."""
    return _numpy.lexsort(tensors(*keys), axis)


def sort_complex(a: ArrayLike) -> Tensor:
    """A sorted copy along the last axis, as complex numbers."""
    x = nw.sort(tensor(a))
    return cast(x, nw.result_type(x, 1j))


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Varying:
    """The distinct elements or slices in order, and what else is asked for. NaNs count as one."""
    found = _numpy.unique(tensor(ar), return_index, return_inverse, return_counts, axis, equal_nan)
    return tuple(found) if len(found) > 1 else found[0]


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor:
    """The distinct elements of both arrays, in order."""
    return _numpy.union1d(*tensors(ar1, ar2))


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Varying:
    """The elements that both arrays have, in order, and perhaps where each is first found."""
    first, second = tensors(ar1, ar2)
    found = _numpy.intersect1d(first, second, return_indices)
    return tuple(found) if return_indices else found[0]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of the first array that the second lacks."""
    first, second = tensors(ar1, ar2)
    return _numpy.setdiff1d(first, second, assume_unique)


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The elements that just one of the arrays has, in order."""
    return _numpy.setxor1d(*tensors(ar1, ar2))


def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Eight elements to a uint8, in which a bit says whether its element is not zero."""
    require("packbits", "bitorder", bitorder, "big", "little")
    x, axis = along(a, axis)
    return _numpy.packbits(x, axis, bitorder == "little")


def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Tensor:
    """The inverse of `packbits`. `count` cuts the bits off, or pads them with zeros."""
    require("unpackbits", "bitorder", bitorder, "big", "little")
    x, axis = along(a, axis)
    bits = _numpy.unpackbits(x, axis, bitorder == "little")
    axis %= x.ndim
    if count is None or abs(count) <= bits.shape[axis]:
        return bits[at_axis(axis, slice(count))]
    if count < 0:
        raise ValueError(f"unpackbits: cannot take {-count} from {bits.shape[axis]} bits")
    return nw.pad(bits, [(0, (count - bits.shape[d]) * (d == axis)) for d in range(x.ndim)])
