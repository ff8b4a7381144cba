"""Direct solvers, and preconditioners."""

# ruff: noqa: ANN401

from typing import Any

from numweft._core import Tensor, _sparse
from numweft.sparse._arrays import dense_beside, handle_of, is_sparse, sparray, wrapped
from numweft.sparse.linalg._operators import LinearOperator, adopted, device_among


class SparseLU(LinearOperator):
    """Triangular factors: A[i, j] is (L @ U)[perm_r[i], perm_c[j]]. As an operator, A's inverse."""

    def __init__(self, factors: _sparse.Factors, matrix: _sparse.Array) -> None:
        self._factors = factors
        self._adopt(factors, wrapped(matrix))

    @property
    def nnz(self) -> int:
        """The entries of both factors."""
        return self._factors.nnz

    @property
    def L(self) -> sparray:
        """The lower factor."""
        return wrapped(self._factors.lower())

    @property
    def U(self) -> sparray:
        """The upper factor."""
        return wrapped(self._factors.upper())

    @property
    def perm_r(self) -> Tensor:
        """Where each row has gone."""
        return self._factors.perm_r()

    @property
    def perm_c(self) -> Tensor:
        """Where each column has gone."""
        return self._factors.perm_c()

    def solve(self, rhs: Any, trans: str = "N") -> Tensor:
        """Solves with A for "N", its transpose for "T", or its conjugate transpose for "H"."""
        return self._factors.solve(self._dense(rhs), trans)

    def refactor(self, A: Any) -> "SparseLU":
        """The factors of another matrix, in the order that was found for this one."""
        matrix = handle_of(A, self.device)
        return SparseLU(self._factors.refactor(matrix), matrix)


class SparseQR:
    """The factors of a matrix of full rank, or of the conjugate transpose of a wide one."""

    def __init__(self, factors: _sparse.Reflections) -> None:
        self._factors = factors
        self.shape = factors.shape

    @property
    def R(self) -> sparray:
        """The triangular factor."""
        return wrapped(self._factors.upper())

    @property
    def perm_c(self) -> Tensor:
        """Where each column has gone."""
        return self._factors.perm_c()

    def solve(self, rhs: Any) -> Tensor:
        """The least-squares solution, or for a wide matrix the shortest. Q works on the host."""
        return self._factors.solve(dense_beside(rhs, self._factors.dtype, self._factors.device))

    def refactor(self, A: Any) -> "SparseQR":
        """The factors of another matrix, in the order that was found for this one."""
        return SparseQR(self._factors.refactor(handle_of(A, self._factors.device)))


def system(a: Any, b: Any) -> tuple[_sparse.Array, Tensor]:
    matrix = handle_of(a, device_among(b))
    device = matrix.data.device
    right = handle_of(b, device).toarray() if is_sparse(b) else b
    return matrix, dense_beside(right, matrix.data.dtype, device)


def splu(A: Any, permc_spec: str | None = None, diag_pivot_thresh: float | None = None) -> SparseLU:
    """LU factors, with pivoting and an order that keeps them sparse. They are found on the host."""
    matrix = handle_of(A)
    return SparseLU(_sparse.splu(matrix, permc_spec, diag_pivot_thresh), matrix)


def spsolve(A: Any, b: Any, permc_spec: str | None = None) -> Tensor:
    """The dense solution of A @ x = b, through `splu`. A singular matrix is a LinAlgError.

    Args:
        A: A square sparse matrix.
        b: A vector, or a matrix of right sides.
        permc_spec: The order of the columns, as `splu` takes it.

    Returns:
        x, in the shape of `b`. To solve with A again and again, keep the result of `splu`.

    Example:
        >>> a = nw.sparse.csr_array(nw.asarray([[2.0, 1.0], [0.0, 4.0]]))
        >>> nw.sparse.linalg.spsolve(a, nw.asarray([4.0, 8.0]))
        Tensor([1., 2.], dtype=float32)
    """
    return _sparse.spsolve(*system(A, b), permc_spec)


def spsolve_triangular(
    A: Any, b: Any, lower: bool = True, *, unit_diagonal: bool = False
) -> Tensor:
    """Solves with the lower or the upper triangle of A."""
    return _sparse.spsolve_triangular(*system(A, b), lower, unit_diagonal)


def qr(A: Any) -> SparseQR:
    """Factors for least squares. A matrix that lacks full rank is a LinAlgError."""
    return SparseQR(_sparse.qr(handle_of(A)))


def spilu(
    A: Any,
    drop_tol: float | None = None,
    fill_factor: float | None = None,
    *,
    level: int | None = None,
) -> SparseLU:
    """A preconditioner: ILU(0), ILU(`level`), or one that drops small entries."""
    matrix = handle_of(A)
    return SparseLU(_sparse.spilu(matrix, drop_tol, fill_factor, level), matrix)


def ichol(A: Any) -> SparseLU:
    """A preconditioner for a Hermitian positive definite matrix: IC(0), from its lower triangle."""
    matrix = handle_of(A)
    return SparseLU(_sparse.ichol(matrix), matrix)


def amg(A: Any, *, theta: float = 0.04, max_coarse: int = 200) -> LinearOperator:
    """A preconditioner for matrices like Poisson's: a V-cycle of smoothed-aggregation multigrid."""
    matrix = handle_of(A)
    return adopted(_sparse.amg(matrix, theta, max_coarse), wrapped(matrix))
