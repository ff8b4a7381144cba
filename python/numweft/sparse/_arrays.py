"""The three formats. Each is a thin shell around the library's one kind of sparse array."""

# What SciPy takes for an array is nearly anything.
# ruff: noqa: ANN401

from typing import Any, ClassVar, Self, cast

from numweft import _core
from numweft._core import Device, DType, Tensor, _sparse

# Of the tuple that `__getstate__` gives. Every later release reads it.
PICKLE_VERSION = 1


def is_scipy_matrix(x: object) -> bool:
    return type(x).__module__.startswith("scipy.sparse") and hasattr(x, "tocoo")


def is_number(x: object) -> bool:
    return isinstance(x, int | float | complex) or (
        not isinstance(x, Tensor) and getattr(x, "shape", None) == ()
    )


def dense_beside(x: Any, dtype: DType, device: Device) -> Tensor:
    """Another library's array or a list, on the device. A list has no precision of its own."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, list | tuple) and _core.isdtype(dtype, ("real floating", "complex floating")):
        kind = _core.asarray(x, device="cpu").dtype
        return _core.asarray(x, _core.result_type(kind, dtype), device=device)
    return _core.asarray(x, device=device)


def integers(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else _core.asarray(x, device="cpu")


def converted(
    a: _sparse.Array, dtype: DType | str | None, device: Device | str | None
) -> _sparse.Array:
    if dtype is not None:
        a = a.with_data(_core.asarray(a.data, dtype))
    return a if device is None else a.to_device(device)


def built(
    form: str, given: Any, shape: Any, dtype: DType | str | None, device: Device | str | None
) -> _sparse.Array:
    def values(x: Any) -> Tensor:
        return _core.asarray(x, dtype, device=device)

    if isinstance(given, sparray):
        return converted(given._array, dtype, device)
    if is_scipy_matrix(given):
        if given.format in ("csr", "csc"):
            # SciPy may keep room for more entries, and moves its own when it sorts them.
            count = given.indptr[-1]
            parts = (given.data[:count].copy(), given.indices[:count], given.indptr)
            return built(given.format, parts, given.shape, dtype, device)
        entries = given.tocoo()
        return built(
            "coo", (entries.data.copy(), (entries.row, entries.col)), given.shape, dtype, device
        )
    if not isinstance(given, tuple):
        return _sparse.from_dense(form, values(given))
    if len(given) == 2 and all(map(is_number, given)):
        none = _core.zeros(0, dtype="int32")
        return _sparse.from_parts(
            "coo", _core.zeros(0, dtype=dtype, device=device), none, none, given
        )
    if len(given) == 2 and hasattr(given[1], "__len__") and len(given[1]) == 2:
        rows, columns = map(integers, given[1])
        return _sparse.from_parts("coo", values(given[0]), rows, columns, shape)
    if len(given) == 3 and form != "coo":
        return _sparse.from_parts(
            form, values(given[0]), integers(given[1]), integers(given[2]), shape
        )
    compressed = "" if form == "coo" else "(data, indices, indptr), "
    raise TypeError(f"{form}_array: a tuple must be {compressed}(data, (row, col)) or a shape")


def wrapped(array: _sparse.Array) -> "sparray":
    result: sparray = object.__new__(FORMATS[array.format])
    result._array = array
    return result


def is_sparse(x: object) -> bool:
    return isinstance(x, sparray) or is_scipy_matrix(x)


def handle_of(x: Any, device: Device | None = None) -> _sparse.Array:
    """Anything that `csr_array` takes. The device is for what has none."""
    if isinstance(x, sparray):
        return x._array
    return built("csr", x, None, None, None if isinstance(x, Tensor) else device)


class sparray:
    """A sparse matrix: what coo_array, csr_array and csc_array have in common.

    It is made from a dense matrix, a sparse one of ours or SciPy's, `(data, (row, col))`, a shape,
    or for CSR and CSC `(data, indices, indptr)`. Entries are put in order, and those of one place
    are summed.
    """

    format: ClassVar[str]
    ndim = 2
    # NumPy and our own arrays then leave their operators to this class.
    __array_ufunc__ = None

    def __init__(
        self,
        arg1: Any,
        shape: tuple[int, int] | None = None,
        dtype: DType | str | None = None,
        copy: bool = False,
        *,
        device: Device | str | None = None,
    ) -> None:
        array = built(self.format, arg1, shape, dtype, device).asformat(self.format)
        if shape is not None and tuple(shape) != array.shape:
            raise ValueError(
                f"{self.format}_array: shape is {shape}, but the matrix has {array.shape}"
            )
        self._array: _sparse.Array = array.with_data(array.data.copy()) if copy else array

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns."""
        return cast(tuple[int, int], self._array.shape)

    @property
    def data(self) -> Tensor:
        """The values of the entries, which may be written to or replaced."""
        return self._array.data

    @data.setter
    def data(self, values: Any) -> None:
        self._array = self.with_data(values)._array

    @property
    def dtype(self) -> DType:
        """That of its values."""
        return self.data.dtype

    @property
    def device(self) -> Device:
        """Where it is."""
        return self.data.device

    @property
    def nnz(self) -> int:
        """How many entries are stored, zeros among them."""
        return self.data.size

    @property
    def T(self) -> "sparray":
        """The transpose, which shares the values."""
        return wrapped(self._array.transpose())

    def transpose(self) -> "sparray":
        """The transpose, which shares the values."""
        return self.T

    def with_data(self, data: Any) -> Self:
        """The same places with other values. Inside `grad` or `compile`, make a matrix this way."""
        return cast(Self, wrapped(self._array.with_data(self._dense(data))))

    def copy(self) -> Self:
        """One with values of its own."""
        return self.with_data(self.data.copy())

    def astype(self, dtype: DType | str) -> Self:
        """A copy with another dtype."""
        return self.with_data(self.data.astype(dtype))

    def conj(self) -> Self:
        """The complex conjugate."""
        return cast(Self, wrapped(self._array.conj()))

    conjugate = conj

    def to_device(self, device: Device | str) -> Self:
        """Itself if it is there, and otherwise a copy."""
        return cast(Self, wrapped(self._array.to_device(device)))

    def asformat(self, format: str | None) -> "sparray":
        """As "coo", "csr" or "csc"."""
        return self if format is None else wrapped(self._array.asformat(format))

    def tocoo(self) -> "coo_array":
        """With a row and a column for each entry."""
        return coo_array(self)

    def tocsr(self) -> "csr_array":
        """By rows, which is the fastest for products."""
        return csr_array(self)

    def tocsc(self) -> "csc_array":
        """By columns."""
        return csc_array(self)

    def toarray(self) -> Tensor:
        """The dense matrix."""
        return self._array.toarray()

    todense = toarray

    def to_scipy(self) -> Any:
        """A copy as SciPy's array of this format."""
        import importlib

        kind = getattr(importlib.import_module("scipy.sparse"), f"{self.format}_array")
        data, first, second = (part.numpy() for part in self._parts())
        parts = (data, (first, second)) if self.format == "coo" else (data, first, second)
        return kind(parts, shape=self.shape, copy=True)

    def eliminate_zeros(self) -> None:
        """Drops the entries that are zero."""
        self._array = self._array.without_zeros()

    def sum_duplicates(self) -> None:
        """For programs written for SciPy. No place ever has two entries."""

    def sort_indices(self) -> None:
        """For programs written for SciPy. The entries are always in order."""

    def sum(self, axis: int | None = None) -> Tensor:
        """Of all entries, of each column for axis 0, or of each row for axis 1."""
        return self._array.sum(axis)

    def diagonal(self, k: int = 0) -> Tensor:
        """Diagonal `k`, as a dense vector."""
        return self._array.diagonal(k)

    def multiply(self, other: Any) -> "sparray":
        """Element by element, with a number, a sparse matrix or a dense array that broadcasts."""
        if is_sparse(other):
            return wrapped(_sparse.multiply(self._array, handle_of(other, self.device)))
        return wrapped(self._array.multiply(self._operand(other)))

    __mul__ = __rmul__ = multiply

    def __truediv__(self, other: Any) -> "sparray":
        return wrapped(self._array.divide(self._operand(other)))

    def __neg__(self) -> Self:
        return self.with_data(-self.data)

    def __abs__(self) -> Self:
        return self.with_data(abs(self.data))

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            return wrapped(_sparse.add(self._array, handle_of(other, self.device)))
        if not is_number(other):
            return self.toarray() + self._dense(other)
        # Python's `sum` starts from 0.
        if other != 0:
            raise TypeError("add: a number would fill the matrix; use toarray()")
        return self.copy()

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if is_sparse(other):
            return wrapped(_sparse.subtract(self._array, handle_of(other, self.device)))
        return self + other if is_number(other) else self.toarray() - self._dense(other)

    def __rsub__(self, other: Any) -> Any:
        return -(self - other)

    def dot(self, other: Any) -> Any:
        """The matrix product: sparse with a sparse factor, and dense with a dense one."""
        if is_sparse(other):
            return wrapped(_sparse.matmul(self._array, handle_of(other, self.device)))
        if hasattr(other, "matvec"):
            return other.__rmatmul__(self)
        return self._array.matmul(self._dense(other))

    __matmul__ = dot

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return wrapped(_sparse.matmul(handle_of(other, self.device), self._array))
        return self._array.rmatmul(self._dense(other))

    def __eq__(self, other: object) -> bool:
        # Python's own answer would be False, even for equal matrices.
        raise TypeError("sparse matrices are not compared; compare their toarray(), or subtract")

    def __bool__(self) -> bool:
        raise TypeError("a sparse matrix is neither true nor false; look at its nnz")

    def __array__(self, *args: object, **kwargs: object) -> Any:
        raise TypeError("a sparse matrix is not made dense silently; use toarray()")

    def __hash__(self) -> int:
        return id(self)

    def __getitem__(self, key: Any) -> Any:
        """Slices and lists give a sparse matrix. An integer, or two lists, give a dense array."""
        part = self._array.getitem(key)
        return part if isinstance(part, Tensor) else wrapped(part)

    def __repr__(self) -> str:
        kind = f"{self.format}_array {self.shape} of {self.dtype}"
        return f"<{kind} on {self.device}, {self.nnz} entries>"

    def __getstate__(self) -> tuple[object, ...]:
        return (PICKLE_VERSION, self.shape, *self._parts())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != PICKLE_VERSION:
            raise ValueError("unpickling: this matrix was stored by a later version of numweft")
        _, shape, data, first, second = state
        self._array = _sparse.from_parts(self.format, data, first, second, shape)

    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        if self.format == "coo":
            return self.data, self._array.row(), self._array.col()
        return self.data, self._array.indices(), self._array.indptr()

    def _dense(self, x: Any) -> Tensor:
        return dense_beside(x, self.dtype, self.device)

    def _operand(self, x: Any) -> Any:
        return x if is_number(x) else self._dense(x)


class coo_array(sparray):
    """A sparse matrix with a row and a column for each entry. See `sparray`."""

    format = "coo"

    @property
    def row(self) -> Tensor:
        """For each entry, as read-only int32."""
        return self._array.row()

    @property
    def col(self) -> Tensor:
        """For each entry, as read-only int32."""
        return self._array.col()

    @property
    def coords(self) -> tuple[Tensor, Tensor]:
        """`row` and `col`."""
        return self.row, self.col


class Compressed(sparray):
    @property
    def indices(self) -> Tensor:
        """Each entry's column in CSR, and its row in CSC, as read-only int32."""
        return self._array.indices()

    @property
    def indptr(self) -> Tensor:
        """Where each row of CSR starts, or each column of CSC, and then the count of entries."""
        return self._array.indptr()


class csr_array(Compressed):
    """A sparse matrix that lies by rows. See `sparray`."""

    format = "csr"


class csc_array(Compressed):
    """A sparse matrix that lies by columns. See `sparray`."""

    format = "csc"


FORMATS: dict[str, type[sparray]] = {"coo": coo_array, "csr": csr_array, "csc": csc_array}
