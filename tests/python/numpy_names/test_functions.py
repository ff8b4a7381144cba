"""NumPy's functions that the standard lacks. Each call is text, which both libraries evaluate."""

import io
import re
from pathlib import Path

import numweft as nw
import pytest
import scipy.fft
import scipy.special
from support import assert_close, assert_same, normal, put, whole
from support_table import LEFT_OUT

import numpy as np

NAN, INF = np.nan, np.inf


def with_nans(seed, *shape):
    return np.where(whole(seed, *shape, dtype="bool"), NAN, normal(seed, *shape, dtype="float64"))


# Derivatives are taken in these.
SMOOTH = {
    "v": normal(0, 7, dtype="float64"),
    "w": normal(1, 7, dtype="float64"),
    "u": normal(2, 3, dtype="float64"),
    "g": normal(3, 40, dtype="float64"),
    "M": normal(4, 4, 7, dtype="float64"),
    "Q": normal(5, 3, 3, dtype="float64"),
    "T": normal(6, 3, 4, 7, dtype="float64"),
    "N": np.vstack([with_nans(7, 3, 9), np.ones((1, 9)) * np.arange(9)]),
    "z": normal(8, 7, dtype="complex128"),
    "Z": normal(9, 4, 7, dtype="complex128"),
    "rising": np.cumsum(np.abs(normal(10, 7, dtype="float64")) + 0.2) - 3,
}
INPUTS = SMOOTH | {
    "odd": np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1e30, -1e-30, INF, -INF, NAN]),
    "holes": np.array([[NAN, NAN, NAN], [2, NAN, -INF], [1, 4, NAN]]),
    "long": with_nans(11, 2, 2500),
    "i": np.array([3, -4, 0, 12, 3, -18, 7]),
    "j": np.array([2, 6, 0, -8, 0, 12, 7]),
    "k": np.array([1, 0, 2, 2, 0, 1, 1]),
    "K": whole(12, 12, 2, dtype="int64", low=0, high=2),
    "tiny": np.array([-128, 127, -1, 0, 96], np.int8),
    "octets": np.array([[0, 255, 37], [128, 1, 90]], np.uint8),
    "mask": whole(13, 4, 7, dtype="bool"),
    "none": np.zeros(0),
}

# These compile, and have derivatives in whichever smooth inputs they use.
COMPILED = """
absolute(z); arccos(v / 9); arccosh(v * v + 2); arcsin(v / 9); arcsinh(v); arctan(v); arctan2(v, w)
arctanh(v / 9); around(v); conjugate(z); degrees(v); radians(v); deg2rad(v); rad2deg(v); fix(v * 3)
mod(v, w); power(v * v, w); true_divide(v, w); i0(v); amax(M, 1); amin(M); bitwise_not(i)
invert(mask); left_shift(i, k); right_shift(i, k); fabs(v); fabs(odd); fabs(i); rint(odd); rint(z)
rint(i); isposinf(odd); isneginf(odd); isposinf(i); sinc(v); sinc(z); sinc(v / 50); sinc(k)
spacing(odd[2:8]); spacing(odd[9:]); bitwise_count(i); bitwise_count(tiny); bitwise_count(mask)
bitwise_count(i * 0x0123456789ABCDE); fmax(N, N[::-1]); fmin(N, 0.1); fmax(odd[:, None], odd)
fmin(i, j); fmax(mask, mask[0]); fmod(v * 5, w); fmod(odd[:7, None], odd); fmod(i, j)
fmod(tiny, -1); heaviside(odd, 0.25); heaviside(k, v); logaddexp2(v, w); gcd(i, j); lcm(i, j)
logaddexp2(odd[:, None], odd); gcd(tiny, tiny[::-1])
gcd(k + 7540113804746346428, 4660046610375530309); ldexp(v, i); ldexp(odd[:8, None], j * 2)
ldexp(odd, 5000); ldexp(odd, -5000); frexp(v); frexp(odd); modf(v * 3); modf(odd); modf(i)
divmod(v, w); divmod(i, 5); float_power(k, -1.5); float_power(z, 2); iscomplex(z * k); iscomplex(v)
isreal(z * k)

dot(v, w); dot(M, v); dot(M, M.T); dot(T, v); dot(Q, T.swapaxes(0, 1)); dot(2, v); dot(i, j)
dot(u, T.swapaxes(0, 1)); dot(z, z); dot(none, none); dot(mask, mask.T); inner(T, M); inner(v, w)
inner(M, 2); vdot(Z, Z[::-1]); vdot(M, M.T); outer(M, u); outer(i, j); matvec(T, v); matvec(Z, z)
vecmat(z, Z.T); vecmat(Q[:, :1] * M[:, 0], T); cross(Q, u); cross(Q, Q[::-1], axis=0); trace(Q)
cross(Q, u, axisa=0, axisc=0); trace(T, 1, 2, 0); trace(K); diagonal(T, -1, 1, 2); diagonal(T)

cumsum(M); cumsum(M, 0); cumsum(tiny); cumsum(mask, 1); cumsum(none); cumprod(M, -1); cumprod(i)
nancumsum(N); nancumsum(N, 1); nancumprod(N, 0); nancumsum(i); nanprod(N, 1); nanprod(holes, 1)
ptp(M); ptp(T, (0, 2), keepdims=True); ptp(i); average(M); average(M, 1, returned=True)
average(M, 1, v * v, True); average(M, weights=M * M); average(T, (2, 1), M.T**2, keepdims=True)
average(i, weights=k); average(z, weights=w * w); nanargmax(N); nanargmin(N, 1); nanargmax(i)
nanargmin(N, 0, keepdims=True); nanvar(N); nanvar(N, 1, ddof=1); nanstd(N, (0, 1), keepdims=True)
nanvar(holes, 1, ddof=1); nanvar(Z + N[:, :7], 1); nanstd(i); nanmedian(N); nanmedian(N, 1)
nanmedian(holes[::2], 1); nanmedian(i); nanmedian(long, 1, keepdims=True); nanquantile(N, 0.3, 0)
nanquantile(N, [0, 0.25, 1], 1, keepdims=True); nanpercentile(long, [1, 33.3, 99])
[nanquantile(N, [0.1, 0.5, 0.625], 1, method=m) for m in ("lower", "higher", "nearest",
  "midpoint")]
digitize(v, rising); digitize(odd, [-1, 0, 1]); digitize(i, [7, 3, 0], True); digitize(i, [7, 3, 0])
digitize(i, [0, 3, 3, 7], right=True); digitize(v, none); histogram_bin_edges(v, 4, (0, 1))
histogram2d(v, w, (3, 2), ((-1, 1), (-2, 2)), weights=rising)

interp(g * 2, rising, v); interp(M * 3, rising, z, -1, 2); interp(odd, [-1, 0.5, 3], u, 8, 9)
interp(0.3, rising, v); interp(v, [0.0], [2.0], 1); interp(g * 9, w, v, period=3)
interp(i, [0, 5], [1, 2]); interp(k / 4, [0, 1], [inf, 1])
interp(k / 2, [0, 0.25, 0.25, 1], [0, 1, 2, 3]); gradient(v); gradient(M); gradient(M, 2, rising)
gradient(T, 0.5, axis=(0, -1), edge_order=2); gradient(z, rising, edge_order=2); gradient(i)
gradient(v[:2]); gradient(u, [0, 1, 3], edge_order=2); gradient(v, w[0]); gradient(octets, axis=1)
ediff1d(M); ediff1d(v, [1, 2], 0); ediff1d(none); trapezoid(v); trapezoid(M, rising)
trapezoid(M, dx=0.1, axis=0); trapezoid(M, M[::-1]); trapezoid(i); trapezoid(none)
trapezoid(z, rising); trapezoid(T, M); trapezoid(v, dx=w[0])
[convolve(a, b, m) for m in ("full", "same", "valid") for a, b in [(v, u), (v[:4], w), (g,
  g[:14])]]
[correlate(a, b, m) for m in ("full", "same", "valid") for a, b in [(v, z[:4]), (z[:4], v),
  (g[:12], g)]]
convolve(i, j); convolve(mask[0], mask[1]); convolve(v, 2); convolve(g, g[:11])
convolve(odd[:10], k[:4]); convolve(K.reshape(-1), K[:, 0]); unwrap(g * 4); unwrap(M * 5, 4, 0)
unwrap(i, period=4); unwrap(none); unwrap(i, period=5); unwrap(i * 0.5, period=2)
[f(n) for f in (bartlett, blackman, hamming, hanning) for n in (0, 1, 2, 9)]; kaiser(9, 14)
kaiser(1, 3); kaiser(0, 3); logspace(0, 3, 7); logspace(u, 2, 4, False, 2.0, axis=-1)
logspace(0, 1, 1); logspace(0, 1, 3, base=[2.0, 3.0]); geomspace(1, 1000, 4); geomspace(-2, -50, 5)
geomspace(1j, 1000j, 4); geomspace(u * u, 9, 3, False); geomspace(1, 2, 0)
convolve(resize(g, 2100), g[:25], "same"); fft.dct(g, 4)

vander(u); vander(i, 3, True); vander(z, 1); vander(u, 0); polyval(u, M); polyval(i, k)
polyval(z, 2); polyval([3], v); polyadd(v, u); polysub(u, v); polyder(v); polyder(i, 2)
polyder(u, 3); polyint(v); polyint(i, 2, [1, 2]); polyint(u, 2, 5); polyfit(rising, v, 2)
polyfit(rising, M.T, 1, w=w * w + 1); polyfit(k, i, 1); polyfit(rising, z, 0); poly(u)
polyfit(rising, v, 2, cov="unscaled")

transpose(T); transpose(T, (1, 2, 0)); ravel(T); ravel(M, "F"); ravel(M.T, "K"); ravel(M.T, "A")
rollaxis(T, 2); rollaxis(T, 0, 3); rollaxis(T, 1, -1); fliplr(M); flipud(v); atleast_1d(v[0])
[rot90(T, n, (2, 0)) for n in range(-1, 4)]; atleast_2d(v, M, 3); atleast_3d(v[0], v, M, T)
concatenate([M, Z], 1); concatenate((v, [1, 2])); concatenate([M, u], None); concatenate(T)
vstack([v, M]); hstack([v, 1.5, u]); hstack([M, M]); dstack([M, M]); dstack([v, w]); append(M, 1)
column_stack([v, M.T]); append(M, [v], 0); append(none, u); block([[Q, Q[:, :1]], [u, 1]]); block(v)
block([v, 2]); block([[[u]], [[u]]]); vsplit(M, 2); hsplit(M, [2, 5]); hsplit(v, [3])
dsplit(T, [1]); resize(v, (3, 5)); resize(M, 3); resize(none, 2); resize(v, (0, 2))
apply_along_axis(diag, 1, M.T); apply_along_axis(lambda x, c: x.sum() * c, 0, T, 2)
apply_over_axes(sum, T, [0, -1]); array(M); array([v, w]); array(v, ndmin=3)
array([[1, 2], [3, 4]]); array(2.5); array(i, float32); asanyarray(v); asfortranarray(M); copy(M)
require(M.T, None, ["C", "W"]); identity(3); tri(3); tri(3, 5, 1, int32); indices((2, 3))
indices((2, 3), sparse=True); ix_(k, [0, 2]); mgrid[0:3, 1:2:3j]; mgrid[:4]; ogrid[0:1:0.25, -1:1]
r_[v, 0, 1:4]; r_[1, 2.5]; r_["1,2", u, u]; r_[0:1:3j, i]; c_[v, w]; c_[M.T, v]; r_["0,2,0", u, u]
M[s_[1:, ::2]]; v[index_exp[::2]]; fromiter(range(9), int16, 4)
fromfunction(lambda a, b, c: a * c + b, (2, 3), c=10)

choose(k, [v, w, 0.5]); choose(i, M, mode="wrap"); choose(i, [1, 2], mode="clip"); choose(1, M)
choose(K[:4, :1], [v, w, i]); select([v > 0, w > 0], [v, M], -1); select([i > 3], [1]); delete(v, 2)
delete(M, [0, -1, 0], 1); delete(M, slice(1, None, 2), 0); delete(M, []); insert(v, 2, 9)
insert(v, -1, u); insert(M, 1, M[:, 0], 1); insert(M, 4, v, 0); insert(i, 0, 2.7)
diag_indices(3, 3); diag_indices_from(Q); tril_indices_from(M, 1); triu_indices_from(M.T, -2)
[f(n, d, m) for f in (tril_indices, triu_indices) for n, m in [(4, 3), (2, 5), (0, 2), (2, 0)] for
  d in (-9, -1, 0, 2, 9)]
ravel_multi_index((k, k[::-1]), (3, 4)); ravel_multi_index((i, j), (3, 4), ("wrap", "clip"), "F")
unravel_index(k * 11, (2, 3, 4)); unravel_index(7, (3, 4), "F"); lexsort((v, k)); lexsort(K.T)
lexsort((M, mask), 0); sort_complex(z); sort_complex(v); partition(M, 2)[:, 2]
partition(M, (0, -1), None)[::27]; argpartition(M, 1, 0)[1]
sort(argpartition(long, 9)[:, :9]); partition(g[:, None] + long[0], 9)[:, 9]
packbits(mask); packbits(mask, 0, "little"); packbits(i); packbits(k[:0]); unpackbits(octets)
unpackbits(octets, 0, 11, "little"); unpackbits(octets, -1, -3); unpackbits(octets, 1, 30)
changed(put, v, [0, -1, 3], u[:2]); changed(put, M.T, i, 5, "wrap")
changed(put, v, i[:2], u, "clip"); changed(putmask, M, mask, v); changed(putmask, M.T, mask.T, 1)
changed(putmask, M, mask, M * 2); changed(fill_diagonal, M, u); changed(fill_diagonal, M.T, 0, True)
changed(fill_diagonal, M.T, 1); changed(fill_diagonal, T[:, :3, :3], 7)

[f(g[:n], t, norm=m) for f in (fft.dct, fft.idct) for t in (1, 2, 3, 4) for n, m in [(2, None), (5,
  "ortho"), (6, "forward")]]
[f(g[:n], t, norm=m) for f in (fft.dst, fft.idst) for t in (1, 2, 3, 4) for n, m in [(1, None), (5,
  "ortho"), (6, "forward")]]
fft.dct(Z, n=6, axis=0); fft.dct(v, 3, norm="ortho", orthogonalize=False); fft.dct(i)
fft.dct(v[:1], 3); fft.dctn(M); fft.idctn(T, 3, (5, -1), (0, 1), "ortho"); fft.dstn(M, 1)
fft.idstn(M, axes=0); special.expit(v * 9); special.expit(odd); special.logit(v / 9 + 0.5)
special.logit(odd); special.ndtr(v * 2); special.ndtr(odd); special.log_ndtr(g * 30)
special.log_ndtr(odd[:7]); special.log_ndtr(odd[9:]); special.ndtri(v / 6 + 0.5)
special.ndtri(abs(odd)); special.erfcx(g * 2); special.erfcx(abs(g) * 40); special.erfcx(odd)
special.xlogy(v, w * w); special.xlogy(odd[:, None], odd)
special.betaln(v * v + 0.1, w * w * 900 + 1); special.betaln(v - 2, w); special.i0e(g * 9)
special.i1e(g * 9); special.i0e(odd); special.i1e(odd)
"""

# The shapes of their results depend on values, or the host reads those.
PLAIN = """
argwhere(mask); argwhere(i[0]); argwhere(i[2]); flatnonzero(mask); compress([0, 1, 1], M, 1)
compress(k, M); extract(mask, M); piecewise(v, [v < 0, v > 1], [lambda x: -x, 2, lambda x: x * x])
piecewise(v, v > 9, [sin]); delete(v, k); delete(M, k > 0, 1); delete(g, slice(None, None, 2))
insert(v, [1, 1, -1], u); insert(M, k[:2], 0, 1); insert(M, [1], M[:, :2], 1)
insert(v, slice(0, 4, 2), 1); insert(v, [], []); changed(place, M, mask, u)
mask_indices(4, triu, 1); trim_zeros(r_[0, u, 0, 0]); trim_zeros(k[1:5], "b"); trim_zeros(k * 0)
trim_zeros(pad(Q, 1)); trim_zeros(pad(Q, 1), "f", 1); unique(i); unique(K, True, True, True)
unique(N, True, True, True); unique(holes, equal_nan=False); unique(K, True, True, True, 0)
unique(K.T, axis=1); unique(none, return_counts=True); unique(mask)
unique(holes, return_counts=True); union1d(i, K); union1d(v, u); intersect1d(i, j)
intersect1d(v, none); intersect1d(i, j, return_indices=True); setdiff1d(i, j)
setdiff1d(i[:4], j, True); setxor1d(i, j); histogram2d(g, g[::-1])
histogram2d(i, j, [-20, 0, 3, 12], density=True); histogramdd(M.T, 2)
histogramdd([v, w], [3, [-1, 0, 2]], weights=k); histogramdd(g, 3, [(0, 1)], True)
[histogram_bin_edges(x, r) for x in (g, k) for r in "auto fd doane scott rice sturges
  sqrt".split()]
histogram_bin_edges(g, "auto", (0, 1)); histogram_bin_edges(none, "auto")
histogram_bin_edges(v, [0.0, 1, 2]); polymul(v, u); polymul(k[1:], i); polydiv(v, u); polydiv(u, v)
polydiv([1, 0, -1], [1, 1]); polydiv(v, [2]); poly(Q); poly([1j, -1j])
sort(roots([0, 1, -3, 2, 0])); polyfit(rising, v, 2, cov=True)
polyfit(rising, M.T, 1, full=True)[1:4:2]; polyfit(rising, M.T, 1, cov=True); real_if_close(z)
real_if_close(v + 1e-20j); asarray_chkfinite(v); array_equal(v, v); array_equal(v, w)
array_equal(v, u); array_equal(odd, odd); array_equal(odd, odd, True); array_equiv(v, [v, v])
array_equiv(v, u); shape(M); shape([[1, 2]]); ndim(3); size(T); size(T, 1); isfortran(M.T)
isfortran(M); isfortran(v); isfortran(copy(M, "F")); isfortran(array(M, order="F")); iscomplexobj(z)
isrealobj(1j); iterable(v); iterable(3); [isscalar(x) for x in (1, 2.5, "a", v, [1], None)]
list(ndindex(2, 3)); list(ndenumerate(K[:2]))
[issubdtype(a, b) for a in (int8, uint8, float32, complex64, bool_, floating) for b in (integer,
  signedinteger, unsignedinteger, floating, complexfloating, inexact, number, generic, float32)]
promote_types(int8, uint8) == int16; common_type(Z, v) == Z.dtype; array_str(k[0, ...])
"1" in array_repr(k)
[min_scalar_type(x).name for x in (True, 255, 256, -129, 2**40, 1.5, 1e5, 1e50, 1j, inf, k)]
frombuffer(b"abcdef", uint8, 3, 1); fromstring("1 2.5", sep=" ")
loadtxt(["1,2", "3,4"], delimiter=","); genfromtxt(["1,", "3,4"], delimiter=",")
"""

REFUSED = {
    ValueError: """
        average(v, weights=v * 0); average(M, 0, v); nanargmax(holes, 1); digitize(v, w)
        interp(v, u, v); interp(v, none, none); interp(v, u, u, period=0); gradient(v[:1])
        gradient(v, u); gradient(v, edge_order=3); convolve(v, none); convolve(v, u, "wide")
        convolve(M, v); geomspace(0, 1); vander(M); polyder(v, -1); polyfit(v, w, -1); dot(v, u)
        partition(v, 7); lexsort((v, u)); ravel_multi_index((k,), (2,)); unravel_index(i, (99,))
        choose(k - 1, [v, w]); select([], []); block([v, [w]]); block([]); vsplit(v, 1)
        rot90(M, 1, (0, 0)); resize(v, -1); nanquantile(N, 2); histogramdd(M, [2, 2])
        histogram_bin_edges(v, "best"); fill_diagonal(v, 0); asarray_chkfinite(odd)
        fromiter(range(2), int8, 3); cumsum(v, out=u); place(v, v > 0, []); fft.dct(v, 5)
        fft.dct(v[:1], 1); unpackbits(octets, count=-99); array([1], copy=False); delete(v, True)
    """,
    TypeError: """
        gcd(v, w); ldexp(v, w); fabs(z); packbits(v); unpackbits(i); average(M, weights=v)
        gradient(M, 1, 2, 3); polyfit(v, u, 1); select([k], [v]); block([(v, w)]); put([1], 0, 1)
        unravel_index(v, (9,)); ediff1d(i, 0.5); choose(v, [v, w])
    """,
    IndexError: "delete(v, 7); delete(v, i); insert(v, 8, 0); insert(v, [0, 9], 0); put(v, 7, 0)",
}


def calls_in(table):
    """A line that is indented by two spaces continues the one before it."""
    lines = re.sub(r"\n  (?! )", " ", table)
    return [call.strip() for call in re.split(r"[;\n]", lines) if call.strip()]


def each(*tables):
    return pytest.mark.parametrize("call", [call for table in tables for call in calls_in(table)])


def changed(write, x, *arguments):
    copy = x.T.copy().T if x.ndim == 2 else x.copy()
    write(copy, *arguments)
    return copy


def inputs_of(call, dtype="float64"):
    kinds = {"f": dtype, "c": np.result_type(dtype, np.complex64)}
    used = {name: INPUTS[name] for name in re.findall(r"\w+", call) if name in INPUTS}
    return {name: a.astype(kinds.get(a.dtype.kind, a.dtype)) for name, a in used.items()}


def leaves(result):
    is_nested = isinstance(result, (tuple, list))
    return [leaf for part in result for leaf in leaves(part)] if is_nested else [result]


def evaluated(call, library, inputs):
    areas = {"fft": scipy.fft, "special": scipy.special} if library is np else {}
    with np.errstate(all="ignore"):
        return leaves(eval(call, vars(library) | areas | inputs | {"changed": changed}))


@pytest.fixture
def defaults():
    def choose(device, dtype):
        nw.set_default_device(device)
        nw.set_default_dtype(dtype)

    before = nw.default_device(), nw.default_dtype()
    yield choose
    choose(*before)


def check_against_numpy(call, device, dtype, tolerance):
    inputs = inputs_of(call, dtype)
    found = evaluated(call, nw, {name: put(a, device) for name, a in inputs.items()})
    for ours, theirs in zip(found, evaluated(call, np, inputs), strict=True):
        if not isinstance(ours, nw.Tensor):
            assert ours == theirs
            continue
        theirs = np.asarray(theirs)
        assert ours.device == device
        assert ours.numpy().dtype.kind == theirs.dtype.kind
        if theirs.dtype.kind in "biu":
            assert_same(ours, theirs)
            continue
        assert dtype != "float64" or ours.dtype == theirs.dtype
        scale = min(np.abs(theirs[np.isfinite(theirs)]).max(initial=0), 10)
        assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale / 10)


@pytest.mark.filterwarnings("ignore")
@each(COMPILED, PLAIN)
def test_agrees_with_numpy(call, device, defaults):
    defaults(device, "float32")
    check_against_numpy(call, device, "float32", 3e-5)
    if device == "cpu":
        defaults(device, "float64")
        check_against_numpy(call, device, "float64", 1e-12)


@each(COMPILED)
def test_compiles(call):
    inputs = {name: put(a, "cpu") for name, a in inputs_of(call).items()}
    compiled = nw.compile(lambda given: evaluated(call, nw, given))
    for ours, plain in zip(compiled(inputs), evaluated(call, nw, inputs), strict=True):
        assert_close(ours, plain.numpy(), rtol=1e-6 if ours.dtype == "float32" else 1e-13)


def has_derivatives(call):
    # Edges that are found from the data count as constants.
    finds_edges = re.search(r"histogram(2d\(g|dd|_bin)", call)
    return not finds_edges and not SMOOTH.keys().isdisjoint(inputs_of(call))


@pytest.mark.parametrize("call", list(filter(has_derivatives, calls_in(COMPILED + PLAIN))))
def test_gradient_agrees_with_differences(call, defaults):
    defaults("cpu", "float64")
    inputs = {name: put(a, "cpu") for name, a in inputs_of(call).items()}
    smooth = {name: x for name, x in inputs.items() if name in SMOOTH}

    def total(changing):
        results = [y for y in evaluated(call, nw, inputs | changing) if isinstance(y, nw.Tensor)]
        floats = [y for y in results if nw.issubdtype(y.dtype, nw.inexact)]
        weighted = [y * put(normal(1, *y.shape, dtype=y.dtype.name), "cpu") for y in floats]
        return sum((nw.real(nw.where(nw.isfinite(y), y, 0)).sum() for y in weighted), nw.zeros(()))

    steps = {name: 1e-6 * normal(2, *x.shape, dtype=x.dtype.name) for name, x in smooth.items()}
    ahead, behind = (
        total({name: x + put(sign * steps[name], "cpu") for name, x in smooth.items()})
        for sign in (1, -1)
    )
    gradient = nw.grad(total)(smooth)
    found = sum(np.vdot(gradient[name].numpy(), step).real for name, step in steps.items())
    assert found == pytest.approx(float(ahead - behind) / 2, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize(
    ("call", "error"), [(call, error) for error in REFUSED for call in calls_in(REFUSED[error])]
)
def test_refuses_what_numpy_does(call, error, device, defaults):
    defaults(device, "float32")
    inputs = {name: put(a, device) for name, a in inputs_of(call, "float32").items()}
    with pytest.raises(error):
        [result.numpy() for result in evaluated(call, nw, inputs)]


def test_every_name_is_checked():
    checked = set(re.findall(r"\w+", Path(__file__).read_text()))
    names = {name for name, member in vars(nw._numpy).items() if callable(member)}
    assert {
        name for name in names - checked if not isinstance(getattr(nw, name), nw.DType)
    } == set()
    assert all(getattr(nw, name) == np.dtype(getattr(np, name)) for name in names - checked)
    assert nw.ndarray is nw.Tensor


def test_the_support_page_lists_all_that_is_left_out():
    functions = [name for name in np.__all__ if not name.startswith("_")]
    functions = [name for name in functions if not isinstance(getattr(np, name), type)]
    functions = {name for name in functions if callable(getattr(np, name))}
    assert functions - set(vars(nw)) == functions & set(" ".join(LEFT_OUT.values()).split())
    assert len(functions & set(vars(nw))) >= 350


@pytest.mark.parametrize("kth", [0, 9, 300, 1250, -200, -1])
def test_a_partition_of_long_rows_loses_nothing(kth, device):
    a = np.round(normal(0, 2500, 2), 1)
    a[::50] = NAN
    order = nw.argpartition(put(a, device), kth, 0).numpy()
    assert_same(np.sort(order, 0), np.indices(a.shape)[0])
    for found in [np.take_along_axis(a, order, 0), nw.partition(put(a, device), kth, 0).numpy()]:
        parts = np.split(found, [kth % 2500, kth % 2500 + 1])
        assert_same(np.vstack([np.sort(part, 0) for part in parts]), np.sort(a, 0))


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32", "int64"])
@pytest.mark.parametrize("kth", [[3], [35_000], [20_000, 21_000, -40_000], [0, -1]])
def test_a_partition_on_the_cpu_is_one_order_for_values_positions_and_gradients(dtype, kth):
    steps = np.arange(70_001)
    rows = [normal(0, steps.size) * 900, steps // 3, -steps // 3, steps % 4, steps * 0]
    for a in np.stack(rows).astype(dtype), rows[0].astype(dtype):
        found = nw.partition(put(a, "cpu"), kth).numpy()
        order = nw.argpartition(put(a, "cpu"), kth).numpy()
        assert_same(found, np.take_along_axis(a, order, -1))
        assert_same(np.sort(order), np.broadcast_to(steps, a.shape))
        parts = np.split(found, np.sort([k % steps.size + i for k in kth for i in (0, 1)]), -1)
        assert_same(np.hstack([np.sort(part) for part in parts]), np.sort(a))
    if dtype == "float32":
        slopes = nw.grad(lambda x: nw.partition(x, kth) @ put(steps.astype(dtype), "cpu"))
        assert_same(slopes(put(a, "cpu")), np.argsort(order).astype(dtype))


def test_lists_go_beside_the_arrays_with_their_digits(device):
    x = nw.zeros(1, device=device)
    assert nw.hstack([[1.0], x, 2]).device == device
    assert_same(nw.append(nw.zeros(1, "float64"), [0.1]), [0, 0.1])


def test_array_copies_and_out_is_returned(device):
    x, out = nw.ones(3, device=device), nw.zeros(3, device=device)
    nw.array(x)[0] = 5
    assert nw.cumsum(x, out=out) is out
    assert out.tolist() == [1, 2, 3]


def test_subnormal_numbers_are_split_and_scaled_exactly():
    a = np.array([5e-324, -3e-310, 1.5, 2.5, 1.7e308])
    powers = np.array([2097, 1030, -1074, -1075, -2090])
    assert_same(nw.ldexp(put(a, "cpu"), put(powers, "cpu")), np.ldexp(a, powers))
    for ours, theirs in zip(nw.frexp(put(a, "cpu")), np.frexp(a), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("ndtri", np.r_[np.logspace(-300, -1, 99), np.linspace(0.1, 0.999, 99), 0.5 + 1e-12]),
        ("log_ndtr", np.r_[-np.logspace(-3, 100, 99), np.linspace(0, 5, 99)]),
        ("erfcx", np.r_[np.linspace(-5, 30, 99), np.logspace(1, 300, 99)]),
        ("logit", np.r_[np.logspace(-300, -1, 99), 0.5 + np.logspace(-15, -1, 99)]),
    ],
)
def test_tails_keep_their_digits(name, points):
    found = getattr(nw.special, name)(put(points, "cpu"))
    assert_close(found, getattr(scipy.special, name)(points), rtol=2e-14)


def test_files_pass_between_the_libraries(tmp_path):
    a = whole(0, 3, 2)
    for save in [nw.savez, nw.savez_compressed]:
        save(tmp_path / "both", put(a, "cpu"), other=[1, 2])
        with np.load(tmp_path / "both.npz") as archive:
            assert_same(archive["arr_0"], a)
            assert_same(archive["other"], [1, 2])
    text = io.StringIO()
    nw.savetxt(text, put(a, "cpu"), "%g")
    assert_same(np.loadtxt(text.getvalue().splitlines(), "float32"), a)
    a.tofile(tmp_path / "raw")
    assert_same(nw.fromfile(tmp_path / "raw", "float32", offset=4), a.ravel()[1:])
    assert (Path(nw.get_include()) / "numweft/numweft.h").exists()
