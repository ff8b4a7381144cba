"""`a[mask] = f(a[mask])` in a trace. The length of `a[mask]` is not known there. So its stand-in
computes `f` of all of `a`, and the assignment chooses by the mask."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from numweft import _core
from numweft._compilation._stand_ins import Function, StandIn
from numweft._core import DType, Tensor, _transforms, broadcast_to, empty_like, stop_gradient, where


def _refuse(*_: object, **__: object) -> NoReturn:
    raise ValueError(
        "indexing with a mask: needs an array's values, but they are not known while compile or "
        "capture traces a function; where(mask, x, y) keeps the shape, and compile takes "
        "x[mask] = f(x[mask]) for an elementwise f"
    )


class Selected(StandIn):
    """Those of `_values` that `_mask`, over its first axes, selects."""

    __slots__ = ("_mask", "_values")
    rank = 1

    def __init__(self, values: Tensor, mask: Tensor) -> None:
        self._values, self._mask = values, mask

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    def astype(self, dtype: DType) -> "Selected":
        return Selected(self._values.astype(dtype), self._mask)

    def _spread_mask(self) -> Tensor:
        return self._mask.reshape(self._mask.shape + (1,) * (self._values.ndim - self._mask.ndim))

    def _whole(self, operand: Any) -> Any:
        """The operand of a call on all the values."""
        if isinstance(operand, Selected):
            is_same = _transforms.have_same_values(operand._mask, self._mask)
            if operand is not self and not (is_same and operand._values.ndim == self._values.ndim):
                _refuse()
            operand = operand._values
        elif isinstance(operand, StandIn):
            return operand
        elif isinstance(operand, list | tuple) or getattr(operand, "ndim", 0) > 0:
            operand = _core.asarray(operand, device=self._values.device)
            if operand.ndim > self._values.ndim - self._mask.ndim:
                _refuse()
        # Elements that are not selected may have an infinite slope, which must reach no gradient.
        if not isinstance(operand, Tensor) or not operand.requires_grad:
            return operand
        return where(self._spread_mask(), operand, stop_gradient(operand))

    def handle(self, function: Function, name: str, operands: Sequence[Any], out: Any) -> Any:
        if out is not None:
            _refuse()
        return Selected(function(*[self._whole(x) for x in operands]), self._mask)

    def update(self, function: Function, other: Any) -> "Selected":
        values = self._whole(self).copy()
        self._values = function(values, self._whole(other), out=values)
        return self

    def assign_to(self, x: Tensor, key: Any) -> None:
        is_mask = (
            isinstance(key, Tensor) and key.dtype == _core.bool_ and x.ndim == self._values.ndim
        )
        if not is_mask or not _transforms.have_same_values(key.copy(), self._mask):
            _refuse()
        converted = empty_like(x)
        converted[...] = broadcast_to(self._values, x.shape)
        where(self._spread_mask(), converted, x, out=x)

    def remake(self) -> Callable[[], Any]:
        _refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse()

    __len__ = __iter__ = __getitem__ = __bool__ = __float__ = __int__ = __array__ = _refuse
    __array_ufunc__ = __array_function__ = __matmul__ = __setitem__ = _refuse


def _select(x: Tensor, mask: Tensor) -> Selected | None:
    if mask.ndim == 0 or mask.shape != x.shape[: mask.ndim] or mask.device != x.device:
        return None
    return Selected(x.copy(), mask.copy())


def _add_operators() -> None:
    arithmetic = {
        "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow",
        "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
        "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
    }  # fmt: skip
    others = {
        "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
        "ge": "greater_equal", "neg": "negative", "pos": "positive", "abs": "abs",
        "invert": "bitwise_invert",
    }  # fmt: skip
    for operator, name in (arithmetic | others).items():
        f = getattr(_core, name)
        setattr(Selected, f"__{operator}__", lambda *operands, f=f: f(*operands))
        if operator in arithmetic:
            setattr(Selected, f"__r{operator}__", lambda self, other, f=f: f(other, self))
            setattr(Selected, f"__i{operator}__", lambda self, other, f=f: self.update(f, other))


_add_operators()
StandIn.select = _select
