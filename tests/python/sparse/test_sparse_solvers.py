import numweft as nw
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as reference
from numweft import sparse
from numweft.sparse import linalg
from sparse_matrices import convection_diffusion, finest, ours, poisson, residual_of, with_phases
from support import assert_close, assert_interruptible, launches, normal, put, wide

import numpy as np

HERMITIAN = ["cg", "minres"]
GENERAL = ["cgs", "bicgstab", "gmres", "lgmres", "qmr"]
STATIONARY = ["jacobi", "sor"]


def system(device, name, is_complex=False, side=12):
    matrix = poisson(side) if name in HERMITIAN else convection_diffusion(side)
    matrix = with_phases(matrix) if is_complex else matrix
    b = normal(0, side * side, dtype=finest(device, is_complex))
    return matrix, ours(matrix, device), put(b, device)


def tolerance_for(b):
    return 1e-10 if nw.finfo(b.dtype).bits == 64 else 2e-5


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("name", HERMITIAN + GENERAL + STATIONARY)
def test_it_solves(device, small, name, is_complex):
    matrix, a, b = system(device, name, is_complex, 5 if small else 12)
    x, info = getattr(linalg, name)(a, b, rtol=tolerance_for(b))
    assert (info, x.dtype, x.device) == (0, b.dtype, b.device)
    assert residual_of(matrix, x, b) <= 1.1 * tolerance_for(b)


@pytest.mark.parametrize("name", [*HERMITIAN, "cgs", "bicgstab", "qmr"])
@pytest.mark.parametrize("is_preconditioned", [False, True])
def test_each_iterate_is_scipys(name, is_preconditioned):
    matrix, a, b = system("cpu", name, is_complex=name != "minres")
    scale = reference.aslinearoperator(sp.diags_array(1 + normal(1, 144, dtype="float64") ** 2))
    extra = (
        ({"M1": scale, "M2": scale} if name == "qmr" else {"M": scale}) if is_preconditioned else {}
    )
    found, expected = [], []
    _, info = getattr(linalg, name)(a, b, maxiter=6, callback=found.append, **extra)
    getattr(reference, name)(
        matrix, b.numpy(), maxiter=6, callback=lambda x: expected.append(x.copy()), **extra
    )
    assert info == 6
    assert_close(nw.stack(found), expected, 1e-8)


def test_gmres_reports_as_scipy_does():
    matrix, a, b = system("cpu", "gmres")
    for kind in ["x", "pr_norm", "legacy"]:
        found, expected = [], []
        options = {"restart": 5, "maxiter": 3, "callback_type": kind}
        linalg.gmres(a, b, callback=found.append, **options)
        reference.gmres(
            matrix, b.numpy(), callback=lambda x, seen=expected: seen.append(np.copy(x)), **options
        )
        assert_close(nw.asarray(found, "float64"), expected, 1e-8)


def test_stationary_steps_follow_their_formulas():
    matrix, a, b = system("cpu", "sor")
    dense = matrix.toarray()
    diagonal = np.diag(np.diag(dense)) / 0.8
    for solver, part in [(linalg.jacobi, diagonal), (linalg.sor, diagonal + np.tril(dense, -1))]:
        expected = np.ones(144)
        for _ in range(3):
            expected = expected + np.linalg.solve(part, b.numpy() - dense @ expected)
        assert_close(solver(a, b, np.ones(144), omega=0.8, maxiter=3)[0], expected, 1e-10)


def test_reading_back_seldom_changes_nothing(device):
    _, a, b = system(device, "cg")
    assert_close(linalg.cg(a, b)[0], linalg.cg(a, b, callback=lambda _: None)[0].numpy(), 0)


def test_an_iteration_is_a_few_kernels(gpu):
    _, a, b = system(gpu, "cg", side=40)
    counts = [launches(lambda n=n: linalg.cg(a, b, maxiter=n)) for n in (16, 16, 32)]
    assert counts[2] - counts[1] <= 16 * 12


@pytest.mark.parametrize("name", HERMITIAN + GENERAL)
def test_easy_cases_end_at_once(device, name):
    solver = getattr(linalg, name)
    b = put(normal(0, 7), device)
    a = sparse.eye_array(7, device=device) * 2
    x, info = solver(a, b)
    assert info == 0
    assert_close(x, wide(b) / 2)
    x, info = solver(a, 0 * b, b)
    assert (x.tolist(), info) == ([0] * 7, 0)
    assert solver(sparse.csr_array((0, 0), device=device), b[:0])[1] == 0
    x, info = solver(a, b * 1e30)
    assert info == 0
    assert_close(x, wide(b) * 5e29)


@pytest.mark.parametrize("name", HERMITIAN + GENERAL)
def test_failure_is_never_called_success(device, small, name):
    solver = getattr(linalg, name)
    _, a, b = system(device, name, side=4 if small else 12)
    singular = sparse.diags_array([1.0, 2, 0], device=device)
    for x, info in [
        solver(a, b, rtol=1e-20),
        solver(singular, [1.0, 1, 1]),
        solver(a * float("nan"), b),
        solver(a * 0, b),
    ]:
        assert info != 0
        assert np.isfinite(wide(x)).all()


def test_a_breakdown_and_a_divergence_are_reported(device):
    swap = sparse.csr_array([[0.0, 1], [1, 0]], device=device)
    assert linalg.cg(swap, [1.0, 0])[1] == linalg.bicgstab(swap, [1.0, 0])[1] == -10
    assert (
        linalg.jacobi(sparse.csr_array([[1.0, 9], [9, 1]], device=device), [1.0, 0], maxiter=999)[1]
        == -10
    )


def test_minres_with_a_shift_into_the_spectrum(device):
    matrix, a, b = system(device, "minres")
    x, info = linalg.minres(a, b, shift=1.3, rtol=1e-4)
    assert info == 0
    assert residual_of(matrix - 1.3 * sp.eye_array(144), x, b) < 1.1e-4


def test_operators(device):
    matrix, a, b = system(device, "qmr", is_complex=True)

    class Subclass(linalg.LinearOperator):
        def __init__(self):
            super().__init__(shape=a.shape, dtype=a.dtype)

        def _matvec(self, x):
            return a @ x

        def _rmatvec(self, x):
            return a.T.conj() @ x

    plain = linalg.aslinearoperator(a)
    for operator in [
        Subclass(),
        linalg.LinearOperator(a.shape, a.dot, plain.rmatvec, traceable=True),
        a.toarray(),
        (plain * 3 - plain @ sparse.eye_array(144, device=device)).H.T.H.T * 0.5,
    ]:
        x, info = linalg.qmr(operator, b, rtol=1e-3)
        assert info == 0
        assert residual_of(matrix, x, b) < 1.1e-3
    columns = nw.stack([b, 2 * b], axis=1)
    assert_close(Subclass() @ columns, matrix @ wide(columns), atol=1e-4)


def test_combined_operators_follow_parts_that_have_no_dtype_or_device(device):
    dense = normal(0, 4, 4, dtype="float32")
    matrix, x = nw.asarray(dense, device=device), nw.arange(4.0, device=device)
    a = linalg.LinearOperator((4, 4), lambda v: matrix @ v, lambda v: v @ matrix)
    combined = np.float32(2) * a.T @ a - -a * np.array(0.5) + a.H
    expected = 2 * dense.T @ dense + 0.5 * dense + dense.T
    assert (combined.shape, combined.dtype, combined.device) == ((4, 4), None, None)
    assert_close(combined @ x, expected @ wide(x), atol=1e-4)
    assert_close(x @ combined, wide(x) @ expected, atol=1e-4)
    found, info = linalg.gmres(combined, x, rtol=1e-4)
    assert (info, combined.dtype) == (0, nw.float32)
    assert residual_of(expected, found, x) < 1.1e-4
    with pytest.raises(ValueError, match=r"inner sizes differ: \(4, 4\) @ \(3, 3\)"):
        a @ sparse.eye_array(3, device=device)


def test_a_program_for_scipy_needs_no_more_than_the_import():
    matrix, b = convection_diffusion(12), np.ones(144)
    factors = linalg.spilu(matrix.tocsc(), drop_tol=1e-3)
    x, info = linalg.gmres(
        matrix, b, M=linalg.LinearOperator(matrix.shape, factors.solve), rtol=1e-10
    )
    assert info == 0
    assert_close(x, reference.spsolve(matrix, b), 1e-8)


def test_bad_arguments():
    _, a, b = system("cpu", "cg")
    for work, error, message in [
        (lambda: linalg.cg(a[:5], b[:5]), ValueError, "cg: takes a square matrix"),
        (lambda: linalg.cg(a, b[:5]), ValueError, r"cg: b has shape \(5,\)"),
        (lambda: linalg.cg(a, b / 0), ValueError, "b has an infinity"),
        (lambda: linalg.cg(a, b, rtol=-1), ValueError, "rtol is -1"),
        (lambda: linalg.cg(a, b, maxiter=0), ValueError, "maxiter is 0"),
        (lambda: linalg.cg(a, b, M=a[:5]), ValueError, "M has shape"),
        (lambda: linalg.sor(a, b, omega=2), ValueError, "omega is 2"),
        (lambda: linalg.jacobi(a * 0, b), linalg.LinAlgError, "zero in row 0"),
        (
            lambda: linalg.cg(linalg.LinearOperator(a.shape, lambda x: x[1:]), b),
            ValueError,
            "gave shape",
        ),
        (lambda: linalg.qmr(linalg.LinearOperator(a.shape, a.dot), b), ValueError, "no rmatvec"),
        (lambda: linalg.cg(a, b, callback=lambda _: 1 / 0), ZeroDivisionError, "zero"),
    ]:
        with pytest.raises(error, match=message):
            work()


def test_ctrl_c_stops_a_long_solver():
    a, b = ours(poisson(300), "cpu"), nw.ones(90000, dtype="float64", device="cpu")
    assert_interruptible(lambda: linalg.jacobi(a, b, omega=1e-9, maxiter=10**15))


def iterations_with(a, b, m, rtol):
    steps = []
    x, info = linalg.cg(a, b, M=m, rtol=rtol, callback=steps.append)
    assert info == 0
    return x, len(steps)


def test_preconditioners_save_iterations(device):
    matrix, a, b = system(device, "cg", side=40)
    counts = []
    for m in [None, linalg.ichol(a), linalg.spilu(a, level=2), linalg.amg(a)]:
        x, count = iterations_with(a, b, m, 1e-4)
        assert residual_of(matrix, x, b) < 1.1e-4
        counts.append(count)
    assert counts[0] > 2 * counts[1] > 2 * counts[2] > 2 * counts[3]


@pytest.mark.parametrize(
    "side",
    [
        128,
        256,
        pytest.param(512, marks=pytest.mark.large),
        pytest.param(1024, marks=pytest.mark.large),
    ],
)
@pytest.mark.parametrize("dtype", ["float64"])
def test_multigrid_needs_few_iterations_at_any_size(device, dtype, side):
    matrix, b = poisson(side), put(normal(0, side * side, dtype=dtype), device)
    a = ours(matrix, device)
    x, count = iterations_with(a, b, linalg.amg(a), 1e-8)
    assert count <= 25
    assert residual_of(matrix, x, b) < 1.01e-8


def test_multigrid_on_harder_problems():
    line, one = (
        sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60)),
        sp.eye_array(60),
    )
    neumann = poisson(60) - sp.diags_array(poisson(60).sum(1))
    b = normal(0, 3600, dtype="float64")
    for matrix in [sp.kron(line, one) + 1e-3 * sp.kron(one, line), neumann, sp.eye_array(3600) * 3]:
        a = sparse.csr_array(matrix)
        assert iterations_with(a, b - b.mean(), linalg.amg(a), 1e-8)[1] <= 25
    a = ours(with_phases(convection_diffusion(20)), "cpu")
    cycle, identity = linalg.amg(a, max_coarse=10), np.eye(400)
    assert_close(cycle.H @ identity, (cycle @ identity).numpy().conj().T, atol=1e-12)


def test_a_subclass_may_be_written_as_for_scipy():
    class Doubling(linalg.LinearOperator):
        def __init__(self):
            super().__init__(np.dtype("float32"), (3, 3))

        def _matvec(self, x):
            return 2 * x

    assert_close(linalg.cg(Doubling(), nw.ones(3))[0], [0.5] * 3)
    assert (sparse.eye_array(3).dot(Doubling()) @ nw.ones(3)).tolist() == [2] * 3
