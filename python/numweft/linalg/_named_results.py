"""The functions whose results are tuples."""

from typing import Literal, NamedTuple, overload

from numweft._core import Tensor, _results


class EigResult(NamedTuple):
    """Eigenvalues, and eigenvectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """What `qr` gives."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """What `slogdet` gives."""

    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    """What `svd` gives."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def eig(x: Tensor, /) -> EigResult:
    """Complex eigenvalues, and eigenvectors of length 1. The iteration runs on the host."""
    return EigResult(*_results.eig(x))


def eigh(x: Tensor, /, UPLO: str = "L") -> EigResult:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, from one triangle.

    Args:
        x: A real symmetric or complex Hermitian matrix, or a stack of such.
        UPLO: "L" reads the lower triangle, and "U" the upper.

    Returns:
        A named tuple of `eigenvalues` and `eigenvectors`, which are the columns.

    Example:
        >>> values, vectors = nw.linalg.eigh(nw.asarray([[2.0, 1.0], [1.0, 2.0]]))
        >>> nw.round(values)
        Tensor([1., 3.], dtype=float32)
    """
    return EigResult(*_results.eigh(x, UPLO))


def lu(a: Tensor, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Tensor, ...]:
    """P, L and U, for which a is P @ L @ U; or P @ L and U. As indices, P makes it (L @ U)[P]."""
    return tuple(_results.lu(a, permute_l, p_indices))


@overload
def qr(x: Tensor, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: Tensor, /, mode: Literal["r"]) -> Tensor: ...
def qr(x: Tensor, /, mode: str = "reduced") -> QRResult | Tensor:
    """Q with orthonormal columns and an upper triangular R, or R alone.

    Args:
        x: A matrix of [m, n], or a stack of such.
        mode: "reduced" gives Q min(m, n) columns, "complete" gives it m, and "r" gives no Q.

    Returns:
        A named tuple of `Q` and `R`, or for "r" an array.

    Example:
        >>> x = nw.arange(6.0).reshape(3, 2)
        >>> q, r = nw.linalg.qr(x)
        >>> q.shape, r.shape, nw.allclose(q @ r, x, atol=1e-5)
        ((3, 2), (2, 2), True)
    """
    found = _results.qr(x, mode)
    return found[0] if mode == "r" else QRResult(*found)


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*_results.slogdet(x))


def svd(x: Tensor, /, full_matrices: bool = True) -> SVDResult:
    """U, the falling singular values, and Vᴴ.

    Args:
        x: A matrix of [m, n], or a stack of such.
        full_matrices: Whether U and Vᴴ are square. If not, they have min(m, n) vectors each.

    Returns:
        A named tuple of `U`, `S` and `Vh`.

    Example:
        >>> x = nw.arange(6.0).reshape(3, 2)
        >>> u, s, vh = nw.linalg.svd(x, full_matrices=False)
        >>> nw.allclose(u * s @ vh, x, atol=1e-5)
        True
    """
    return SVDResult(*_results.svd(x, full_matrices))
