"""The conventions of each function, against NumPy's and SciPy's, and what bad input gets."""

import numweft as nw
import pytest
import scipy.linalg
from matrices import FULL_PRECISION, adjoint, assert_orthonormal, matrix
from numweft import linalg
from support import (
    assert_close,
    assert_interruptible,
    assert_same,
    normal,
    put,
    run_python,
    whole,
    wide,
)

import numpy as np

every_dtype = pytest.mark.parametrize("dtype", FULL_PRECISION)


def assert_agrees(actual, expected, digits_lost=2.5):
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_agrees(*pair, digits_lost)
    elif not nw.isdtype(actual.dtype, ("real floating", "complex floating")):
        np.testing.assert_array_equal(actual.numpy(), expected)
    else:
        assert np.iscomplexobj(expected) or nw.isdtype(actual.dtype, "real floating")
        allowed = nw.finfo(actual.dtype).eps * 10**digits_lost * np.abs(expected).max(initial=0)
        assert_close(actual, expected, rtol=0, atol=allowed)


def regular(n, dtype):
    return (normal(n, n, n, dtype=dtype) / n**0.5 + 2 * np.eye(n)).astype(dtype)


def gram(a):
    return a @ a.__array_namespace__().conj(a.T)


LIKE_NUMPY = [
    lambda la, a, b: (la.det(a), *la.slogdet(a[::-1]), la.inv(a), la.solve(a, b[:, 0])),
    lambda la, a, b: (*la.qr(b), *la.qr(b, mode="complete"), la.qr(b.mT, mode="r")),
    lambda la, a, b: (la.pinv(b), la.pinv(b.mT, rtol=0.6), la.matrix_rank(b @ b.mT)),
    lambda la, a, b: (
        *la.lstsq(b, a),
        *la.lstsq(b.mT, b[0]),
        *la.lstsq(b[:, [0, 1, 0]], a[0], 1e-5),
    ),
    lambda la, a, b: [la.matrix_power(a, n) for n in [0, 1, 5, -2]],
    lambda la, a, b: [la.cond(a, p) for p in [None, -2, 1, -np.inf, "fro", "nuc"]],
    lambda la, a, b: [la.matrix_norm(b, ord=p) for p in ["fro", "nuc", 1, -1, 2, -2, np.inf]],
    lambda la, a, b: [
        la.vector_norm(b, ord=p, axis=0) for p in [0, 1, 2, 0.5, -3, np.inf, -np.inf]
    ],
    lambda la, a, b: (la.norm(b), la.norm(b, 1, (1, 0), True), la.norm(b[0], 3)),
    lambda la, a, b: (
        la.cross(b, b[0]),
        la.outer(a[0], b[0]),
        la.trace(b, offset=-1),
        la.diagonal(b, offset=9),
    ),
]

LIKE_SCIPY = [
    lambda la, a, b: (*la.lu(b), *la.lu(b.mT, True), *la.lu(a[::-1], p_indices=True)),
    lambda la, a, b: [la.lu_solve(la.lu_factor(a[::-1]), b, trans) for trans in range(3)],
    lambda la, a, b: [
        la.solve_triangular(a, b, *how) for how in [(), ("T", True), (2, False, True)]
    ],
    lambda la, a, b: [la.cho_solve(la.cho_factor(gram(a), lower), b) for lower in [False, True]],
    lambda la, a, b: (*la.polar(b), *la.polar(b, "left"), la.khatri_rao(b, b[:2])),
    lambda la, a, b: [la.expm(a * scale) for scale in [0, 1e-3, 1, -5]],
    lambda la, a, b: (la.sqrtm(a), la.logm(a), la.fractional_matrix_power(a, -1.3)),
]


@every_dtype
@pytest.mark.parametrize("number", range(len(LIKE_NUMPY) + len(LIKE_SCIPY)))
def test_agrees_with_numpy_and_scipy(device, dtype, number):
    calls = [*LIKE_NUMPY, *LIKE_SCIPY][number]
    a, b = regular(5, dtype), normal(2, 5, 3, dtype=dtype)
    if number == 2:
        # Its products have their rank in double precision too.
        b = np.round(b * 8)
    expected = calls(np.linalg if number < len(LIKE_NUMPY) else scipy.linalg, wide(a), wide(b))
    assert_agrees(calls(linalg, put(a, device), put(b, device)), expected)


def test_stacks_broadcast_and_integers_become_floats(device):
    a = np.stack([regular(4, "float32"), regular(4, "float32").T])[:, None]
    b = np.arange(24, dtype="int32").reshape(3, 4, 2)
    assert_agrees(linalg.solve(put(a, device), put(b, device)), np.linalg.solve(wide(a), b))
    assert_same(linalg.det(put([[0, 2], [4, 1]], device)), np.float32(-8))
    assert linalg.svd(nw.ones((0, 3, 2), device=device)).U.shape == (0, 3, 3)
    assert_same(linalg.det(nw.ones((2, 0, 0), device=device)), np.float32([1, 1]))


def test_many_small_systems(device):
    a = normal(1, 700, 6, 6) + 8 * np.eye(6, dtype="float32")
    assert_agrees(linalg.inv(put(a, device)), np.linalg.inv(wide(a)))
    assert_agrees(linalg.eigvalsh(put(a, device)), np.linalg.eigvalsh(wide(a)))
    assert_agrees(linalg.svdvals(put(a, device)), np.linalg.svdvals(wide(a)))


def test_full_svd_completes_both_bases(device):
    for shape in [(9, 4), (4, 9)]:
        u, _, vh = linalg.svd(put(matrix("deficient", *shape, "float32"), device))
        assert (u.shape[1], vh.shape[0]) == shape
        assert_orthonormal(u)
        assert_orthonormal(vh)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_norms_of_long_vectors_at_every_scale(device, dtype):
    info, a = np.finfo(dtype), normal(0, 40_000, dtype=dtype)
    powers = np.linspace(info.minexp + 30, info.maxexp - 10, 23).astype(int)
    scales = np.append(2.0**powers, 0).astype(info.dtype)
    rows = a * scales[:, None]
    expected = (np.linalg.norm(wide(a)) * scales).astype(info.dtype)
    for part in (np.s_[:], np.s_[11:12]):
        found = nw.linalg.vector_norm(put(rows[part], device), axis=1)
        np.testing.assert_allclose(found.numpy(), expected[part], rtol=4 * info.eps)
    rows[0, 5], rows[1, 7] = np.inf, np.nan
    found = nw.linalg.vector_norm(put(rows[:2], device), axis=1)
    np.testing.assert_array_equal(found.numpy(), [np.inf, np.nan])


def test_norms_neither_overflow_nor_vanish(device):
    for unit in [6e37, 1e30, 1e-30, 1e-38]:
        assert_close(linalg.vector_norm(put([3 * unit, 4 * unit], device)), 5 * unit)
        assert_close(linalg.vector_norm(put([3j * unit, 4 * unit], device)), 5 * unit)
    for unit in [2.0**1021, 2.0**-1074]:
        assert linalg.vector_norm(nw.asarray(np.float64([3, 4]) * unit)).item() == 5 * unit
    x = put([[0, 0], [np.inf, 1], [np.nan, np.inf]], device)
    assert_same(linalg.vector_norm(x, axis=1), np.float32([0, np.inf, np.nan]))
    assert_same(nw.grad(linalg.vector_norm)(x[0]), np.float32([0, 0]))
    assert_same(linalg.cond(nw.zeros((2, 2), device=device), 1), np.float32(np.inf))


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float16", "int8"])
def test_lengths_of_rows_that_are_short_long_or_across_memory(device, dtype):
    for shape, axis in [((50, 3), 1), ((3, 700), 1), ((70_001,), 0), ((2, 90, 70), 1), ((), None)]:
        a = whole(0, *shape, dtype=dtype)
        found = linalg.vector_norm(put(a, device), axis=axis)
        assert_close(
            found, np.linalg.vector_norm(wide(a), axis=axis), 2 * nw.finfo(found.dtype).eps
        )


def test_a_length_is_curved_where_an_element_is_zero(device):
    x = np.float32([0, 3, 4])
    expected = (np.eye(3) - np.outer(x, x) / 25) / 5
    assert_close(nw.hessian(linalg.vector_norm)(put(x, device)), expected)


def test_functions_of_defective_singular_and_negative_matrices(device):
    basis = regular(4, "float64")
    jordan = 2 * np.eye(4) + np.eye(4, k=1)
    for name in ["sqrtm", "logm"]:
        for a in [jordan, basis @ np.diag([-1.0, 2, 2, 3]) @ np.linalg.inv(basis)]:
            assert_agrees(
                getattr(linalg, name)(put(np.float32(a), device)), getattr(scipy.linalg, name)(a)
            )
    signs = basis @ np.diag([-1.0, 1, 1, 1]) @ np.linalg.inv(basis)
    assert_agrees(
        linalg.signm(
            put(np.float32(basis @ np.diag([-3.0, 2, 2, 5]) @ np.linalg.inv(basis)), device)
        ),
        signs,
    )
    ones = nw.ones((4, 4), device=device)
    assert_agrees(linalg.sqrtm(ones), np.full((4, 4), 0.5), digits_lost=1)
    assert_agrees(linalg.fractional_matrix_power(ones, 1.5), np.full((4, 4), 2.0))
    assert_agrees(linalg.funm(put(np.float32(basis), device), nw.sin), scipy.linalg.sinm(basis))
    with pytest.raises(linalg.LinAlgError, match="too close"):
        linalg.funm(put(np.float32(jordan), device), nw.sin)
    with pytest.raises(linalg.LinAlgError, match="no square root"):
        linalg.sqrtm(nw.eye(2, k=1, device=device))
    with pytest.raises(linalg.LinAlgError, match="logm: the matrix is singular"):
        linalg.logm(0 * ones)


def test_expm_is_not_squared_too_often(device):
    a = np.float32([[1, 1e6], [0, -1]])
    assert_close(linalg.expm(put(a, device)), scipy.linalg.expm(wide(a)), rtol=1e-5)


def test_eig_balances_and_gives_exact_conjugates():
    a, scales = regular(6, "float64"), 2.0 ** np.arange(0, 240, 40)
    values = np.sort_complex(linalg.eigvals(nw.asarray(a * scales / scales[:, None])).numpy())
    assert_close(values, np.sort_complex(np.linalg.eigvals(a)), rtol=1e-12)
    assert_same(values, np.sort_complex(np.conj(values)))


def test_gradients_where_vectors_have_none(device):
    singular = put([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]], device)
    assert_agrees(nw.grad(linalg.det)(singular), np.float64([[4, 4, -4], [-2, -2, 2], [0, 0, 0]]))
    one = nw.eye(3, device=device)
    assert_agrees(nw.grad(lambda x: linalg.eigvalsh(x).sum())(one), np.eye(3))
    assert_agrees(nw.grad(lambda x: linalg.pinv(x).sum())(one), -np.ones((3, 3)))


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (linalg.inv, "singular"),
        (lambda a: linalg.solve(a, a[0, 0]), "singular"),
        (lambda a: linalg.solve_triangular(a, a), "singular"),
        (lambda a: linalg.solve_banded((0, 0), linalg.diagonal(a)[:, None], a), "singular"),
        (linalg.cholesky, "not positive definite"),
        (nw.vmap(linalg.inv), "singular"),
        (nw.compile(linalg.cholesky), "not positive definite"),
    ],
)
def test_the_first_faulty_matrix_is_named(device, call, fault):
    a = np.tile(np.eye(40, dtype="float32"), (4, 1, 1))
    a[2:, 37, 37] = 0
    with pytest.raises(linalg.LinAlgError, match=f"matrix 2 of the stack of 4 is {fault}"):
        call(put(a, device)).numpy()


@pytest.mark.parametrize("n", [5, 70])
def test_nan_ends_in_nan_or_an_error_and_spares_the_others(device, n):
    a = np.stack([regular(n, "float32")] * 5)
    a[1, 3, 2], a[2, 3, 2] = np.nan, np.inf
    x = put(a, device)
    for function in [linalg.eigvalsh, linalg.svdvals, linalg.pinv, linalg.expm]:
        result = wide(function(x))
        assert np.isnan(result[1:3]).all()
        assert np.isfinite(result[[0, 3, 4]]).all()
    assert np.isnan(wide(linalg.det(x))[1])
    for function in [linalg.eig, linalg.schur, linalg.cholesky]:
        with pytest.raises(linalg.LinAlgError, match="matrix 1 of"):
            function(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: linalg.inv(a[:2]), linalg.LinAlgError, r"inv: takes square.*\(2, 3\)"),
        (lambda a: linalg.svd(a[0]), ValueError, "svd: takes a matrix"),
        (lambda a: linalg.solve(a, a[:2]), ValueError, "does not fit"),
        (lambda a: linalg.qr(a, mode="raw"), ValueError, "unknown mode"),
        (lambda a: linalg.matrix_norm(a, ord=3), ValueError, "no order"),
        (lambda a: linalg.lu_solve((a, nw.asarray([0, 3, 2])), a), ValueError, "pivot"),
        (lambda a: linalg.lu_solve(a, a), TypeError, "a pair"),
        (lambda a: linalg.solve_banded((1, 2), a, a), ValueError, "needs a row"),
        (lambda a: linalg.matrix_power(a * 0, -2), linalg.LinAlgError, "^matrix_power: .*singular"),
        (lambda a: linalg.fractional_matrix_power(a * 0, -1), linalg.LinAlgError, "^fractional"),
        (nw.compile(lambda a: linalg.tensor.tucker(a, 2)[0]), ValueError, "^tucker with a tol"),
        (lambda a: nw.polynomial.polyroots(a[0] * np.nan), linalg.LinAlgError, "^polyroots"),
        (lambda a: linalg.rsf2csf(a + 1, a), ValueError, "no Schur form"),
        (nw.grad(lambda a: linalg.sqrtm(a).sum()), TypeError, "no derivative"),
        (nw.compile(linalg.eigvals), ValueError, "on the host"),
        (lambda a: linalg.tensor.tucker(a, (1, 2, 3)), ValueError, "the rank is"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(nw.eye(3))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tensor_decompositions_recover_low_rank(device, dtype):
    parts = [wide(normal(n, n, 2, dtype=dtype)) for n in (4, 5, 6)]
    a = np.einsum("ir,jr,kr->ijk", *parts)
    x = put(a.astype(dtype), device)
    assert_agrees(linalg.tensor.unfold(x, 1), a.transpose(1, 0, 2).reshape(5, 24))
    assert_agrees(linalg.tensor.fold(linalg.tensor.unfold(x, -1), -1, a.shape), a)
    for core, factors in [linalg.tensor.hosvd(x, 2), linalg.tensor.tucker(x, (2, 3, 2))]:
        assert_close(np.einsum("abc,ia,jb,kc->ijk", *map(wide, [core, *factors])), a, atol=1e-4)
        assert_close(adjoint(wide(factors[0])) @ wide(factors[0]), np.eye(2), atol=1e-5)
    weights, factors = linalg.tensor.parafac(x, 2, tol=1e-7)
    assert_close(np.einsum("r,ir,jr,kr->ijk", *map(wide, [weights, *factors])), a, atol=1e-3)
    cores = linalg.tensor.tensor_train(x, 2)
    assert [core.shape for core in cores] == [(1, 4, 2), (2, 5, 2), (2, 6, 1)]
    assert_close(np.einsum("aib,bjc,ckd->ijk", *map(wide, cores)), a, atol=1e-4)


def test_tucker_improves_on_hosvd():
    x = nw.asarray(normal(5, 6, 7, 8))
    kept = [
        float(linalg.norm(method(x, 3)[0]))
        for method in [linalg.tensor.hosvd, linalg.tensor.tucker]
    ]
    assert kept[1] > kept[0] * 1.01


DISPATCH = """
import numpy as np, numweft as nw, scipy.fft, sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

def results(x, y):
    yield PCA(10, svd_solver="full").fit(x).transform(x)
    yield Ridge(solver="svd").fit(x, y).predict(x)
    yield LinearDiscriminantAnalysis().fit(x, y).predict_proba(x)
    yield scipy.fft.rfftn(x[:60])

x, y = load_digits(return_X_y=True)
sklearn.set_config(array_api_dispatch=True)
ours = results(nw.asarray(np.float32(x), device="{device}"), nw.asarray(y, device="{device}"))
for actual, expected in zip(ours, results(x, y), strict=True):
    assert actual.device == nw.Device("{device}")
    print(abs(actual.numpy() - expected).max() / abs(expected).max())
"""


def test_scikit_learn_and_scipy_dispatch_to_it(device):
    errors = run_python(DISPATCH.format(device=device), SCIPY_ARRAY_API="1").split()
    assert len(errors) == 4
    assert max(map(float, errors)) < 1e-3


def test_a_huge_eigenvalue_does_not_hide_the_others(device):
    assert_close(linalg.expm(put([[-1e8, 0], [0, 1]], device)), [[0, 0], [0, np.e]], rtol=1e-6)
    a = np.float32([[1e8, 0, 0], [0, 2, -3], [0, 3, 2]])
    assert_close(linalg.sqrtm(put(a, device)), scipy.linalg.sqrtm(wide(a)), rtol=1e-6, atol=1e-6)


def test_polar_has_a_gradient_where_singular_values_are_equal(device):
    slope = nw.grad(lambda a: linalg.polar(a)[0][0, 1])(nw.eye(2, device=device))
    assert_agrees(slope, np.float64([[0, 0.5], [-0.5, 0]]))


def test_signm_gives_0_to_eigenvalues_on_the_imaginary_axis(device):
    # Whole numbers, with an inverse of whole numbers, keep the eigenvalues exact.
    basis = np.triu(np.ones((4, 4)))
    rotation = scipy.linalg.block_diag([[0, 2], [-2, 0]], 3, -1)
    for mixing in [basis, basis.T @ basis]:
        inverse = np.linalg.inv(mixing).round()
        for inner, signs in [(np.diag([0, 2, -1, 0]), [0, 1, -1, 0]), (rotation, [0, 0, 1, -1])]:
            found = linalg.signm(put(np.float32(mixing @ inner @ inverse), device))
            assert_agrees(found, mixing @ np.diag(signs) @ inverse)


@pytest.mark.parametrize(("name", "arrays"), [("schur", 1), ("eigvals", 1), ("qz", 2)])
def test_ctrl_c_stops_an_iteration_on_the_host(name, arrays):
    a = put(normal(0, arrays, 4, 700, 700, dtype="complex128"), "cpu")
    assert_interruptible(lambda: getattr(linalg, name)(*a))
