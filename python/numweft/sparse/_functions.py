"""Making sparse matrices, and their files."""

# ruff: noqa: ANN401

import os
from collections.abc import Sequence
from typing import IO, Any

from numweft import _core
from numweft._core import Device, DType, Tensor, _sparse
from numweft.sparse._arrays import handle_of, is_number, is_sparse, sparray, wrapped

type File = str | bytes | os.PathLike[str] | IO[bytes]


def issparse(x: object) -> bool:
    """Whether it is one of our sparse matrices."""
    return isinstance(x, sparray)


def eye_array(
    m: int,
    n: int | None = None,
    *,
    k: int = 0,
    dtype: DType | str | None = None,
    format: str | None = None,
    device: Device | str | None = None,
) -> sparray:
    """Ones on diagonal `k`. Unset, the format is CSR."""
    return wrapped(_sparse.eye_array(m, n, k, dtype, device)).asformat(format)


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: int | Sequence[int] = 0,
    shape: tuple[int, int] | None = None,
    format: str | None = None,
    dtype: DType | str | None = None,
    device: Device | str | None = None,
) -> sparray:
    """A matrix with these diagonals, each of which is a vector or one number.

    Args:
        diagonals: One for each offset.
        offsets: Which diagonals they are: 0 is the main one, and positive ones lie above it.
        shape: The rows and the columns. Diagonals that are all single numbers need it.
        format: "coo", "csr" or "csc". By default "csr".
        dtype, device: By default those of the diagonals.

    Returns:
        A sparse matrix.

    Example:
        >>> nw.sparse.diags_array([-1, 2], offsets=[-1, 0], shape=(2, 2)).toarray()
        Tensor([[ 2,  0],
                [-1,  2]], dtype=int64)
    """
    given, places = ([diagonals], [offsets]) if is_number(offsets) else (diagonals, offsets)
    vectors = [_core.asarray(each, dtype, device=device) for each in given]
    return wrapped(_sparse.diags_array(vectors, places, shape)).asformat(format)  # type: ignore[arg-type]


def kron(A: Any, B: Any, format: str | None = None) -> sparray:
    """The Kronecker product. Unset, the format is CSR."""
    device = next((x.device for x in (A, B) if isinstance(x, sparray | Tensor)), None)
    return wrapped(_sparse.kron(handle_of(A, device), handle_of(B, device))).asformat(format)


def load_npz(
    file: File, *, dtype: DType | str | None = None, device: Device | str | None = None
) -> sparray:
    """The matrix in a file of SciPy's or our `save_npz`. DIA and BSR become CSR."""
    return wrapped(_sparse.load_npz(file, dtype, device))


def save_npz(file: File, matrix: Any, compressed: bool = True) -> None:
    """Writes a sparse matrix in SciPy's .npz layout, at exactly the path given."""
    if not is_sparse(matrix):
        raise TypeError("save_npz: the matrix is not sparse; `save` writes dense arrays")
    array = handle_of(matrix)
    kept = matrix.format in ("coo", "csc")
    _sparse.save_npz(file, array.asformat(matrix.format if kept else "csr"), compressed)


def mmread(
    source: File,
    *,
    dtype: DType | str | None = None,
    device: Device | str | None = None,
) -> sparray | Tensor:
    """A Matrix Market file, which may be gzipped, as a coo_array or as a dense matrix."""
    found = _sparse.mmread(source, dtype, device)
    return found if isinstance(found, Tensor) else wrapped(found)


def mmwrite(
    target: File,
    a: Any,
    comment: str | None = None,
    field: str | None = None,
    precision: int | None = None,
    symmetry: str = "general",
) -> None:
    """Writes a sparse or dense matrix in Matrix Market form, gzipped if its name ends in .gz."""
    matrix, dense = (handle_of(a), None) if is_sparse(a) else (None, _core.asarray(a))
    _sparse.mmwrite(target, matrix, dense, comment or "", field, precision, symmetry)
