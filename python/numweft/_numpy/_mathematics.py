"""NumPy's parameters for products, sampled curves and polynomials, and its small predicates."""

import math

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import Tensor, _linalg, _numpy, _polynomial
from numweft._numpy._arguments import (
    Axes,
    DTypeLike,
    Varying,
    axis_of,
    beside,
    cast,
    flat,
    integers_of,
    into,
    is_complex,
    is_floating,
    operands,
    require,
    tensor,
    tensors,
    widest_float,
)
from numweft._numpy._shapes import _at_least, diagonal, trim_zeros


def dot(a: ArrayLike, b: ArrayLike, out: Tensor | None = None) -> Tensor:
    """The sums of products along the last axis of a, and the last but one of b or its only one."""
    # Loops over short vectors are common, and converting the arguments would take longest.
    if type(a) is Tensor and type(b) is Tensor and out is None and a.ndim and 0 < b.ndim < 3:
        return a @ b
    x, y = tensors(a, b)
    if x.ndim == 0 or y.ndim == 0:
        return into(out, nw.multiply(*operands(a, b)))
    if y.ndim <= 2:
        return nw.matmul(x, y, out=out)
    return into(out, nw.tensordot(x, y, axes=([-1], [-2])))


def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sums of products along the last axes of both."""
    x, y = tensors(a, b)
    return dot(a, b) if x.ndim == 0 or y.ndim <= 1 else nw.tensordot(x, y, axes=([-1], [-1]))


def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sum of conj(a) * b, over the flattened arrays."""
    x, y = map(flat, tensors(a, b))
    if x.size != y.size:
        raise ValueError(f"vdot: the arrays have {x.size} and {y.size} elements")
    return nw.vecdot(x, y) if is_complex(x) else nw.matmul(x, y)


def outer(a: ArrayLike, b: ArrayLike, out: Tensor | None = None) -> Tensor:
    """The product of each element of a with each of b."""
    x, y = map(flat, tensors(a, b))
    return nw.multiply(x[:, None], y, out=out)


def matvec(x1: ArrayLike, x2: ArrayLike, /, out: Tensor | None = None) -> Tensor:
    """Each matrix of a stack, times its vector."""
    matrices, vectors = tensors(x1, x2)
    return into(out, nw.matmul(nw.expand_dims(vectors, -2), matrices.mT)[..., 0, :])


def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Tensor | None = None) -> Tensor:
    """The conjugate of each vector of a stack, times its matrix."""
    vectors, matrices = tensors(x1, x2)
    return matvec(matrices.mT, nw.conj(vectors) if is_complex(vectors) else vectors, out)


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross products of vectors of three elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = tensors(a, b)
    found = _linalg.cross(nw.moveaxis(x, axisa, -1), nw.moveaxis(y, axisb, -1))
    return nw.moveaxis(found, -1, axisc)


def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum along a diagonal."""
    if type(a) is Tensor and a.ndim == 2 and axis1 == 0 and axis2 == 1 and out is None:
        return _linalg.trace(a, offset=offset, dtype=dtype)
    return into(out, nw.sum(diagonal(a, offset, axis1, axis2), -1, dtype=dtype))


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """`floor_divide` and `remainder`."""
    a, b = operands(x1, x2)
    return nw.floor_divide(a, b), nw.remainder(a, b)


def float_power(x1: ArrayLike, x2: ArrayLike, /, out: Tensor | None = None) -> Tensor:
    """`pow` in float64, or in float32 on a device that lacks it."""
    like = tensors(x1, x2)[0]
    like = nw.empty(0, widest_float(like), device=like.device)
    a, b = (beside(x, like) for x in (x1, x2))
    return nw.pow(cast(a, nw.result_type(a, like)), cast(b, nw.result_type(b, like)), out=out)


def ldexp(x1: ArrayLike, x2: ArrayLike, /, out: Tensor | None = None) -> Tensor:
    """x1 times 2 to the power x2, which holds integers."""
    return into(out, _numpy.ldexp(*tensors(x1, x2)))


def frexp(x: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """The mantissa, whose magnitude is from 0.5 up to 1, and the exponent that `ldexp` takes."""
    return _numpy.frexp(tensor(x))


def modf(x: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """The fraction and the whole part. Both have the sign of x."""
    return _numpy.modf(tensor(x))


def iscomplex(x: ArrayLike) -> Tensor:
    """Whether the imaginary part of each element is not 0."""
    z = tensor(x)
    return nw.imag(z) != 0 if is_complex(z) else nw.zeros_like(z, nw.bool_)


def isreal(x: ArrayLike) -> Tensor:
    """Whether the imaginary part of each element is 0."""
    return ~iscomplex(x)


def real_if_close(a: ArrayLike, tol: float = 100) -> Tensor:
    """The real parts, if every imaginary part is below `tol` epsilons. It waits for the device."""
    z = tensor(a)
    if not is_complex(z):
        return z
    limit = tol * nw.finfo(z.dtype).eps if tol > 1 else tol
    return nw.real(z) if nw.all(nw.abs(nw.imag(z)) < limit) else z


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal. It waits for the device."""
    x, y = tensors(a1, a2)
    if x.shape != y.shape:
        return False
    return bool(nw.all((x == y) | (nw.isnan(x) & nw.isnan(y)) if equal_nan else x == y))


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether the arrays broadcast together, and are then equal. It waits for the device."""
    x, y = tensors(a1, a2)
    sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in sizes) and bool(nw.all(x == y))


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Tensor:
    """The straight lines through the points (xp, fp), at x. xp rises."""
    points, knots, heights = tensors(x, xp, fp)
    below, above = (None if y is None else beside(y, points, knots, heights) for y in (left, right))
    return _numpy.interp(points, knots, heights, below, above, period)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1
) -> Varying:
    """Central differences of samples along each axis, for steps or coordinates. See also `grad`."""
    y, *spacings = operands(tensor(f), *varargs)
    axes = [
        axis_of("gradient", d, y.ndim) for d in integers_of(range(y.ndim) if axis is None else axis)
    ]
    if len(spacings) <= 1 and not any(getattr(each, "ndim", 0) for each in spacings):
        spacings = (spacings or [1.0]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings do not fit {len(axes)} axes")
    found = [_numpy.gradient(y, h, d, edge_order) for h, d in zip(spacings, axes, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Tensor:
    """The differences of neighbours in the flattened array, between any further elements."""
    x = flat(ary)
    steps = x[1:] - x[:-1]
    parts = [flat(beside(each, x)) for each in (to_begin, steps, to_end) if each is not None]
    if not is_floating(x) and any(is_floating(each) and each.size for each in parts):
        raise TypeError(f"ediff1d: to_begin and to_end hold floats, but the array is {x.dtype}")
    return nw.concat([cast(each, x.dtype) for each in parts]) if len(parts) > 1 else steps


def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: float | Tensor = 1.0, axis: int = -1
) -> Tensor:
    """The integral of samples by the trapezoidal rule, for coordinates x or a step dx."""
    heights = beside(y, x)
    if x is None and isinstance(dx, Tensor):
        require("trapezoid", "the ndim of dx", dx.ndim, 0)
        return _numpy.trapezoid(heights, None, 1.0, axis) * dx
    if x is None:
        return _numpy.trapezoid(heights, None, float(dx), axis)
    return _numpy.trapezoid(heights, beside(x, heights), 1.0, axis)


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors. The other modes are "same" and "valid"."""
    x, y = tensors(a, v)
    return _numpy.convolve(x, y, mode)


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """The sum of a[n + k] * conj(v[n]), for each k. The other modes are "same" and "full"."""
    x, y = tensors(a, v)
    return _numpy.correlate(x, y, mode)


def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = math.tau
) -> Tensor:
    """Adds whole periods, so that no step along an axis is more than half of one."""
    return _numpy.unwrap(tensor(p), discont, axis, period)


def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial at x. Here and in its kin, p[0] belongs to the highest power."""
    return _numpy.polyval(*tensors(p, x))


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[Tensor]:
    both = [_at_least(1, x) for x in tensors(a1, a2)]
    length = max(map(len, both))
    return [x if len(x) == length else nw.pad(x, (length - len(x), 0)) for x in both]


def _without_leading_zeros(p: Tensor) -> Tensor:
    trimmed = trim_zeros(p, "f")
    return trimmed if trimmed.size else p[-1:]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The sum of two polynomials."""
    return nw.add(*_aligned(a1, a2))


def polysub(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The difference of two polynomials."""
    return nw.subtract(*_aligned(a1, a2))


def polymul(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The product of two polynomials, without leading zeros. `convolve` keeps them."""
    first, second = (_without_leading_zeros(_at_least(1, x)) for x in tensors(a1, a2))
    return convolve(first, second)


def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder, whose leading terms below 1e-8 are dropped."""
    quotient, rest = _numpy.polydiv(*tensors(u, v))
    count = trim_zeros(~(nw.abs(rest) <= 1e-8), "f").size
    return quotient, rest[-max(count, 1) :]


def polyder(p: ArrayLike, m: int = 1) -> Tensor:
    """The mth derivative of a polynomial."""
    if m < 0:
        raise ValueError(f"polyder: m is {m}, but must be 0 or more")
    terms = tensor(p)
    for _ in range(m):
        terms = _numpy.polyder(terms)
    return terms


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Tensor:
    """The mth antiderivative of a polynomial. k has the constant of each step, or one for all."""
    terms = tensor(p)
    constants = flat(beside(0 if k is None else k, terms))
    if m < 0 or (constants.size != 1 and constants.size < m):
        raise ValueError(f"polyint: m is {m}, with {constants.size} constants")
    for step in range(m):
        terms = _numpy.polyint(terms, constants[step % constants.size])
    return terms


def poly(seq_of_zeros: ArrayLike) -> Tensor:
    """The polynomial that has these roots, or the characteristic polynomial of a matrix."""
    given = _at_least(1, tensor(seq_of_zeros))
    zeros = _linalg.eigvals(given) if given.ndim == 2 else given
    terms = nw.flip(_polynomial.polyfromroots(zeros))
    is_real = is_complex(terms) and array_equal(nw.sort(zeros), nw.sort(nw.conj(zeros)))
    return nw.real(terms) if is_real else terms


def roots(p: ArrayLike) -> Tensor:
    """The sorted roots of a polynomial. They are found on the host."""
    return _polynomial.polyroots(nw.flip(tensor(p)))


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Varying:
    """The least-squares polynomial, and the parts of `lstsq` (`full`) or a covariance."""
    points, heights = tensors(x, y)
    weights = None if w is None else beside(w, points, heights)
    parts, used, covariance = _numpy.polyfit(points, heights, deg, rcond, weights, bool(cov))
    if full or covariance is None:
        return (*parts, used) if full else parts[0]
    if heights.ndim == 2:
        covariance = covariance[..., None]
    if cov == "unscaled":
        return parts[0], covariance
    if points.size <= deg + 1:
        raise ValueError(f"polyfit: a covariance needs more than {deg + 1} points")
    return parts[0], covariance * (parts[1] / (points.size - deg - 1))
