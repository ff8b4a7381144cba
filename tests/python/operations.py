"""Every public function, as calls that have derivatives or as one that has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numweft as nw
from numweft import distance, fft, linalg, nn, polynomial, special, stats

import numpy as np


@dataclass
class Case:
    name: str
    function: Callable
    shapes: list
    # The inputs are drawn from here, and the imaginary parts from around 0.
    low: float = -2
    high: float = 2
    takes_complex: bool = True

    def inputs(self, dtype, seed=0):
        rng = np.random.default_rng(seed)
        arrays = [rng.uniform(self.low, self.high, shape) for shape in self.shapes]
        if dtype.startswith("complex"):
            arrays = [a + 1j * rng.uniform(-1, 1, np.shape(a)) for a in arrays]
        return [np.asarray(a, dtype) for a in arrays]


def like(x, values):
    return nw.asarray(values, device=x.device)


def written(write):
    def function(x, *values):
        y = x.copy()
        write(y, *values)
        return y

    return function


def setting(subscript):
    return written(lambda y, values: y.__setitem__(subscript, values))


def cases_of(module, names, arity=1, **options):
    shapes = [(2, 3), (3,), (2, 1)][:arity]
    return [Case(name, getattr(module, name), shapes, **options) for name in names.split()]


def real(name, function, *shapes, **options):
    return Case(name, function, list(shapes), takes_complex=False, **options)


def both(name, function, *shapes, **options):
    return Case(name, function, list(shapes), **options)


M = (3, 4)
T = (2, 3, 4)
REAL = {"takes_complex": False}
POSITIVE = {"low": 0.3, "high": 2.5}
ROWS = [[0, 2, 2, 0], [1, 1, 2, 0]]

CASES = [
    *cases_of(nw, "negative positive abs square sign real imag conj angle round nan_to_num"),
    *cases_of(nw, "exp exp2 expm1 sin cos sinh cosh tanh asinh atan"),
    *cases_of(nw, "sqrt log log1p log2 log10 reciprocal", **POSITIVE),
    *cases_of(nw, "tan asin acos atanh", low=-0.9, high=0.9),
    *cases_of(nw, "acosh", low=1.2, high=3),
    *cases_of(nw, "ceil floor trunc cbrt", **REAL),
    *cases_of(nw, "add subtract multiply", 2),
    *cases_of(nw, "divide pow", 2, **POSITIVE),
    *cases_of(nw, "maximum minimum atan2 hypot logaddexp copysign", 2, **REAL),
    *cases_of(nw, "floor_divide remainder", 2, **REAL),
    *cases_of(nw, "sinc rint"),
    *cases_of(nw, "fma add_mul", 3),
    *cases_of(nw, "clip", 3, **REAL),
    *cases_of(nn, "relu sigmoid silu gelu elu leaky_relu softplus softmax log_softmax", **REAL),
    *cases_of(nn, "hardtanh hardswish hardsigmoid mish selu", low=-4, high=4, **REAL),
    *cases_of(nn, "mse_loss l1_loss huber_loss binary_cross_entropy_with_logits", 2, **REAL),
    *cases_of(nn, "kl_div", 2, **POSITIVE, **REAL),
    *cases_of(nn, "relu_mul sigmoid_mul silu_mul gelu_mul prelu layer_norm rms_norm", 2, **REAL),
    both("pow", lambda x: x**2 + x**3 + 2**x, M),
    both("where", lambda x, y: nw.where(nw.real(x) > 0, x, y), M, (4,)),
    both("masked_fill", lambda x, y: nw.masked_fill(x, nw.real(x) > 0, y), M, ()),
    real("gelu", lambda x: nn.gelu(x, "tanh"), M),
    real("gelu_mul", lambda x, y: nn.gelu_mul(x, y, "tanh"), M, M),
    real("softplus", lambda x: nn.softplus(x, -2), M),
    real("softmax", lambda x, bias: nn.softmax(x, 1, bias), T, (3, 1)),
    real("log_softmax", lambda x, bias: nn.log_softmax(x, -1, bias), (2, 40), (40,)),
    real("layer_norm", nn.layer_norm, (2, 2, 36), (36,), (36,)),
    real("layer_norm", nn.layer_norm, T, M, (4,)),
    real("add_layer_norm", nn.add_layer_norm, (2, 33), (2, 33), (33,), (33,)),
    real("add_rms_norm", nn.add_rms_norm, M, M, (4,)),
    real("group_norm", lambda x, w, b: nn.group_norm(x, 2, w, b), (2, 4, 3), (4,), (4,)),
    both("linear", nn.linear, T, (5, 4), (5,)),
    both("linear", lambda x, w, r: nn.linear(x, w, residual=r), (4,), (5, 4), (5,)),
    *[
        real(
            "linear",
            lambda x, w, b, r, name=name: nn.linear(x, w, b, activation=name, residual=r),
            *(M, (2, 4), (2,), (3, 2)),
        )
        for name in ["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]
    ],
    real("rope", lambda x: nn.rope(x, like(x, [0, 1, 5])), (3, 4)),
    real(
        "attention",
        lambda x: nn.attention(*nw.split(x.swapaxes(1, 2), 3, axis=1), window=2, softcap=2),
        (1, 3, 6, 2),
    ),
    real("attention", lambda *x: nn.attention(*x, causal=True), (1, 2, 3, 2), *[(1, 1, 4, 2)] * 2),
    real(
        "attention",
        lambda q, k, v, mask: nn.attention(q, k, v, mask=mask, key_lengths=like(q, [3, 2])),
        *[(2, 1, 3, 2)] * 3,
        (3, 3),
    ),
    real(
        "conv1d",
        lambda *x: nn.conv1d(*x, 2, 1, groups=2, activation="tanh"),
        (2, 2, 5),
        (4, 1, 3),
        (4,),
    ),
    real("conv2d", lambda *x: nn.conv2d(*x, dilation=(2, 1)), (2, 2, 4, 3), (3, 2, 2, 2)),
    real("conv3d", nn.conv3d, (1, 2, 3, 2, 3), (2, 2, 2, 1, 2)),
    real("conv_transpose3d", nn.conv_transpose3d, (1, 2, 2, 1, 2), (2, 1, 2, 2, 1)),
    real("conv_transpose1d", lambda *x: nn.conv_transpose1d(*x, 3), (2, 3), (2, 2, 2), (2,)),
    real("conv_transpose2d", nn.conv_transpose2d, (1, 2, 2, 3), (2, 1, 2, 2)),
    real("max_pool2d", lambda x: nn.max_pool2d(x, (5, 2), 1, 1), (1, 5, 3)),
    real("avg_pool2d", lambda x: nn.avg_pool2d(x, (5, 2), 1, 1, True), (1, 5, 3)),
    real("max_pool1d", lambda x: nn.max_pool1d(x, 3, 2, 1), T),
    real("avg_pool1d", lambda x: nn.avg_pool1d(x, 3, 2, 1), T),
    real("max_pool3d", lambda x: nn.max_pool3d(x, 2, 1), (1, 2, 3, 3)),
    real("avg_pool3d", lambda x: nn.avg_pool3d(x, 2, 1), (1, 2, 3, 3)),
    *[
        real(name, lambda x, name=name: getattr(nn, name)(x, 2), (1, 3, 2, 3)[: rank + 1])
        for rank in (1, 2, 3)
        for name in (f"adaptive_max_pool{rank}d", f"adaptive_avg_pool{rank}d")
    ],
    real("grid_sample", nn.grid_sample, (1, 2, 3, 3), (1, 2, 2, 2)),
    real("interpolate", lambda x: nn.interpolate(x, 5, mode="linear"), T),
    both("pixel_shuffle", lambda x: nn.pixel_shuffle(x, 2), (4, 2, 1)),
    real("batch_norm", lambda x, w: nn.batch_norm(x, weight=w, training=True), T, (3,)),
    real("batch_norm", lambda x, m, v: nn.batch_norm(x, m, v * v + 1), T, (3,), (3,)),
    real("instance_norm", lambda x, b: nn.instance_norm(x, bias=b), T, (3,)),
    real(
        "cross_entropy",
        lambda x, w: nn.cross_entropy(x, like(x, [1, -100, 3]), w),
        M,
        (4,),
        **POSITIVE,
    ),
    real("cross_entropy", nn.cross_entropy, M, M),
    both("embedding", lambda w: nn.embedding(like(w, ROWS), w), M),
    both("matmul", nw.matmul, M, (4, 2)),
    both("matmul", nw.matmul, (4,), (4,)),
    both("matmul", nw.matmul, (2, 1, 3, 4), (3, 4, 2)),
    both("matmul", lambda a, b: a @ b.mT, M, (2, 5, 4)),
    both("matmul", nw.matmul, (2, 0), (0, 3)),
    both("tensordot", nw.tensordot, T, (3, 4, 2)),
    both("vecdot", nw.vecdot, T, M),
    *[
        Case(name, function, [T], takes_complex=name not in ["max", "min", "logsumexp"])
        for name in ["sum", "prod", "mean", "max", "min", "var", "std", "logsumexp"]
        for reduce in [getattr(nw.special if name == "logsumexp" else nw, name)]
        for function in [
            reduce,
            lambda x, reduce=reduce: reduce(x, axis=1),
            lambda x, reduce=reduce: reduce(x, axis=(0, 2), keepdims=True),
        ]
    ],
    both("cumulative_sum", lambda x: nw.cumulative_sum(x, axis=1, include_initial=True), T),
    both("cumulative_prod", lambda x: nw.cumulative_prod(x, axis=0), (7, 2)),
    both("diff", lambda x, y: nw.diff(x, n=2, append=y), M, (3, 1)),
    both("sort", lambda x: nw.sort(x, axis=0, descending=True), M),
    real("topk", lambda x: nw.topk(x, 2).values, (2, 300), low=-500, high=500),
    both("take", lambda x: nw.take(x, like(x, ROWS), axis=1), T),
    both("take_along_axis", lambda x: nw.take_along_axis(x, like(x, ROWS), axis=0), M),
    both("take_along_axis", lambda x: nw.take_along_axis(x, like(x, [[1], [3]]), axis=1), (2, 4)),
    both("take_along_axis", lambda x: nw.take_along_axis(x, like(x, [[1], [1]]), axis=1), (1, 4)),
    both(
        "put_along_axis", written(lambda y, v: nw.put_along_axis(y, like(y, ROWS), v, 0)), M, (2, 4)
    ),
    *[
        Case(
            "scatter_reduce",
            lambda x, v, op=op: nw.scatter_reduce(x, like(x, ROWS), v, op=op, axis=0),
            [M, (2, 4)],
            takes_complex=op not in ["max", "min"],
        )
        for op in ["sum", "prod", "mean", "max", "min"]
    ],
    both("getitem", lambda x: x[::-1, None, 1:, ::2], T),
    both("getitem", lambda x: x[[1, 1, 0], :, [3, 3, -1]], T),
    both("getitem", lambda x: x[:, 3:], T),
    both("setitem", setting((slice(None, None, -1), 1)), T, (4,)),
    both("setitem", setting(([1, 1, 0], slice(1, 3))), M, (3, 2)),
    both("setitem", setting(([1, 0], slice(None), [3, 3])), T, ()),
    both("copyto", written(lambda y, v: nw.copyto(y.T, v)), M, (3,)),
    both("asarray", lambda x, y: nw.asarray([x, [y, 1, y, 2]]), (4,), ()),
    both("astype", lambda x: nw.astype(x, nw.result_type(x, 1j)), M),
    both("ascontiguousarray", lambda x: nw.ascontiguousarray(x.T), M),
    both("reshape", lambda x: (nw.reshape(x, (6, 4)), nw.reshape(x.mT, (4, 6))), T),
    both("permute_dims", lambda x: nw.permute_dims(x, (2, 0, 1)), T),
    both("matrix_transpose", nw.matrix_transpose, T),
    both("swapaxes", lambda x: nw.swapaxes(x, 0, 2), T),
    both("moveaxis", lambda x: nw.moveaxis(x, 0, 2), T),
    both("expand_dims", lambda x: nw.expand_dims(x, axis=1), M),
    both("squeeze", lambda x: nw.squeeze(x, 1), (3, 1)),
    both("flip", nw.flip, T),
    both("broadcast_to", lambda x: nw.broadcast_to(x, T), (3, 1)),
    both("broadcast_arrays", nw.broadcast_arrays, (3, 1), (4,)),
    both("meshgrid", nw.meshgrid, (3,), (4,)),
    both("unstack", nw.unstack, M),
    both("split", lambda x: nw.split(x, 2, axis=1), M),
    both("array_split", lambda x: nw.array_split(x, 2), M),
    both("sliding_window_view", lambda x: nw.sliding_window_view(x[::-1], (2, 2)), M),
    both("concat", lambda x, y: nw.concat([x, y, x], axis=1), M, (3, 1)),
    both("stack", lambda x, y: nw.stack([x, y], axis=1), M, M),
    both("repeat", lambda x: nw.repeat(x, 2, axis=0), M),
    both("roll", lambda x: nw.roll(x, 1, axis=1), M),
    both("tile", lambda x: nw.tile(x, (2, 1, 2)), M),
    *[
        both("pad", lambda x, mode=mode: nw.pad(x, (1, 4), mode=mode), M)
        for mode in ["constant", "edge", "reflect", "wrap"]
    ],
    both("kron", nw.kron, M, (2,)),
    both("einsum", lambda x, y, z: nw.einsum("iij,...jk,l->k...i", x, y, z), (2, 2, 3), T, (2,)),
    both("grouped_matmul", lambda x, y: nw.grouped_matmul(x, y, like(x, [2, 4])), (5, 3), T),
    real(
        "scaled_matmul",
        lambda *x: nw.scaled_matmul(*x, out_dtype=x[0].dtype),
        (2, 3),
        M,
        (2, 1),
        (4,),
    ),
    *[
        real("scaled_matmul", lambda *x: nw.scaled_matmul(*x, out_dtype=x[0].dtype), *shapes)
        for shapes in [[(2, 1, 4), (4, 4), (1, 2), (2, 2)], [M, (2, 4, 2), (3, 2), ()]]
    ],
    real("semiring_matmul", lambda x, y: nw.semiring_matmul(x, y, "min_plus"), (2, 3), T),
    real("semiring_matmul", lambda x, y: nw.semiring_matmul(x, y, "plus_max"), (3,), M),
    both("tril", nw.tril, T),
    both("triu", lambda x: nw.triu(x, k=1), T),
    both("diag", lambda x, y: (nw.diag(x, k=1), nw.diag(y, k=-1)), M, (3,)),
    both("diagflat", nw.diagflat, (2, 2)),
]

S = (2, 3, 3)


def regular(x):
    return x + 6 * nw.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)


def hermitian(x):
    return regular((x + nw.conj(x.mT)) / 2)


def magnitudes(parts):
    """Free of the phase that each singular vector or eigenvector may have."""
    return tuple(nw.real(part * nw.conj(part)) for part in parts)


def parameters(name):
    counts = {"betainc": 2, "betaincinv": 2, "hyp1f1": 2, "hyp2f1": 3}
    return (2, 3.5) if name == "lpmv" else (1.5, 2.25, 3)[: counts.get(name, 1)]


def spare_columns(q):
    return q[:, 2:] @ nw.conj(q[:, 2:].mT)


CASES += [
    *[
        both(name, getattr(fft, name), M)
        for name in [
            "fft",
            "ifft",
            "irfft",
            "hfft",
            "fwht",
            "fftn",
            "ifftn",
            "irfftn",
            "fft2",
            "ifft2",
            "irfft2",
            "fftshift",
            "ifftshift",
        ]
    ],
    *[real(name, getattr(fft, name), M) for name in ["rfft", "ihfft", "rfftn", "rfft2"]],
    real("rfft", lambda x: fft.irfft(fft.rfft(x, 5, 0, "ortho") ** 2, 5, 0), M),
    both("fft", lambda x: fft.fft(x, 17), (5,)),
    *[both(name, getattr(fft, name), (5,)) for name in ["dct", "idst"]],
    *[
        both(name, lambda x, name=name: getattr(linalg, name)(regular(x)), S)
        for name in ["inv", "det", "slogdet", "cond"]
    ],
    both("det", lambda x: linalg.det(x), (2, 2)),
    both("solve", lambda a, b: linalg.solve(regular(a[::-1])[::-1], b), (3, 3), (2, 3, 2)),
    both("solve_triangular", lambda a, b: linalg.solve_triangular(regular(a), b, "C"), S, (3,)),
    both("solve_triangular", lambda a, b: linalg.solve_triangular(a, b, 0, True, True), S, M),
    both("solve_banded", lambda ab, b: linalg.solve_banded((0, 1), ab + 4, b), (2, 3), (3,)),
    both("cholesky", lambda x: linalg.cholesky(hermitian(x)), S),
    both("cho_factor", lambda x: linalg.cho_factor(hermitian(x))[0], (3, 3)),
    both("cho_solve", lambda c, b: linalg.cho_solve((regular(c), False), b), (3, 3), M),
    both("lu", lambda x: linalg.lu(regular(x)[::-1], True), (4, 3)),
    both("lu_factor", lambda x: linalg.lu_factor(regular(x))[0], M),
    both(
        "lu_solve",
        lambda lu, b: linalg.lu_solve((regular(lu), like(b, [2, 2, 2])), b, 2),
        (3, 3),
        (3,),
    ),
    both("qr", lambda x: tuple(linalg.qr(regular(x))), (2, 4, 2)),
    both("qr", lambda x: linalg.qr(regular(x), "r"), M),
    both("qr", lambda x: spare_columns(linalg.qr(regular(x), "complete").Q), (4, 2)),
    both("eigh", lambda x: magnitudes(linalg.eigh(hermitian(x))), (3, 3)),
    both("eigvalsh", lambda x: linalg.eigvalsh(hermitian(x), "U"), S),
    both("svd", lambda x: magnitudes(linalg.svd(x, False)), (2, 3)),
    both("svd", lambda x: spare_columns(linalg.svd(x).U), (4, 2)),
    both("svdvals", linalg.svdvals, T),
    both("polar", lambda x: linalg.polar(regular(x)), (3, 2)),
    both("pinv", lambda x: linalg.pinv(regular(x)), M),
    both("lstsq", lambda a, b: linalg.lstsq(regular(a), b)[:2], (1, 4, 2), (4,)),
    both("expm", linalg.expm, (2, 2)),
    both("matrix_power", lambda x: linalg.matrix_power(regular(x) / 6, -3), (3, 3)),
    both("vector_norm", lambda x: (linalg.vector_norm(x), linalg.vector_norm(x, axis=0, ord=3)), M),
    both("matrix_norm", lambda x: tuple(linalg.matrix_norm(x, ord=p) for p in ["nuc", -1]), T),
    both("norm", linalg.norm, M),
    both("cross", linalg.cross, (2, 3), (3,)),
    both("outer", linalg.outer, (2,), (3,)),
    both("khatri_rao", linalg.khatri_rao, M, (2, 4)),
    both("diagonal", lambda x: linalg.diagonal(x, offset=1), T),
    both("trace", linalg.trace, T),
    both("unfold", lambda x: linalg.tensor.unfold(x, 1), T),
    both("fold", lambda x: linalg.tensor.fold(x, 1, (2, 3, 2)), M),
    both("mode_dot", lambda x, m: linalg.tensor.mode_dot(x, m, 1), T, (2, 3)),
    both("hosvd", lambda x: magnitudes([linalg.tensor.hosvd(x, 1)[0]]), (2, 2, 2)),
    both("tensor_train", lambda x: magnitudes(linalg.tensor.tensor_train(x, 1)), (2, 2, 2)),
]

SHARE = {"low": 0.15, "high": 0.85}

CASES += [
    *cases_of(special, "erf erfc gamma gammaln digamma j0 j1 i0 i1", low=-5, high=5, **REAL),
    *cases_of(special, "ndtri logit", **SHARE, **REAL),
    *cases_of(special, "erfinv ellipk ellipe", low=-0.8, high=0.8, **REAL),
    real("airy", special.airy, (4,), low=-4, high=2.5),
    real("fresnel", special.fresnel, (4,)),
    *[
        real(name, lambda x, name=name: getattr(special, name)(*parameters(name), x), (3,), **SHARE)
        for name in [
            "gammainc",
            "gammaincc",
            "gammaincinv",
            "betainc",
            "betaincinv",
            "hyp1f1",
            "hyp2f1",
            "eval_legendre",
            "lpmv",
        ]
    ],
    real("sph_harm_y", lambda x, y: special.sph_harm_y(3, -1, x, y), (3,), (3,), **POSITIVE),
    *cases_of(nw, "median nanmin nanmax", **REAL),
    *cases_of(nw, "nansum nanmean nanprod nanvar nanstd cov"),
    both("corrcoef", lambda x: nw.corrcoef(x)[0, 1], (2, 5)),
    real("quantile", lambda x: nw.quantile(x, 0.3, 1), M),
    real("percentile", lambda x: nw.percentile(x, [20, 90]), M),
    *[real(name, getattr(stats, name), (5, 2)) for name in ["skew", "kurtosis"]],
    real("mode", lambda x: stats.mode(x).mode, M),
    *[
        real("cdist", lambda x, y, m=metric: distance.cdist(x, y, m, p=3), M, (2, 4))
        for metric in ["euclidean", "chebyshev", "minkowski", "correlation"]
    ],
    real("pdist", distance.pdist, M),
    real("squareform", distance.squareform, (3,)),
    both("polyval", polynomial.polyval, (2,), (4,)),
    both("polymul", polynomial.polymul, (2,), (4,)),
    both("polyfromroots", polynomial.polyfromroots, (3,)),
]

# Their shapes depend on values, or they run on the host, so they are neither batched nor compiled.
VALUE_SHAPED = [
    both("eig", lambda x: tuple(linalg.eig(x + nw.diag(like(x, [0.0, 8, 16])))), (3, 3)),
    both("eigvals", lambda x: nw.exp(linalg.eigvals(x)).sum(), S),
    both("getitem", lambda x: x[nw.real(x) > 0], M),
    both("setitem", written(lambda y, v: y.__setitem__(nw.real(y[:, 0]) > 0, v)), M, (4,)),
    both("repeat", lambda x: nw.repeat(x, like(x, [2, 0, 3]), axis=0), M),
    both("unique_values", nw.unique_values, M),
    both("unique_counts", lambda x: nw.unique_counts(x).values, M),
    both("unique_inverse", lambda x: nw.unique_inverse(x).values, M),
    both("unique_all", lambda x: nw.unique_all(x).values, M),
]

# Of floats, they give integers or bools.
DISCRETE = [
    *cases_of(nw, "isposinf isneginf"),
    *cases_of(nw, "isfinite isinf isnan signbit logical_not all any count_nonzero"),
    *cases_of(nw, "argmax argmin argsort"),
    *cases_of(nw, "equal not_equal less less_equal greater greater_equal isclose isin", 2),
    *cases_of(nw, "logical_and logical_or logical_xor", 2),
    real("searchsorted", lambda x, y: nw.searchsorted(nw.sort(x), y), (5,), M),
    real(
        "searchsorted",
        lambda x, y: nw.searchsorted(nw.sort(nw.round(x)), nw.round(y), side="right"),
        (4,),
        M,
    ),
    both("matrix_rank", linalg.matrix_rank, T),
    real("one_hot", lambda x: nn.one_hot(nw.argmax(x, axis=1), 4), M),
]

# They take no floats, make arrays from nothing, give no array, or have tests of their own.
OTHERS = """
    bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift
    arange empty empty_like eye full full_like linspace ones ones_like zeros zeros_like
    from_dlpack load load_metadata save dropout allclose nonzero nextafter stop_gradient default_rng
    broadcast_shapes can_cast finfo iinfo isdtype result_type explain_matmul register_matmul
    best_device default_device default_dtype describe_device describe_devices devices holds_dtype
    empty_cache get_num_threads memory_stats set_default_device set_default_dtype set_num_threads
    synchronize profile capture checkpoint compile grad hessian hvp jacfwd jacrev jvp
    value_and_grad vjp vmap scan fori_loop while_loop Parameter manual_seed quantize
    fftfreq rfftfreq schur rsf2csf qz sqrtm logm signm funm fractional_matrix_power tucker parafac
    histogram bincount polyroots gcd lcm bitwise_count spacing idct dst dctn idctn dstn idstn
"""

LISTED = {case.name for case in [*CASES, *VALUE_SHAPED, *DISCRETE]} | set(OTHERS.split())
PUBLIC = {
    name: module
    for module in [
        nw,
        nn,
        special,
        nw.random,
        fft,
        linalg,
        linalg.tensor,
        stats,
        distance,
        polynomial,
    ]
    for name, member in vars(module).items()
    if callable(member) and not isinstance(member, type | nw.DType) and not name.startswith("_")
    if member.__module__.startswith("numweft")
}

# NumPy's further names have a table of their own, in numpy_names/test_functions.py.
LISTED |= PUBLIC.keys() & vars(nw._numpy).keys()

# An elementwise function needs no entry.
for name in sorted(PUBLIC.keys() - LISTED):
    operand_count = getattr(getattr(PUBLIC[name], name), "nin", None)
    if operand_count is not None and operand_count <= 3:
        CASES += cases_of(PUBLIC[name], name, operand_count, **POSITIVE, **REAL)
        LISTED.add(name)
