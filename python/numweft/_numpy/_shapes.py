"""NumPy's ways to reshape, join and split arrays."""

import math
from collections.abc import Callable, Sequence

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor, _linalg
from numweft._numpy._arguments import (
    Axes,
    DTypeLike,
    Varying,
    at_axis,
    axis_of,
    cast,
    flat,
    integers_of,
    into,
    require,
    tensor,
    tensors,
)


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each dimension."""
    return tensor(a).shape


def ndim(a: ArrayLike) -> int:
    """How many dimensions there are."""
    return tensor(a).ndim


def size(a: ArrayLike, axis: Axes | None = None) -> int:
    """How many elements there are, in all or along some axes."""
    x = tensor(a)
    return x.size if axis is None else math.prod(x.shape[each] for each in integers_of(axis))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in this order, or else reversed."""
    x = tensor(a)
    return nw.permute_dims(x, tuple(reversed(range(x.ndim))) if axes is None else axes)


def ravel(a: ArrayLike, order: str = "C") -> Tensor:
    """The elements as a contiguous vector, which is a view if it can be."""
    require("ravel", "order", order, "C", "F", "A", "K")
    x = tensor(a)
    if order == "K":
        x = nw.permute_dims(x, sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
    elif order == "F" or (order == "A" and isfortran(x)):
        x = transpose(x)
    return nw.ascontiguousarray(x).reshape(-1)


def _is_row_major(x: Tensor) -> bool:
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    return x.size == 0 or all(x.shape[d] == 1 or x.strides[d] == steps[d] for d in range(x.ndim))


def isfortran(a: Tensor) -> bool:
    """Whether the elements are contiguous in column-major order, and not in row-major order."""
    return _is_row_major(transpose(a)) and not _is_row_major(a)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """A view in which an axis lies before the one that is at `start`."""
    x = tensor(a)
    source = axis_of("rollaxis", axis, x.ndim)
    place = start if start == x.ndim else axis_of("rollaxis", start, x.ndim)
    return nw.moveaxis(x, source, place - (source < place))


def fliplr(m: ArrayLike) -> Tensor:
    """A view with the columns in reverse order."""
    return nw.flip(tensor(m), 1)


def flipud(m: ArrayLike) -> Tensor:
    """A view with the rows in reverse order."""
    return nw.flip(tensor(m), 0)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view turned by k quarters, from the first of two axes towards the second."""
    x = tensor(m)
    found = [axis_of("rot90", axis, x.ndim) for axis in axes]
    if len(found) != 2 or found[0] == found[1]:
        raise ValueError(f"rot90: takes two different axes, not {axes}")
    flipped = nw.flip(x, [[], found[1:], found, found[:1]][k % 4])
    return nw.swapaxes(flipped, found[0], found[1]) if k % 2 else flipped


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of a diagonal, which runs along the last axis of the result."""
    return _linalg.diagonal(nw.moveaxis(tensor(a), (axis1, axis2), (-2, -1)), offset=offset)


def _at_least(ndim: int, x: Tensor) -> Tensor:
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else nw.expand_dims(_at_least(2, x), 2)


def _one_or_all(results: list[Tensor]) -> Varying:
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: ArrayLike) -> Varying:
    """Each array, with a number as a vector of one."""
    return _one_or_all([_at_least(1, x) for x in tensors(*arys)])


def atleast_2d(*arys: ArrayLike) -> Varying:
    """Each array, with a number or a vector as one row."""
    return _one_or_all([_at_least(2, x) for x in tensors(*arys)])


def atleast_3d(*arys: ArrayLike) -> Varying:
    """Each array, with a new last axis behind `atleast_2d` if it has fewer than three."""
    return _one_or_all([_with_depth(x) for x in tensors(*arys)])


def concatenate(
    arrays: Sequence[ArrayLike] | Tensor,
    /,
    axis: int | None = 0,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Joins arrays along an axis that they have."""
    return into(out, nw.concat([cast(x, dtype) for x in tensors(*arrays)], axis))


def vstack(tup: Sequence[ArrayLike] | Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Joins arrays one below the other. A vector is a row."""
    return concatenate([_at_least(2, x) for x in tensors(*tup)], dtype=dtype)


def hstack(tup: Sequence[ArrayLike] | Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Joins arrays side by side, and vectors end to end."""
    parts = [_at_least(1, x) for x in tensors(*tup)]
    return concatenate(parts, int(any(x.ndim > 1 for x in parts)), dtype=dtype)


def dstack(tup: Sequence[ArrayLike] | Tensor) -> Tensor:
    """Joins arrays along the third axis."""
    return nw.concat([_with_depth(x) for x in tensors(*tup)], 2)


def column_stack(tup: Sequence[ArrayLike] | Tensor) -> Tensor:
    """Joins arrays side by side. A vector is a column."""
    return nw.concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in tensors(*tup)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy with the values at its end. Without an axis, both are flattened."""
    return nw.concat(tensors(arr, values), axis)


def _leaves(nested: Varying, depth: int = 0) -> list[tuple[int, ArrayLike]]:
    if isinstance(nested, tuple):
        raise TypeError("block: blocks are arranged in lists, not in tuples")
    if not isinstance(nested, list):
        return [(depth, nested)]
    if not nested:
        raise ValueError("block: a list is empty")
    return [leaf for part in nested for leaf in _leaves(part, depth + 1)]


def block(arrays: Varying) -> Tensor:
    """Joins nested lists of blocks: the innermost along the last axis, and so on outwards."""
    depths, given = zip(*_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("block: the lists are nested to different depths")
    blocks = tensors(*given)
    rank = max(depths[0], *(x.ndim for x in blocks))
    waiting = iter(blocks)

    def joined(nested: Varying, depth: int) -> Tensor:
        if depth == 0:
            return _at_least(rank, next(waiting))
        parts = [joined(part, depth - 1) for part in nested]
        return parts[0] if len(parts) == 1 else nw.concat(parts, -depth)

    result = joined(arrays, depths[0])
    return result.copy() if len(blocks) == 1 else result


def vsplit(ary: ArrayLike, indices_or_sections: Axes) -> Sequence[Tensor]:
    """`split` between the rows."""
    x = tensor(ary)
    if x.ndim < 2:
        raise ValueError(f"vsplit: shape {x.shape} has no rows")
    return nw.split(x, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Axes) -> Sequence[Tensor]:
    """`split` between the columns, or along a vector."""
    x = tensor(ary)
    return nw.split(x, indices_or_sections, int(x.ndim > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Axes) -> Sequence[Tensor]:
    """`split` along the third axis."""
    return nw.split(tensor(ary), indices_or_sections, 2)


def resize(a: ArrayLike, new_shape: Axes) -> Tensor:
    """An array of this shape, filled with the elements over and over."""
    x, sizes = flat(a), integers_of(new_shape)
    count = math.prod(sizes)
    if x.size == 0 or count <= 0 or min(sizes, default=0) < 0:
        return nw.zeros(sizes, x.dtype, device=x.device)
    return nw.tile(x[:count], -(-count // x.size))[:count].reshape(sizes)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes | None = None) -> Tensor:
    """A view without the zeros at the front ("f") and at the back ("b")."""
    x, ends = tensor(filt), trim.lower()
    require("trim_zeros", "trim", ends, "fb", "bf", "f", "b")
    is_set = x != 0
    for each in range(x.ndim) if axis is None else integers_of(axis):
        position = axis_of("trim_zeros", each, x.ndim)
        kept = nw.any(is_set, [other for other in range(x.ndim) if other != position])
        part = slice(0)
        if nw.any(kept):
            first = int(nw.argmax(kept)) if "f" in ends else 0
            part = slice(first, kept.size - (int(nw.argmax(kept[::-1])) if "b" in ends else 0))
        x = x[at_axis(position, part)]
    return x


def apply_along_axis(
    func1d: Callable[..., ArrayLike],
    axis: int,
    arr: ArrayLike,
    *arguments: object,
    **kwargs: object,
) -> Tensor:
    """Calls a function with each vector along an axis, in a loop. `vmap` does them at once."""
    x = tensor(arr)
    position = axis_of("apply_along_axis", axis, x.ndim)
    lines = nw.moveaxis(x, position, -1)
    outer = lines.shape[:-1]
    rows = lines.reshape(math.prod(outer), lines.shape[-1])
    found = nw.stack(
        tensors(x, *(func1d(row, *arguments, **kwargs) for row in nw.unstack(rows)))[1:]
    )
    inner = list(range(found.ndim - 1))
    return nw.moveaxis(
        found.reshape(outer + found.shape[1:]),
        [len(outer) + each for each in inner],
        [position + each for each in inner],
    )


def apply_over_axes(func: Callable[[Tensor, int], Tensor], a: ArrayLike, axes: Axes) -> Tensor:
    """Calls `func(a, axis)` for one axis after another, and keeps each as an axis of size 1."""
    x = tensor(a)
    for each in integers_of(axes):
        axis = axis_of("apply_over_axes", each, x.ndim)
        found = func(x, axis)
        if found.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: shape {x.shape} has become {found.shape}")
        x = found if found.ndim == x.ndim else nw.expand_dims(found, axis)
    return x
