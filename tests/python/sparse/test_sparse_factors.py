import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as reference
from numweft import sparse
from numweft.sparse import linalg
from sparse_matrices import (
    convection_diffusion,
    finest,
    ours,
    poisson,
    power_law,
    rectangular,
    with_phases,
)
from support import assert_close, normal, put, wide

import numpy as np


def shuffled(a):
    return sp.csr_array(a[np.random.default_rng(0).permutation(a.shape[0])])


def saddle_point():
    constraints = rectangular(30, 100) + sp.eye_array(30, 100)
    return sp.block_array([[poisson(10), constraints.T], [constraints, None]], format="csr")


SQUARES = {
    "poisson": lambda: poisson(15),
    "complex convection": lambda: with_phases(convection_diffusion(15)),
    "power law": lambda: sp.csr_array(power_law(300) + 7.5 * sp.eye_array(300)),
    "no diagonal": lambda: shuffled(convection_diffusion(15)),
    "saddle point": saddle_point,
    "dense": lambda: sp.csr_array(normal(0, 70, 70, dtype="float64")),
    "one": lambda: sp.csr_array([[2.0]]),
}


def assert_solves(matrix, x, b):
    """With a backward error near the dtype's rounding."""
    size = abs(matrix).sum(1).max() * abs(wide(x)).max()
    assert abs(matrix @ wide(x) - wide(b)).max() <= 200 * np.finfo(x.numpy().dtype).eps * size


def right_side(device, matrix, *rest):
    return put(
        normal(1, matrix.shape[0], *rest, dtype=finest(device, matrix.dtype.kind == "c")), device
    )


@pytest.mark.parametrize("kind", SQUARES)
def test_lu(device, kind):
    matrix = SQUARES[kind]()
    lu = linalg.splu(ours(matrix, device))
    lower, upper = wide(lu.L.toarray()), wide(lu.U.toarray())
    assert not (np.triu(lower, 1).any() or np.tril(upper, -1).any())
    rebuilt = (lower @ upper)[np.ix_(lu.perm_r.numpy(), lu.perm_c.numpy())]
    assert_close(
        rebuilt,
        matrix.toarray(),
        atol=4 * np.finfo(finest(device)).eps * (abs(lower) @ abs(upper)).max() + 1e-12,
    )
    b = right_side(device, matrix, 3)
    for trans, operator in [("N", matrix), ("T", matrix.T), ("H", matrix.T.conj())]:
        assert_solves(operator, lu.solve(b, trans), b)
    assert_solves(matrix, linalg.spsolve(ours(matrix.tocsc(), device), b[:, 0]), b[:, 0])


@pytest.mark.parametrize("order", ["NATURAL", "COLAMD", "MMD_AT_PLUS_A", "MMD_ATA"])
def test_lu_of_random_patterns_in_every_order(order):
    rng = np.random.default_rng(0)
    for size in range(2, 90, 2):
        dense = rng.standard_normal((size, size)) * (rng.random((size, size)) < rng.random() ** 3)
        dense[np.arange(size), rng.permutation(size)] += 1
        b = rng.standard_normal(size)
        assert_solves(dense, linalg.splu(dense, order, diag_pivot_thresh=1).solve(b), b)


def test_lu_fills_no_more_than_scipys():
    for matrix in [poisson(64), shuffled(convection_diffusion(64))]:
        assert linalg.splu(matrix).nnz <= 1.2 * reference.splu(matrix.tocsc()).nnz


def test_an_analysis_serves_other_values(device):
    first, second = poisson(10), convection_diffusion(10, speed=30)
    b = right_side(device, first)
    for factor in [linalg.splu, linalg.qr]:
        old = factor(ours(first, device))
        new = old.refactor(ours(second, device))
        assert new.perm_c.tolist() == old.perm_c.tolist()
        assert_solves(second, new.solve(b), b)
        assert_solves(first, old.solve(b), b)
        with pytest.raises(ValueError, match="refactor: the matrix has shape"):
            old.refactor(ours(poisson(3), device))


def test_singular_matrices_are_refused_and_badly_scaled_ones_are_not():
    neumann = poisson(30) - sp.diags_array(poisson(30).sum(1))
    for matrix in [[[1.0, 2], [2, 4]], [[1.0, 1], [0, 0]], sp.eye_array(3) * 0, neumann / 7]:
        with pytest.raises(linalg.LinAlgError, match="splu: the matrix is singular"):
            linalg.splu(matrix)
    with pytest.raises(ValueError, match="infinity or NaN"):
        linalg.splu([[np.nan]])
    rows, columns = 10.0 ** np.random.default_rng(0).integers(-30, 30, (2, 100))
    matrix = sp.diags_array(rows) @ poisson(10) @ sp.diags_array(columns)
    assert_close(linalg.spsolve(matrix, matrix @ (1 / columns)), 1 / columns, 1e-9)
    assert linalg.spsolve(sparse.csr_array((0, 0)), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("kind", ["wide levels", "long chain", "long rows"])
def test_triangular_solves(device, kind, lower):
    matrix = {
        "wide levels": lambda: rectangular(20000, 20000),
        "long chain": lambda: sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(2500, 2500)),
        "long rows": lambda: power_law(2000),
    }[kind]()
    matrix = sp.csr_array(
        matrix / (1 + abs(matrix).sum(1))[:, None] + 2 * sp.eye_array(matrix.shape[0])
    )
    part = sp.csr_array(sp.tril(matrix) if lower else sp.triu(matrix))
    b = right_side(device, matrix, 2)
    assert_solves(part, linalg.spsolve_triangular(ours(matrix, device), b, lower), b)
    part.setdiag(1)
    x = linalg.spsolve_triangular(ours(matrix, device), b[:, 0], lower, unit_diagonal=True)
    assert_solves(part, x, b[:, 0])


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("is_wide", [False, True])
def test_least_squares(device, is_wide, is_complex):
    matrix = (
        rectangular(150, 40) + 1j * sp.eye_array(150, 40) if is_complex else rectangular(150, 40)
    )
    tall, matrix = matrix.toarray(), sp.csr_array(matrix.T.conj() if is_wide else matrix)
    factors = linalg.qr(ours(matrix, device))
    eps = np.finfo(finest(device)).eps
    r = wide(factors.R.toarray())[:, factors.perm_c.numpy()]
    assert_close(r.conj().T @ r, tall.conj().T @ tall, atol=3000 * eps)
    b = put(normal(0, matrix.shape[0], 2, dtype=finest(device, True)), device)
    assert_close(factors.solve(b), np.linalg.lstsq(matrix.toarray(), wide(b))[0], atol=100 * eps)


def test_qr_does_not_square_the_condition_and_refuses_a_lack_of_rank():
    matrix = np.vstack([np.ones(5), 1e-10 * np.eye(5)])
    assert_close(linalg.qr(matrix).solve(matrix @ np.arange(1.0, 6)), np.arange(1.0, 6), 1e-5)
    for dense in [[[1.0, 2], [3, 6], [7, 14]], [[1.0, 0], [1, 0], [1, 0]]]:
        with pytest.raises(linalg.LinAlgError, match="lacks full rank"):
            linalg.qr(dense)


def incomplete_lu(dense, level):
    """By the definition."""
    lu, levels = dense.copy(), np.where(dense != 0, 0, np.inf)
    for k in range(len(lu)):
        lu[k:, k][levels[k:, k] > level] = lu[k, k:][levels[k, k:] > level] = 0
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
        kept = np.where(levels > level, np.inf, levels)
        levels[k + 1 :, k + 1 :] = np.minimum(
            levels[k + 1 :, k + 1 :], kept[k + 1 :, k, None] + kept[k, k + 1 :] + 1
        )
    return np.tril(lu, -1) + np.eye(len(lu)), np.triu(lu)


@pytest.mark.parametrize("level", [None, 1, 3])
def test_incomplete_lu(level):
    matrix = with_phases(convection_diffusion(7))
    factors = linalg.spilu(matrix, level=level)
    lower, upper = incomplete_lu(matrix.toarray(), level or 0)
    assert_close(factors.L.toarray(), lower, atol=1e-13)
    assert_close(factors.U.toarray(), upper, atol=1e-13)


def test_dropping_by_size():
    matrix, b = convection_diffusion(20), np.ones(400)
    assert_solves(matrix, linalg.spilu(matrix, drop_tol=0, fill_factor=100).solve(b), b)
    assert linalg.spilu(matrix, drop_tol=0, fill_factor=2).nnz <= 2 * matrix.nnz + 400
    with pytest.raises(linalg.LinAlgError, match="pivot of row 0"):
        linalg.spilu([[0.0, 1], [1, 0]])


def test_incomplete_cholesky():
    dense = with_phases(poisson(7)).toarray()
    lower = linalg.ichol(np.tril(dense)).L.toarray().numpy()
    assert ((lower != 0) == (np.tril(dense) != 0)).all()
    assert_close((lower @ lower.conj().T)[dense != 0], dense[dense != 0], 1e-12)
    with pytest.raises(linalg.LinAlgError, match="row 1 is not positive"):
        linalg.ichol([[1.0, 2], [2, 1]])


def assert_eigenpairs(matrix, values, vectors, expected, mass=None):
    eps = np.finfo(values.numpy().dtype).eps
    values, vectors = wide(values), wide(vectors)
    size = abs(matrix).sum(1).max()
    assert_close(values, expected, 1000 * eps, 100 * eps * size)
    images = vectors if mass is None else mass @ vectors
    assert abs(matrix @ vectors - images * values).max() <= 500 * eps * size * abs(vectors).max()
    return vectors.conj().T @ images


@pytest.mark.parametrize(
    ("which", "chosen"),
    [("LA", [-3, -2, -1]), ("SA", [0, 1, 2]), ("LM", [-3, -2, -1]), ("BE", [0, -2, -1])],
)
def test_eigsh_finds_repeated_eigenvalues(device, which, chosen):
    matrix = with_phases(poisson(9)) if which == "LM" else poisson(9)
    values, vectors = linalg.eigsh(ours(matrix, device), 3, which=which)
    gram = assert_eigenpairs(matrix, values, vectors, np.linalg.eigvalsh(matrix.toarray())[chosen])
    assert_close(gram, np.eye(3), atol=1e-5)


def test_eigsh_on_spectra_with_few_values():
    for diagonal in [
        np.ones(100),
        np.zeros(100),
        np.arange(400.0) // 4,
        np.arange(5.0),
        np.arange(100.0) > 96,
    ]:
        matrix = sp.diags_array(diagonal.astype("float64"))
        values, vectors = linalg.eigsh(matrix, 5)
        assert_close(
            assert_eigenpairs(matrix, values, vectors, diagonal[-5:]), np.eye(5), atol=1e-12
        )


def test_a_shift_beside_a_singular_matrixs_zero():
    matrix = poisson(20) - sp.diags_array(poisson(20).sum(1))
    values = linalg.eigsh(matrix, 4, sigma=-1e-9, return_eigenvectors=False)
    assert_close(values, np.linalg.eigvalsh(matrix.toarray())[:4], atol=1e-9)


def test_shifts_and_mass_matrices():
    matrix, mass = poisson(12), sp.diags_array(1 + normal(0, 144, dtype="float64") ** 2)
    plain, general = (scipy.linalg.eigvalsh(matrix.toarray(), m) for m in (None, mass.toarray()))
    nearest = np.sort(plain[np.argsort(abs(plain - 1))[:3]])
    assert_eigenpairs(matrix, *linalg.eigsh(matrix, 3, sigma=1), nearest)
    assert_eigenpairs(matrix, *linalg.eigsh(matrix, 3, which="SM"), plain[:3])
    for options, expected in [({}, general[-4:]), ({"sigma": 0}, general[:4])]:
        gram = assert_eigenpairs(matrix, *linalg.eigsh(matrix, 4, mass, **options), expected, mass)
        assert_close(gram, np.eye(4), atol=1e-12)
    assert_eigenpairs(matrix, *linalg.eigs(matrix, 4, mass), general[:-5:-1], mass)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("which", ["LM", "LR", "SR", "LI"])
def test_eigs(device, which, is_complex):
    matrix = rectangular(90, 90) + (1j if is_complex else 1) * sp.diags_array(
        np.linspace(-1, 1, 90)
    )
    spectrum = np.linalg.eigvals(matrix.toarray())
    merit = {
        "LM": abs,
        "LR": np.real,
        "SR": lambda z: -z.real,
        "LI": lambda z: z.imag if is_complex else abs(z.imag),
    }[which]
    values, vectors = linalg.eigs(ours(sp.csr_array(matrix), device), 3, which=which)
    found = wide(values)
    assert_close(merit(found), np.sort(merit(spectrum))[:-4:-1], 1e-3)
    assert_eigenpairs(matrix, values, vectors, spectrum[abs(spectrum - found[:, None]).argmin(1)])


def test_eigs_on_convection_and_near_a_complex_shift():
    matrix = convection_diffusion(12, 0.2)
    assert_eigenpairs(
        matrix, *linalg.eigs(matrix, 3), np.sort(np.linalg.eigvals(matrix.toarray()).real)[:-4:-1]
    )
    matrix = rectangular(90, 90)
    spectrum = np.linalg.eigvals(matrix.toarray())
    assert_eigenpairs(
        matrix,
        *linalg.eigs(matrix, 2, sigma=2 + 2j),
        spectrum[np.argsort(abs(spectrum - 2 - 2j))[:2]],
    )


@pytest.mark.parametrize("is_wide", [False, True])
def test_svds(device, is_wide):
    matrix = (
        sp.csr_array((rectangular(200, 60) + 1j * sp.eye_array(200, 60)).T)
        if is_wide
        else rectangular(200, 60)
    )
    u, s, vh = map(wide, linalg.svds(ours(matrix, device), 4))
    tolerance = 1000 * np.finfo(finest(device)).eps
    assert_close(s, np.linalg.svd(matrix.toarray())[1][3::-1], tolerance)
    assert_close(matrix @ vh.conj().T, u * s, atol=tolerance)
    assert_close(matrix.conj().T @ u, vh.conj().T * s, atol=tolerance)


def test_eigenvalue_solvers_say_when_they_fail():
    for work, error, message in [
        (
            lambda: linalg.eigsh(poisson(40), which="SA", maxiter=2),
            linalg.LinAlgError,
            "0 of 6 have converged",
        ),
        (lambda: linalg.eigsh(convection_diffusion(8)), linalg.LinAlgError, "Hermitian"),
        (lambda: linalg.eigs(poisson(8) * np.nan), linalg.LinAlgError, "NaN"),
        (lambda: linalg.eigsh(sp.eye_array(9), sigma=1), linalg.LinAlgError, "^eigsh: .*sigma"),
        (lambda: linalg.eigsh(poisson(2), 5), ValueError, "k is 5"),
        (lambda: linalg.eigsh(poisson(8), which="LR"), ValueError, "unknown which"),
    ]:
        with pytest.raises(error, match=message):
            work()


@pytest.mark.parametrize(("dtype", "outlier"), [("float64", 1e9), ("float32", 1e3)])
def test_a_huge_singular_value_does_not_excuse_the_others(dtype, outlier):
    values = np.append(np.linspace(1, 2, 99), outlier).astype(dtype)
    found = linalg.svds(sp.diags_array(values).tocsr(), 3, return_singular_vectors=False)
    assert_close(found, values[-3:], rtol=np.finfo(dtype).eps ** 0.5)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_svds_at_any_scale(scale):
    values = np.float32(np.linspace(1, 2, 50) * scale)
    found = linalg.svds(sp.diags_array(values).tocsr(), 3, return_singular_vectors=False)
    assert_close(found, values[-3:])


def test_a_shift_beside_one_eigenvalue_finds_its_neighbours():
    matrix = sp.diags_array(np.arange(100.0)).tocsr()
    found = linalg.eigsh(matrix, 3, sigma=3 + 1e-11, return_eigenvectors=False)
    assert_close(found, [2, 3, 4], rtol=1e-9)


@pytest.mark.parametrize("rank", [0, 2, 40])
def test_svds_of_a_graded_matrix_of_low_rank(rank):
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(n, 40)))[0] for n in (70, 40))
    values = np.where(np.arange(40) < rank, 0.01 ** np.arange(40.0), 0)
    u, found, vh = linalg.svds(sp.csr_array(left * values @ right), 7)
    assert_close(found, values[6::-1], atol=1e-15)
    assert_close(vh @ vh.T, np.eye(7), atol=1e-13)
    assert_close(u.T @ u, np.eye(7), atol=1e-13)


@pytest.mark.parametrize("shape", [(60, 60), (90, 60), (60, 90)])
@pytest.mark.parametrize(
    ("dtype", "tiny"),
    [
        ("float64", [1e-11, 1e-10, 3e-10, 1e-9, 1e-8]),
        ("float64", [0, 0, 1e-10, 1e-9]),
        ("float32", [2e-5, 5e-5, 1e-4, 2e-4]),
    ],
)
def test_svds_tells_tiny_singular_values_apart(shape, dtype, tiny):
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(n, 60)))[0] for n in shape)
    values = np.append(tiny, np.linspace(0.3, 1, 60 - len(tiny)))
    a = (left * values @ right.T).astype(dtype)
    u, found, vh = map(wide, linalg.svds(sp.csr_array(a), 2, which="SM"))
    epsilon = np.finfo(dtype).eps
    assert_close(found, values[:2], atol=10 * epsilon)
    assert_close(a @ vh.T, u * found, atol=100 * epsilon)
    assert_close(a.T @ u, vh.T * found, atol=100 * epsilon)
