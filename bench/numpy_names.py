"""Times our functions of NumPy's names beside NumPy, at a million elements on the CPU.

`python bench/numpy_names.py [PATTERN]` prints NumPy's time over ours for each call that matches, so
above 1 we are faster. Functions that only make a view, or read a file, are left out.
"""

import re
import statistics
import sys
import time
from typing import Any

import numweft as nw
import scipy.fft
import scipy.special

import numpy as np

N = 10**6
CALLS = """
fabs(x); rint(x); deg2rad(x); rad2deg(x); isposinf(x); isneginf(x); sinc(x); spacing(x); i0(x)
bitwise_count(i); fmax(x, y); fmin(x, y); fmod(x, y); heaviside(x, y); logaddexp2(x, y); gcd(i, j)
lcm(i, j); ldexp(x, k); frexp(x); modf(x); divmod(x, y); float_power(p, y); iscomplex(z); isreal(z)
real_if_close(z); array_equal(x, y); array_equiv(x, y); dot(x, y); inner(x, y); vdot(z, z)
outer(v, v); matvec(M, v); vecmat(v, M); cross(P, P); trace(M); cumsum(x); cumprod(s); nancumsum(h)
nancumprod(s); nanprod(s); ptp(x); average(x, weights=p); nanargmax(h); nanargmin(h); nanvar(h)
nanstd(h); nanmedian(h); nanquantile(h, 0.3); nanpercentile(h, [5, 95]); digitize(x, t)
histogram_bin_edges(x, "auto"); histogram2d(x, y); histogramdd(P); interp(x, t, v); gradient(x)
gradient(M); ediff1d(x); trapezoid(x); trapezoid(x, y); convolve(x, v[:5]); convolve(x, v[:100])
correlate(x, v[:30]); unwrap(x); bartlett(N); blackman(N); hamming(N); hanning(N); kaiser(N, 5)
logspace(0, 1, N); geomspace(1, 9, N); vander(v); vander(x[:200000], 5); polyval(v[:6], x)
polyadd(x, y); polysub(x, y); polyder(x); polyint(x); polymul(x, v[:5]); polyfit(x, y, 3)
ravel(M.T); concatenate([x, y]); vstack([x, y]); hstack([x, y]); dstack([x, y]); append(x, y)
column_stack([x, y]); block([[M], [M]]); resize(v, N); trim_zeros(x); array(x); copy(x)
asfortranarray(M); asarray_chkfinite(x); identity(1000); tri(1000); indices((1000, 1000))
mgrid[:1000, :1000]; r_[x, y]; fromfunction(add, (1000, 1000)); argwhere(m); flatnonzero(m)
compress(m, x); extract(m, x); choose(k, [x, y, p]); select([m, ~m], [x, y]); delete(x, 5)
piecewise(x, [m], [sin, 0]); delete(x, i[:1000]); insert(x, 5, 1); insert(x, i[:1000], v)
put(o, i, x); place(o, m, v); putmask(o, m, x); fill_diagonal(M, 1); tril_indices(1414)
triu_indices(1414); mask_indices(1000, triu); ravel_multi_index((k, i), (3, N))
unravel_index(i, (100, 100, 100)); partition(x, 1000); argpartition(x, 1000); lexsort((x, k))
sort_complex(z); unique(x); unique(i, return_counts=True); unique(K, axis=0); union1d(x, y)
intersect1d(x, y); setdiff1d(x, y); setxor1d(x, y); packbits(m); unpackbits(b)
fft.dct(x); fft.idct(x); fft.dst(M); fft.idst(M); fft.dctn(M); fft.idctn(M); fft.dct(M, 4)
special.expit(x); special.logit(p); special.ndtr(x); special.ndtri(p); special.log_ndtr(x)
special.erfcx(x); special.xlogy(x, p); special.betaln(p, s); special.i0e(x); special.i1e(x)
rng.standard_cauchy(N); rng.lognormal(size=N); rng.gumbel(size=N); rng.logistic(size=N)
rng.rayleigh(size=N); rng.pareto(3, N); rng.power(3, N); rng.weibull(3, N); rng.wald(1, 2, N)
rng.triangular(0, 1, 3, N); rng.vonmises(0, 2, N); rng.noncentral_chisquare(3, 2, N)
rng.noncentral_f(3, 5, 2, N); rng.geometric(0.1, N); rng.logseries(0.6, N); rng.zipf(2, N)
rng.negative_binomial(5, 0.3, N); rng.hypergeometric(90, 70, 50, N); rng.shuffle(o)
rng.permuted(M, axis=1)
zeros(N); ones(N); full(N, 2.0); arange(N); linspace(0, 1, N); eye(1000); zeros_like(x)
ones_like(x); full_like(x, 2); astype(x, float32); ascontiguousarray(M.T); clip(x, 0, 1)
where(m, x, y); take(x, i); take_along_axis(x, i, 0); tile(v, 1000); repeat(v, 1000); roll(x, 5)
pad(x, 3); meshgrid(v, v); concat([x, y]); stack([x, y]); tril(M); triu(M); diag(v); diagflat(v)
nonzero(m); count_nonzero(x); all(m); any(m); sum(x); prod(s); mean(x); var(x); std(x); max(x)
min(x); argmax(x); argmin(x); nansum(h); nanmean(h); nanmax(h); nanmin(h); cumulative_sum(x)
cumulative_prod(s); diff(x); median(x); quantile(x, 0.3); percentile(x, 30); cov(M); corrcoef(M)
bincount(i); bincount(k, x); histogram(x); sort(x); argsort(x); searchsorted(t, x); isin(i, j)
isin(x, y); isin(x, y[:3]); unique_all(i); unique_counts(i); unique_inverse(i); unique_values(x)
tensordot(M, M); einsum("ij,j", M, v); kron(M[:40, :40], M[:25, :25]); angle(z); round(x)
round(x, 2); fix(x); nan_to_num(h); isclose(x, y); allclose(x, x); polydiv(x[:1000], v[:5])
repeat(x, k); repeat(v, i[:1000] % 2000); repeat(v, i[:1000] * 0 + 1000)
poly(v[:100]); roots(v[:100]); apply_along_axis(sort, 1, M); apply_over_axes(sum, M, [0])
"""


def ufunc_calls() -> list[str]:
    """A call of each ufunc that CALLS lacks, on floats if it takes them."""
    found = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc)}
    calls = []
    for name, ufunc in sorted(found.items()):
        if hasattr(nw, name) and not re.search(rf"(^|; ){name}\(", CALLS, re.MULTILINE):
            takes_floats = any(types.startswith("d") for types in ufunc.types)
            floats = ["M", "M"] if ufunc.signature else ["r" if name == "arccosh" else "p", "s"]
            calls.append(
                f"{name}({', '.join((floats if takes_floats else ['i', 'k'])[: ufunc.nin])})"
            )
    return calls


def inputs() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y, o = rng.standard_normal((3, N))
    i, j = rng.integers(0, N, (2, N))
    return {
        **{"x": x, "y": y, "o": o, "i": i, "j": j, "k": i % 3, "z": x + 1j * y, "m": x > 0},
        **{"p": rng.random(N), "s": 1 + x * 1e-4, "h": np.where(y > 1, np.nan, x), "v": x[:1000]},
        **{"t": np.sort(y[:1000]), "M": x.reshape(1000, 1000).copy(), "P": x[1:].reshape(-1, 3)},
        **{"K": i.reshape(-1, 2) % 100, "b": i[: N // 8].astype(np.uint8), "r": 1 + abs(x)},
    }


def seconds(call: str, names: dict[str, Any]) -> float:
    """The best of two runs, or of as many as fit in 30 ms."""
    code = compile(call, "call", "eval")
    times: list[float] = []
    deadline = time.perf_counter() + 0.03
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        eval(code, names)
        times.append(time.perf_counter() - start)
    return min(times)


def main(pattern: str = "") -> None:
    nw.set_default_dtype("float64")
    given = inputs()
    theirs = vars(np) | given | {"fft": scipy.fft, "special": scipy.special}
    ours = vars(nw) | {name: nw.array(a) for name, a in given.items()}
    theirs |= {"N": N, "rng": np.random.default_rng(0)}
    ours |= {"N": N, "rng": nw.random.default_rng(0)}
    ratios = []
    for call in re.split(r"; |\n", CALLS.strip()) + ufunc_calls():
        if re.match(pattern, call):
            with np.errstate(all="ignore"):
                reference, found = seconds(call, theirs), seconds(call, ours)
            ratios.append(reference / found)
            print(f"{ratios[-1]:6.2f} {found * 1e3:8.2f} ms  {call}")
    slow = sum(ratio < 0.8 for ratio in ratios)
    print(f"{len(ratios)} calls, median {statistics.median(ratios):.2f}, {slow} under 0.8")


if __name__ == "__main__":
    main(*sys.argv[1:])
