"""Iterative solvers.

Each gives x and `info`. That is 0 only if the true residual is at most `atol`, or `rtol` times the
norm of b. It is -10 after a breakdown, and otherwise the iterations that were made.
"""

# ruff: noqa: ANN401

from collections.abc import Callable
from typing import Any

from numweft._core import Tensor, _sparse, float32
from numweft.sparse._arrays import dense_beside, handle_of, wrapped
from numweft.sparse.linalg._operators import as_operator, described, device_among

type Callback = Callable[[Any], object] | None
type Solution = tuple[Tensor, int]


def solve(
    method: str,
    a: Any,
    b: Any,
    x0: Any,
    rtol: float,
    atol: float,
    maxiter: int | None,
    m: Any = None,
    callback: Callback = None,
    m2: Any = None,
    **rest: Any,
) -> Solution:
    device = device_among(a, b, x0, m)
    operator = as_operator(a, device)
    native = described(operator, device)
    b, x0 = (
        x if x is None else dense_beside(x, operator.dtype or float32, device) for x in (b, x0)
    )
    m, m2 = described(m, device), described(m2, device)
    return _sparse.solve(method, native, b, x0, rtol, atol, maxiter, m, callback, m2, **rest)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> Solution:
    """Conjugate gradients, for a Hermitian positive definite A. Gives x, and 0 if it converged.

    Args:
        A: A sparse or dense matrix, or a LinearOperator.
        b: The right side, a vector.
        x0: The first guess. By default zeros.
        rtol, atol: It has converged once the norm of `b - A @ x` is at most `atol`, or `rtol` times
            the norm of `b`.
        maxiter: The most iterations to take.
        M: A preconditioner, which approximates the inverse of A, such as `amg(A)` or `ichol(A)`.
        callback: Is called with x after each iteration.

    Returns:
        x, and `info`: 0 if it converged, the iterations taken if it did not, or -10 for a
        breakdown.

    Example:
        >>> a = nw.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
        >>> x, info = nw.sparse.linalg.cg(a, nw.ones(4))
        >>> nw.round(x).tolist(), info
        ([2.0, 3.0, 3.0, 2.0], 0)
    """
    return solve("cg", A, b, x0, rtol, atol, maxiter, M, callback)


def cgs(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> Solution:
    """Conjugate gradients squared. Gives x, and 0 if it converged."""
    return solve("cgs", A, b, x0, rtol, atol, maxiter, M, callback)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> Solution:
    """Stabilised biconjugate gradients. Gives x, and 0 if it converged."""
    return solve("bicgstab", A, b, x0, rtol, atol, maxiter, M, callback)


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
) -> Solution:
    """Least residuals for a Hermitian A, less `shift` times I. Gives x, and 0 if it converged."""
    return solve("minres", A, b, x0, rtol, atol, maxiter, M, callback, parameter=shift)


def qmr(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M1: Any = None,
    M2: Any = None,
    callback: Callback = None,
) -> Solution:
    """Quasi-minimal residuals, preconditioned on both sides. Gives x, and 0 if it converged."""
    return solve("qmr", A, b, x0, rtol, atol, maxiter, M1, callback, M2)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: str | None = None,
) -> Solution:
    """Restarted GMRES. Gives x, and 0 if it converged.

    For "x", the callback gets the solution at each restart. For "pr_norm" it gets the relative
    residual at each inner iteration. So it does for "legacy", which is the default, and then
    `maxiter` counts inner iterations and not restarts.
    """
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(
            f"gmres: unknown callback_type {callback_type!r}; the names are x, pr_norm, legacy"
        )
    is_legacy = callback is not None and callback_type in (None, "legacy")
    of_x, of_norm = (callback, None) if callback_type == "x" else (None, callback)
    return solve(
        "gmres",
        A,
        b,
        x0,
        rtol,
        atol,
        maxiter,
        M,
        of_x,
        restart=20 if restart is None else restart,
        max_inner=maxiter if is_legacy else None,
        residual_callback=of_norm,
    )


def lgmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = 1000,
    M: Any = None,
    callback: Callback = None,
    inner_m: int = 30,
    outer_k: int = 3,
) -> Solution:
    """GMRES that keeps its last `outer_k` corrections. Gives x, and 0 if it converged."""
    return solve(
        "lgmres", A, b, x0, rtol, atol, maxiter, M, callback, restart=inner_m, outer_k=outer_k
    )


def jacobi(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    omega: float = 1.0,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    callback: Callback = None,
) -> Solution:
    """Jacobi's iteration, weighted by `omega`. Gives x, and 0 if it converged."""
    matrix = wrapped(handle_of(A, device_among(b, x0)))
    return solve("jacobi", matrix, b, x0, rtol, atol, maxiter, None, callback, parameter=omega)


def sor(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    omega: float = 1.0,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    callback: Callback = None,
) -> Solution:
    """Successive over-relaxation, or at 1 Gauss and Seidel's. Gives x, and 0 if it converged."""
    matrix = wrapped(handle_of(A, device_among(b, x0)))
    return solve("sor", matrix, b, x0, rtol, atol, maxiter, None, callback, parameter=omega)
