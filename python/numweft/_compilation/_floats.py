"""Float arguments as run-time values. In a trace, each is a stand-in that follows arithmetic with
numbers and with arrays. Any other use *looks at* its value, which the plan then depends on."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numweft import _core
from numweft._compilation._stand_ins import Function, StandIn
from numweft._core import Device, DType, Tensor, _transforms, float32, float64, full

# Each value that reaches an array costs a call of Python at each replay. Past these limits, an
# expression is looked at instead.
MOST_FEEDS = 16
MOST_OPERATIONS = 16
# These take a number as they take a 0-d array of the dtype that they compute in. The first round
# their result to a 16-bit dtype, and the second would round the number.
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide"})
_CHOICES = frozenset(
    {"maximum", "minimum", "clip", "where", "less", "less_equal", "greater", "greater_equal"}
)

# The position of an argument among the floats, a constant, or an operator and its operands.
type Expression = int | tuple[Any, ...]


class StalePlanError(Exception):
    """A plan does not hold for this call's floats. It has done no work."""


def _evaluate(expression: Expression, floats: Sequence[float]) -> Any:
    if isinstance(expression, int):
        return floats[expression]
    function, *operands = expression
    if function is None:
        return operands[0]
    return function(*[_evaluate(operand, floats) for operand in operands])


def _fits(value: float, dtype: DType) -> bool:
    """Whether rounding it to the dtype gives neither a new infinity nor a new zero. A comparison
    with a Python number would tell those from the number."""
    size = abs(value)
    return dtype == float64 or not (0 < size < 2**-149 or 2**127 < size < math.inf)


def _source(expression: Expression, dtype: DType, device: Device) -> Callable[[], Tensor]:
    """Gives a replay the value as an array, which is made again only if the value has changed."""
    last: tuple[str, Any] = "", None

    def source() -> Tensor:
        nonlocal last
        value = _evaluate(expression, _transforms.current_floats())
        if (known := last)[0] != value.hex():
            if not _fits(value, dtype):
                raise StalePlanError
            known = last = value.hex(), full((), value, dtype=dtype, device=device)
        array: Tensor = known[1]
        return array

    return source


class Floats:
    """The float arguments of one trace."""

    def __init__(self, values: Sequence[float]) -> None:
        self.values = values
        self.looked_at: set[int] = set()
        self.is_tracing = True
        self._feeds: dict[tuple[Expression, DType, Device], Tensor] = {}

    def stand_in(self, position: int) -> "RunTimeFloat":
        return RunTimeFloat(self, position, frozenset([position]), 0)

    def array(self, x: "RunTimeFloat", dtype: DType, device: Device) -> Tensor | None:
        key = x._expression, dtype, device
        if key not in self._feeds and len(self._feeds) < MOST_FEEDS:
            self._feeds[key] = _transforms.feed(dtype, device, _source(*key))
        return self._feeds.get(key)

    def guard(self) -> None:
        """Another thread may find the plan before it is filed under the values that it needs."""
        wanted = [(i, self.values[i].hex()) for i in self.looked_at]
        nothing: list[Tensor] = []

        def source() -> Tensor:
            floats = _transforms.current_floats()
            if any(floats[i].hex() != value for i, value in wanted):
                raise StalePlanError
            if not nothing:
                nothing.append(full((), False, device="cpu"))
            return nothing[0]

        _transforms.feed(_core.bool_, Device("cpu"), source)


class RunTimeFloat(StandIn):
    __slots__ = ("_arguments", "_expression", "_floats", "_operations", "_value")

    def __init__(
        self, floats: Floats, expression: Expression, arguments: frozenset[int], operations: int
    ) -> None:
        self._floats, self._expression = floats, expression
        self._arguments, self._operations = arguments, operations
        self._value: float = _evaluate(expression, floats.values)

    # `isinstance` goes by this.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def look(self) -> float:
        self._floats.looked_at |= self._arguments
        return self._value

    def _is_live(self) -> bool:
        return self._floats.is_tracing and not self._arguments <= self._floats.looked_at

    def combined(self, function: Function, *operands: Any) -> Any:
        """An operator on this float and others."""
        if any(type(x) is not RunTimeFloat and isinstance(x, Tensor | StandIn) for x in operands):
            return NotImplemented
        ours = [x for x in operands if type(x) is RunTimeFloat and x._floats is self._floats]
        operations = 1 + sum(x._operations for x in ours)
        # A negative base could give a complex power.
        is_real = function is not operator.pow or type(operands[1]) is int
        are_numbers = len(ours) + sum(type(x) in (int, float) for x in operands) == len(operands)
        if not (self._is_live() and are_numbers and is_real and operations <= MOST_OPERATIONS):
            return function(*map(_looked, operands))
        # The text keeps apart constants that are equal, such as 0.0 and -0.0.
        parts = [x._expression if type(x) is RunTimeFloat else (None, x, repr(x)) for x in operands]
        arguments = frozenset().union(*[x._arguments for x in ours])
        try:
            return RunTimeFloat(self._floats, (function, *parts), arguments, operations)
        except ArithmeticError:
            return function(*map(_looked, operands))

    def handle(self, function: Function, name: str, operands: Sequence[Any], out: Any) -> Any:
        numbers = operands[1:] if name == "where" else operands
        arrays = [x for x in numbers if type(x) is not RunTimeFloat and isinstance(x, Tensor)]
        dtype = arrays[0].dtype if arrays else None
        is_narrow = dtype in (_core.float16, _core.bfloat16) and name in _ARITHMETIC
        is_wide = dtype in (float32, float64) and (name in _ARITHMETIC or name in _CHOICES)
        is_plain = all(x.dtype == dtype for x in [*arrays, *([] if out is None else [out])])
        if not ((is_narrow or is_wide) and is_plain) or (name == "where" and _is_ours(operands[0])):
            return function(*map(_looked, operands), out=out)

        def fed(x: Any) -> Any:
            if not _is_ours(x) or not x._is_live():
                return _looked(x)
            work = float64 if dtype == float64 else float32
            fits = _fits(x._value, work)
            array = x._floats.array(x, work, arrays[0].device) if fits else None
            return x.look() if array is None else array

        result = function(*map(fed, operands), out=out)
        return result.astype(dtype, copy=False) if is_narrow and out is None else result

    def assign_to(self, x: Tensor, key: Any) -> None:
        x[key] = self.look()

    def remake(self) -> Callable[[], Any]:
        expression = self._expression
        return lambda: _evaluate(expression, _transforms.current_floats())

    def __getattr__(self, name: str) -> Any:
        # Asking for an attribute that floats lack, as libraries do, says nothing of the value.
        getattr(0.0, name)
        return getattr(self.look(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.asarray(self.look(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_looked, inputs), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (self.look(),)


def _is_ours(x: Any) -> bool:
    return type(x) is RunTimeFloat


def _looked(x: Any) -> Any:
    return x.look() if _is_ours(x) else x


def _add_operators() -> None:
    def looking(f: Function) -> Function:
        def method(*operands: Any) -> Any:
            if any(not _is_ours(x) and isinstance(x, Tensor | StandIn) for x in operands):
                return NotImplemented
            return f(*map(_looked, operands))

        return method

    methods: dict[str, Function] = {"rdivmod": looking(lambda a, b: divmod(b, a))}
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs"):
        f = getattr(operator, name)
        methods[name] = lambda self, *other, f=f: self.combined(f, self, *other)
        if name not in ("neg", "pos", "abs"):
            methods[f"r{name}"] = lambda self, other, f=f: self.combined(f, other, self)
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        methods[name] = looking(getattr(operator, name))
    for f in (bool, int, float, str, repr, format, hash, round, divmod, math.floor, math.ceil):
        methods[f.__name__] = looking(f)
    methods["trunc"] = looking(math.trunc)
    for name, method in methods.items():
        setattr(RunTimeFloat, f"__{name}__", method)


_add_operators()
