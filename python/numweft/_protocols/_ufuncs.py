"""The methods of NumPy's ufuncs, for our elementwise functions."""

# ruff: noqa: ANN401
import math
from typing import Any

from numweft import _core
from numweft._core import Tensor, _numpy, _results

Axis = int | tuple[int, ...] | None

# The functions that have a reduction, a running total or a scatter of their own.
REDUCTIONS: dict[str, Any] = {
    "add": _core.sum,
    "multiply": _core.prod,
    "maximum": _core.max,
    "minimum": _core.min,
    "fmax": _core.nanmax,
    "fmin": _core.nanmin,
    "logical_and": _core.all,
    "logical_or": _core.any,
}
RUNNING_TOTALS: dict[str, Any] = {"add": _core.cumulative_sum, "multiply": _core.cumulative_prod}
RUNNING_EXTREMES = {"maximum": _numpy.running_maximum, "minimum": _numpy.running_minimum}
SCATTERS = {"add": "sum", "subtract": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}

# The functions whose operands may be grouped and ordered at will, and what each gives for none.
IDENTITIES: dict[str, Any] = {
    "add": 0,
    "multiply": 1,
    "maximum": None,
    "minimum": None,
    "fmax": None,
    "fmin": None,
    "logical_and": True,
    "logical_or": False,
    "logical_xor": False,
    "bitwise_and": -1,
    "bitwise_or": 0,
    "bitwise_xor": 0,
    "hypot": 0,
    "gcd": 0,
    "logaddexp": -math.inf,
    "logaddexp2": -math.inf,
}


def _stored(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    _core.copyto(out, result)
    return out


class UfuncMethods:
    """Added to a function that has `__name__`, and `nin` operands."""

    __name__: str
    func: Any
    nin: int
    nout = 1

    @property
    def identity(self) -> Any:
        """What `reduce` gives for no elements, or None."""
        return IDENTITIES.get(self.__name__)

    def outer(self, a: Any, b: Any, /, **keywords: Any) -> Tensor:
        """The function of each element of `a` with each of `b`."""
        self._require_two_operands("outer")
        a, b = _results.as_arrays(a, b)
        result: Tensor = self.func(a.reshape(a.shape + (1,) * b.ndim), b, **keywords)
        return result

    def reduce(
        self,
        array: Any,
        axis: Axis = 0,
        dtype: Any = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Tensor:
        """Combines the elements along some axes, starting from `initial` if that is given."""
        x = self._operand("reduce", array, dtype)
        axis = None if x.ndim == 0 and axis == 0 else axis
        if self.__name__ in REDUCTIONS and initial is None:
            widens = self.__name__ in RUNNING_TOTALS
            keywords = {"dtype": dtype} if widens else {}
            result: Tensor = REDUCTIONS[self.__name__](x, axis, keepdims=keepdims, **keywords)
            return _stored(result, out)

        axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        if len(axes) > 1 and self.__name__ not in IDENTITIES:
            raise ValueError(f"{self.__name__}.reduce: the order matters, so it takes one axis")
        x = _core.moveaxis(x, tuple(axes), tuple(range(len(axes))))
        items = x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])
        if initial is not None or len(items) == 0:
            items = _core.concat([self._start(items, initial, dtype)[None], items])
        result = self.reduce(items, 0, dtype) if self.__name__ in REDUCTIONS else self._fold(items)
        return _stored(_core.expand_dims(result, tuple(axes)) if keepdims else result, out)

    def accumulate(
        self, array: Any, axis: int = 0, dtype: Any = None, out: Tensor | None = None
    ) -> Tensor:
        """What `reduce` gives for the elements up to each position along an axis."""
        x = self._operand("accumulate", array, dtype)
        if self.__name__ in RUNNING_TOTALS:
            return _stored(RUNNING_TOTALS[self.__name__](x, axis, dtype=dtype), out)
        if self.__name__ in RUNNING_EXTREMES:
            return _stored(RUNNING_EXTREMES[self.__name__](x, axis), out)
        totals = _core.moveaxis(x, axis, 0).copy()
        if self.__name__ in IDENTITIES:
            # Each round doubles the number of elements that a total covers.
            for reach in (2**i for i in range(max(len(totals) - 1, 0).bit_length())):
                totals = _core.concat([totals[:reach], self.func(totals[:-reach], totals[reach:])])
        elif len(totals) > 0:
            running = [totals[0]]
            for item in totals[1:]:
                running.append(self.func(running[-1], item))
            totals = _core.stack(running)
        return _stored(_core.moveaxis(totals, 0, axis), out)

    def reduceat(
        self, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Tensor | None = None
    ) -> Tensor:
        """Reduces the slices from each index to the next, and from the last to the end. Where the
        indices do not rise, it gives the element at the index."""
        x = _core.moveaxis(self._operand("reduceat", array, dtype), axis, 0)
        starts = _core.asarray(indices, device=x.device)
        if starts.ndim != 1 or _core.any((starts < 0) | (starts >= len(x))):
            raise IndexError(f"{self.__name__}.reduceat: needs a list of indices below {len(x)}")
        results = self.reduce(_core.take(x, starts, axis=0)[None], 0, dtype)
        starts = starts.astype("int64")
        ends = _core.concat([starts, _core.full_like(starts, len(x), shape=(1,))])[1:]
        if self.__name__ in SCATTERS.keys() & REDUCTIONS and len(starts) and (ends > starts).all():
            # The slices follow one another, so they are combined where they lie.
            owners = _core.repeat(_core.arange(len(starts), device=x.device), ends - starts)
            items = x[len(x) - len(owners) :].astype(results.dtype, copy=False)
            places = _core.broadcast_to(owners.reshape(-1, *[1] * (x.ndim - 1)), items.shape)
            first = results if self.identity is None else _core.full_like(results, self.identity)
            totals = _core.scatter_reduce(first, places, items, op=SCATTERS[self.__name__])
            return _stored(_core.moveaxis(totals, 0, axis), out)
        further = _core.maximum(ends - starts - 1, 0)
        owners = _core.repeat(_core.arange(len(starts), device=x.device), further)
        shifts = starts + 1 + further - _core.cumulative_sum(further)
        items = x[_core.arange(len(owners), device=x.device) + shifts[owners]]
        self.at(results, owners, items.astype(results.dtype))
        return _stored(_core.moveaxis(results, 0, axis), out)

    def at(self, a: Tensor, indices: Any, b: Any = None, /) -> None:
        """Does `a[indices] = function(a[indices], b)` in place, once for each time that an element
        is named."""
        name = self.__name__
        if not isinstance(a, Tensor):
            raise TypeError(f"{name}.at: expected a Tensor to write to, not {type(a).__name__}")
        if self.nin != (1 if b is None else 2):
            raise TypeError(f"{name}.at: the function has {self.nin} operands")
        named = _core.arange(a.size, device=a.device).reshape(a.shape)[indices]
        places, elements = named.reshape(-1), a.flatten()
        if b is not None and not isinstance(b, int | float | complex):
            b = _core.broadcast_to(_results.as_arrays(a, b)[1], named.shape).reshape(-1)
        if name == "subtract":
            # Negating an unsigned array in its own dtype would wrap too early.
            b = _core.zeros_like(a, shape=()) - b
        if name in SCATTERS:
            elements = _core.scatter_reduce(elements, places, b, op=SCATTERS[name])
        else:
            self._apply_in_rounds(elements, places, b)
        a[...] = elements.reshape(a.shape)

    def _apply_in_rounds(self, elements: Tensor, places: Tensor, b: Any) -> None:
        """Each round takes the first of the remaining mentions of each place."""
        pending = _core.arange(places.size, device=places.device)
        while pending.size > 0:
            _, first, _, _ = _results.unique_all(places[pending])
            now = pending[first]
            others = [] if b is None else [b[now] if isinstance(b, Tensor) else b]
            chosen = elements[places[now]]
            elements[places[now]] = self.func(chosen, *others, out=chosen)
            remains = _core.ones_like(pending, "bool")
            remains[first] = False
            pending = pending[remains]

    def _require_two_operands(self, method: str) -> None:
        if self.nin != 2:
            raise ValueError(f"{self.__name__}.{method}: is for functions of two operands")

    def _operand(self, method: str, array: Any, dtype: Any) -> Tensor:
        self._require_two_operands(method)
        return _core.asarray(array, "bool" if self.__name__.startswith("logical") else dtype)

    def _start(self, items: Tensor, initial: Any, dtype: Any) -> Tensor:
        shape = items.shape[1:]
        if initial is not None:
            widens = self.__name__ in RUNNING_TOTALS
            kind = self.reduce(items[:0], 0, dtype).dtype if widens else items.dtype
            return _core.full_like(items, initial, kind, shape=shape)
        if self.identity is None:
            raise ValueError(f"{self.__name__}.reduce: there are no elements, and no `initial`")
        return _core.full(shape, self.identity, device=items.device).astype(items.dtype)

    def _fold(self, items: Tensor) -> Tensor:
        """Combines one or more items along the first axis."""
        if self.__name__ not in IDENTITIES:
            total = items[0].copy()
            for item in items[1:]:
                total = self.func(total, item)
            return total
        while len(items) > 1:
            half = len(items) // 2
            pairs = self.func(items[:half], items[half : 2 * half])
            items = _core.concat([pairs, items[2 * half :]])
        return items[0].copy()
