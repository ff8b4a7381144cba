"""NumPy's parameters for running totals, statistics that leave NaN out, and histograms."""

from collections.abc import Callable, Sequence

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor, _numpy
from numweft._numpy._arguments import (
    Axes,
    DTypeLike,
    Varying,
    along,
    beside,
    into,
    tensor,
    tensors,
    widest_float,
)

Range = tuple[float, float]


def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """Running sums along an axis, or of the flattened array."""
    x, axis = along(a, axis)
    return into(out, nw.cumulative_sum(x, axis=axis, dtype=dtype))


def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """Running products along an axis, or of the flattened array."""
    x, axis = along(a, axis)
    return into(out, nw.cumulative_prod(x, axis=axis, dtype=dtype))


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return into(out, _numpy.nancumsum(*along(a, axis), dtype))


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """`cumprod`, with NaN as 1."""
    return into(out, _numpy.nancumprod(*along(a, axis), dtype))


def ptp(
    a: ArrayLike, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False
) -> Tensor:
    """The largest element less the smallest."""
    return into(out, _numpy.ptp(tensor(a), axis, keepdims))


def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Varying:
    """The weighted mean, and with `returned` the sum of the weights too."""
    x = beside(a, weights)
    if weights is not None:
        found = _numpy.average(x, beside(weights, x), axis, keepdims)
        return found if returned else found[0]
    mean = nw.mean(x, axis, keepdims=keepdims)
    return (mean, nw.full_like(mean, x.size // max(mean.size, 1))) if returned else mean


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False
) -> Tensor:
    """Where the largest element that is not NaN is first found."""
    return into(out, _numpy.nanargmax(tensor(a), axis, keepdims))


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False
) -> Tensor:
    """Where the smallest element that is not NaN is first found."""
    return into(out, _numpy.nanargmin(tensor(a), axis, keepdims))


def nanmedian(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    """The median of the elements that are not NaN."""
    return into(out, _numpy.nanmedian(tensor(a), axis, keepdims))


def _at_levels(find: Callable[..., Tensor], a: ArrayLike, q: Varying, *options: object) -> Tensor:
    if getattr(q, "requires_grad", False):
        raise TypeError("nanquantile: has no derivative in q")
    levels = q.tolist() if hasattr(q, "tolist") else q
    if isinstance(levels, (int, float)):
        return find(tensor(a), [levels], *options)[0, ...]
    return find(tensor(a), levels, *options)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`quantile` of the elements that are not NaN. q is a number or a vector."""
    return into(out, _at_levels(_numpy.nanquantile, a, q, axis, keepdims, method))


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`nanquantile`, with q from 0 to 100."""
    return into(out, _at_levels(_numpy.nanpercentile, a, q, axis, keepdims, method))


def _edges_for(edges: ArrayLike, x: Tensor) -> Tensor:
    """Python's floats keep the digits that integers need to be compared with them."""
    is_integral = nw.isdtype(x.dtype, "integral")
    return beside(edges, nw.empty(0, widest_float(x), device=x.device) if is_integral else x)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The bin of each element. A bin holds its left edge, or with `right` its right one."""
    points = beside(x, bins)
    return _numpy.digitize(points, _edges_for(bins, points), right)


def _is_count(bins: object) -> bool:
    return hasattr(bins, "__index__") and getattr(bins, "ndim", 0) == 0


def histogram_bin_edges(
    a: ArrayLike, bins: Varying = 10, range: Range | None = None, weights: ArrayLike | None = None
) -> Tensor:
    """The edges of `histogram`. A rule may choose how many bins, such as "auto" or "sturges"."""
    x = beside(a, bins)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("histogram_bin_edges: a rule cannot choose bins for weighted data")
        bins = _numpy.histogram_bin_count(x, bins, range)
    return _numpy.histogram_bin_edges(
        x, int(bins) if _is_count(bins) else _edges_for(bins, x), range
    )


def histogramdd(
    sample: ArrayLike,
    bins: Varying = 10,
    range: Sequence[Range | None] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The counts of points in a grid of bins, and each axis's edges. An array has a row for each
    point, and a list has a vector for each coordinate."""
    if isinstance(sample, (list, tuple)) and sample and tensor(sample[0]).ndim > 0:
        coordinates = tensors(*sample)
    else:
        points = tensor(sample)
        coordinates = [points] if points.ndim == 1 else list(nw.unstack(points, axis=1))
    each = [bins] * len(coordinates) if _is_count(bins) else list(bins)
    ranges = [None] * len(coordinates) if range is None else range
    if not len(each) == len(ranges) == len(coordinates):
        raise ValueError(f"histogramdd: {len(coordinates)} coordinates need bins and a range each")
    counts = [int(b) if _is_count(b) else 0 for b in each]
    edges: Varying = [
        None if _is_count(b) else _edges_for(b, x) for b, x in zip(each, coordinates, strict=True)
    ]
    shares = None if weights is None else beside(weights, *coordinates)
    limits: Varying = ranges
    return _numpy.histogramdd(coordinates, counts, edges, limits, bool(density), shares)


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Varying = 10,
    range: Sequence[Range | None] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The counts of points in a grid of bins, and the edges along x and along y."""
    each = bins if _is_count(bins) or len(bins) == 2 else [bins, bins]
    counts, edges = histogramdd(tensors(x, y), each, range, density, weights)
    return counts, edges[0], edges[1]
