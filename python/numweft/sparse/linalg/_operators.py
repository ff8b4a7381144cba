"""Matrices that are known by their products."""

# ruff: noqa: ANN401

from collections.abc import Callable
from typing import Any, cast

from numweft import _core
from numweft._core import Device, DType, Tensor, _sparse
from numweft.sparse._arrays import dense_beside, handle_of, is_number, is_sparse, sparray, wrapped

type Product = Callable[[Tensor], Any]
PRODUCTS = ["matvec", "rmatvec", "matmat", "rmatmat"]


class LinearOperator:
    """A matrix that is known by its products: `matvec`, and `rmatvec` for its conjugate transpose.

    A subclass may define `_matvec` and the others instead. Without a dtype, one product is made to
    find it. Without a device, it works on that of the other arguments. `traceable` promises that
    the products may be traced, as `compile` does, which makes solvers faster.
    """

    ndim = 2
    __array_ufunc__ = None
    # A subclass that was written for SciPy may never call __init__.
    device: Device | None = None
    _traceable = False
    _native: object = None
    # For a sum, a product or the like: the name of the operation, and then its operands.
    _expression: tuple[Any, ...] = ()

    def __init__(
        self,
        shape: tuple[int, int],
        matvec: Product | None = None,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: DType | str | None = None,
        rmatmat: Product | None = None,
        *,
        device: Device | str | None = None,
        traceable: bool = False,
    ) -> None:
        # A subclass that was written for SciPy passes its dtype, and then its shape.
        first, second = cast("tuple[Any, Any]", (shape, matvec))
        if isinstance(second, tuple):
            dtype, shape, matvec = first, second, None
        self.shape = shape
        self.dtype = None if dtype is None else _core.result_type(dtype)
        self._traceable = traceable
        for name, product in zip(PRODUCTS, [matvec, rmatvec, matmat, rmatmat], strict=True):
            if product is not None:
                setattr(self, f"_{name}", product)
        # Such as the `solve` of some factors.
        owner = getattr(matvec, "__self__", None)
        if device is None and isinstance(owner, LinearOperator | sparray):
            device = owner.device
        self.device = None if device is None else Device(str(device))

    def matvec(self, x: Any) -> Tensor:
        """The product with a vector or a matrix."""
        return self._apply(x, False)

    def rmatvec(self, x: Any) -> Tensor:
        """That of the conjugate transpose."""
        return self._apply(x, True)

    matmat = matvec
    rmatmat = rmatvec

    def adjoint(self) -> "LinearOperator":
        """The conjugate transpose."""
        return combined("adjoint", self)

    def transpose(self) -> "LinearOperator":
        """The transpose."""
        return combined("transpose", self)

    H = property(adjoint)
    T = property(transpose)

    def dot(self, other: Any) -> Any:
        """The product with an array, or as an operator with a number or another operator."""
        if is_number(other):
            return combined("multiply", self, other.item() if hasattr(other, "item") else other)
        if not (isinstance(other, LinearOperator) or is_sparse(other)):
            return self.matvec(other)
        return combined("matmul", self, aslinearoperator(other))

    __matmul__ = __mul__ = __call__ = dot

    def __rmatmul__(self, other: Any) -> Any:
        if is_number(other):
            return self.dot(other)
        if is_sparse(other):
            return aslinearoperator(other).dot(self)
        x = self._dense(other)
        return self.T.matvec(x) if x.ndim == 1 else self.T.matvec(x.T).T

    __rmul__ = __rmatmul__

    def __add__(self, other: Any) -> "LinearOperator":
        return combined("add", self, aslinearoperator(other))

    def __neg__(self) -> "LinearOperator":
        return combined("negative", self)

    def __sub__(self, other: Any) -> "LinearOperator":
        return combined("subtract", self, aslinearoperator(other))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {tuple(self.shape)} of {self.dtype}>"

    def _dense(self, x: Any) -> Tensor:
        dtype = _core.result_type(self.dtype or _core.float32)
        return dense_beside(x, dtype, self.device or _core.default_device())

    def _apply(self, x: Any, is_adjoint: bool) -> Tensor:
        given = self._dense(x)
        return _sparse.apply(self._described(given.device, given.dtype), given, is_adjoint)

    def _described(self, device: Device, stand_in: DType | None = None) -> object:
        """What the compiled module takes. A `stand_in` will do for a dtype that is not known."""
        if self._native is not None:
            return self._native
        device = self.device or device
        if self._expression:
            expression = described_expression(self._expression, device, stand_in)
            if self.dtype is None and stand_in is None:
                self.dtype = _sparse.shape_and_dtype(expression)[1]
            return expression

        def adapted(product: Product | None) -> Product | None:
            return product and (lambda x: dense_beside(product(x), x.dtype, x.device))

        products = [adapted(getattr(self, f"_{name}", None)) for name in PRODUCTS]
        dtype = self.dtype or stand_in
        description = (self.shape, *products, dtype or _core.float32, device, self._traceable)
        if dtype is not None:
            return description
        zeros = _core.zeros(self.shape[1], dtype="float32", device=device)
        self.dtype = _sparse.apply(description, zeros, False).dtype
        return self._described(device)

    def _adopt(self, native: object, like: sparray | Tensor) -> None:
        """Makes this stand for one of the compiled module's, of the shape and dtype of `like`."""
        LinearOperator.__init__(
            self,
            (like.shape[0], like.shape[1]),
            dtype=like.dtype,
            device=like.device,
            traceable=True,
        )
        self._native = native


def described_expression(
    expression: tuple[Any, ...], device: Device, stand_in: DType | None
) -> object:
    return tuple(
        [x._described(device, stand_in) if isinstance(x, LinearOperator) else x for x in expression]
    )


def combined(operation: str, *operands: Any) -> LinearOperator:
    """The result of one of the compiled module's operations on operators.

    It keeps its operands, and not the compiled module's result, because an operand may learn its
    dtype and its device only when it is used.
    """
    expression = (operation, *operands)
    parts = [x for x in operands if isinstance(x, LinearOperator)]
    device = next((part.device for part in parts if part.device), None)
    (rows, columns), dtype = _sparse.shape_and_dtype(
        described_expression(expression, device or Device("cpu"), _core.float32)
    )
    is_known = all(part.dtype is not None for part in parts)
    result = LinearOperator((rows, columns), dtype=dtype if is_known else None, device=device)
    result._expression = expression
    return result


def adopted(native: object, like: sparray | Tensor) -> LinearOperator:
    result = object.__new__(LinearOperator)
    result._adopt(native, like)
    return result


def as_operator(a: Any, device: Device | None) -> LinearOperator:
    """The device is for what has none."""
    if isinstance(a, LinearOperator):
        return a
    if is_sparse(a):
        array = handle_of(a, device)
        return adopted(array, wrapped(array))
    if hasattr(a, "matvec"):
        # Such as SciPy's, which works on NumPy's arrays.
        adjoint = getattr(a, "rmatvec", None)
        return LinearOperator(
            a.shape,
            lambda x: a.matvec(x.numpy()),
            adjoint and (lambda x: adjoint(x.numpy())),
            dtype=getattr(a, "dtype", None),
        )
    matrix = a if isinstance(a, Tensor) else _core.asarray(a, device=device)
    if matrix.ndim != 2:
        raise ValueError(f"LinearOperator: {matrix.shape} is not the shape of a matrix")
    return adopted(matrix, matrix)


def aslinearoperator(A: Any) -> LinearOperator:
    """A sparse or a dense matrix, or anything with `shape` and `matvec`, as a LinearOperator."""
    return as_operator(A, None)


def device_among(*arguments: object) -> Device:
    """That of the first that has one."""
    ours = (x.device for x in arguments if isinstance(x, Tensor | sparray | LinearOperator))
    return next((device for device in ours if device is not None), _core.default_device())


def described(a: Any, device: Device) -> object:
    return None if a is None else as_operator(a, device)._described(device)
