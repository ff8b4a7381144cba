"""Implicit derivatives of sparse solves, against PyTorch's of the dense solve."""

import numweft as nw
import pytest
import scipy.sparse
import torch
from numweft.sparse import linalg
from support import assert_close, normal, put

import numpy as np

SIZE = 7


def iterative(name, **options):
    return lambda a, b: getattr(linalg, name)(a, b, rtol=1e-5, **options)[0]


def preconditioned(name, keyword):
    def solve(a, b):
        inverse = linalg.spilu(a.with_data(nw.stop_gradient(a.data)))
        return iterative(name, x0=2 * b, **{keyword: inverse})(a, b)

    return solve


def same(dense):
    return dense


# Each solver, and the dense matrix that it solves with.
DIRECT = {
    "spsolve": (linalg.spsolve, same),
    "splu": (lambda a, b: linalg.splu(a).solve(b), same),
    "transposed": (lambda a, b: linalg.splu(a).solve(b, "T"), lambda d: d.T),
    "adjoint": (lambda a, b: linalg.splu(a * 2).refactor(a).solve(b, "H"), lambda d: d.mH),
    "triangular": (linalg.spsolve_triangular, torch.tril),
    "unit": (
        lambda a, b: linalg.spsolve_triangular(a, b, lower=False, unit_diagonal=True),
        lambda d: d.triu(1) + torch.eye(SIZE),
    ),
}
SOLVERS = {
    **DIRECT,
    **{n: (iterative(n), same) for n in ["cgs", "bicgstab", "gmres", "lgmres", "jacobi", "sor"]},
    "cg": (iterative("cg"), same),
    "minres": (iterative("minres", shift=1), lambda d: d - torch.eye(SIZE)),
    "qmr": (preconditioned("qmr", "M1"), same),
    "preconditioned": (preconditioned("gmres", "M"), same),
}


def system(name, dtype, device):
    """A sparse matrix, and the reference solution as a function of its values and a right side."""
    dense = normal(0, SIZE, SIZE, dtype=dtype) * (normal(1, SIZE, SIZE) > 0.3) / 2
    if name in ["cg", "minres"]:
        dense = dense + dense.conj().T
    entries = scipy.sparse.coo_array(dense + 6 * np.eye(SIZE, dtype=dtype))
    places = (torch.tensor(entries.row).long(), torch.tensor(entries.col).long())

    def reference(values, b):
        matrix = torch.zeros(SIZE, SIZE, dtype=values.dtype).index_put(places, values)
        return torch.linalg.solve(SOLVERS[name][1](matrix), b)

    return nw.sparse.csr_array(put(entries.toarray(), device)), reference


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", SOLVERS)
def test_gradients(name, dtype, device):
    if device != "cpu" and (dtype == "complex64" or name not in ["spsolve", "splu", "cg"]):
        pytest.skip("the rule is the same for every solver, and each compiles many kernels")
    a, reference = system(name, dtype, device)
    b = normal(2, SIZE, *[2] * (name in DIRECT), dtype=dtype)
    weights = normal(3, *b.shape, dtype=dtype)

    def loss(values, right):
        return nw.real(SOLVERS[name][0](a.with_data(values), right) * weights).sum()

    actual = nw.grad(loss, argnums=(0, 1))(a.data, put(b, device))
    given = [torch.tensor(x, requires_grad=True) for x in [a.data.numpy(), b]]
    (reference(*given) * torch.tensor(weights)).real.sum().backward()
    for ours, theirs in zip(actual, given, strict=True):
        assert_close(ours, theirs.grad.resolve_conj().numpy(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["spsolve", "adjoint", "triangular", "gmres"])
def test_forward_and_second_derivatives(name):
    a, reference = system(name, "float64", "cpu")
    b, direction = normal(2, SIZE, dtype="float64"), normal(3, a.nnz, dtype="float64")

    def ours(values):
        return (SOLVERS[name][0](a.with_data(values), put(b, "cpu")) ** 3).sum()

    def theirs(values):
        return (reference(values, torch.tensor(b)) ** 3).sum()

    point = torch.tensor(a.data.numpy())
    hessian = torch.autograd.functional.hessian(theirs, point).numpy()
    slope = torch.func.grad(theirs)(point).numpy() @ direction
    assert_close(nw.jvp(ours, (a.data,), (put(direction, "cpu"),))[1], slope, rtol=1e-3)
    assert_close(nw.hvp(ours, a.data, put(direction, "cpu")), hessian @ direction, 1e-3, 1e-6)
    if name in DIRECT:
        assert_close(nw.hessian(ours)(a.data), hessian, atol=1e-9)


def test_a_solve_with_fixed_factors_compiles_and_maps(device):
    a, _ = system("splu", "float32", device)
    factors, b = linalg.splu(a), normal(2, 3, SIZE)
    gradients = nw.compile(nw.vmap(nw.grad(lambda v: (factors.solve(v) ** 2).sum())))
    inverse = np.linalg.inv(a.toarray().numpy())
    assert_close(gradients(put(b, device)), 2 * b @ inverse.T @ inverse, rtol=1e-4, atol=1e-6)


def test_backward_uses_the_values_that_were_solved_with():
    a, _ = system("cg", "float64", "cpu")
    expected = np.linalg.solve(a.toarray().numpy(), np.ones(SIZE))
    b = nw.ones(SIZE, "float64")
    b.requires_grad = True
    x = linalg.spsolve(a, b) + linalg.cg(a, b, rtol=1e-12)[0]
    a.data[:] = 1
    x.sum().backward()
    assert_close(b.grad, 2 * expected, rtol=1e-9)


def test_what_has_no_derivative_says_so():
    a, _ = system("cg", "float32", "cpu")
    b = nw.ones(SIZE)
    for function, error, message in [
        (lambda m: linalg.cg(m, b, maxiter=1)[0], linalg.LinAlgError, "did not converge"),
        (lambda m: linalg.splu(m).L.data, TypeError, "no derivative"),
        (lambda m: linalg.spilu(m).solve(b), TypeError, "no derivative"),
        (lambda m: linalg.cg(linalg.LinearOperator(a.shape, m.dot), b)[0], TypeError, "no deriv"),
        (lambda m: linalg.eigsh(m, 1, sigma=0)[0], TypeError, "no derivative"),
    ]:
        with pytest.raises(error, match=message):
            nw.grad(lambda values, f=function: f(a.with_data(values)).sum())(a.data)
