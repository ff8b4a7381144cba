"""What the loops and branches share: their trees, and the watch on what their functions do."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from numweft import tree
from numweft._compilation._effects import refusing_effects
from numweft._compilation._functions import take_survey
from numweft._compilation._recipes import NotReplayableError
from numweft._compilation._rules import RuleBook
from numweft._core import Device, DType, Tensor, asarray, default_device, full, result_type


class Body:
    """A function that is traced once, and so must do nothing but its work on arrays."""

    def __init__(self, name: str, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"{name}: needs a function, not a {type(f).__name__}")
        self._name = name
        self._function = f
        self._book = RuleBook(follows_logs=True)
        self.objects = take_survey(f, (), {}, self._book).objects

    def __call__(self, *args: Any) -> Any:
        try:
            with refusing_effects(self.objects, self._book):
                return self._function(*args)
        except NotReplayableError as error:
            raise ValueError(
                f"{self._name}: the function {error}, but it is traced only once; return what "
                "changes, or use Python's own loop"
            ) from None


def device_among(*groups: Sequence[Any]) -> Device:
    """Where numbers become arrays: beside the first array that the loop uses."""
    arrays = (x for group in groups for x in group if isinstance(x, Tensor))
    return next((x.device for x in arrays), default_device())


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, numbers.Number) or getattr(leaf, "shape", None) == ()


def _describe(x: Tensor) -> str:
    return f"{x.dtype} of shape {x.shape} on {x.device}"


def _holds(dtype: DType, number: Any) -> bool:
    """Whether arithmetic between the number and an array of this dtype keeps that dtype."""
    return type(number) in (bool, int, float, complex) and result_type(dtype, number) == dtype


class RetraceError(Exception):
    """A number has been given another dtype, so the function must be traced again."""


def until_settled[R](attempt: Callable[[], R]) -> R:
    while True:
        try:
            return attempt()
        except RetraceError:
            continue


class Leaves:
    """A tree as arrays, to which another tree must conform. As in arithmetic, a Python number takes
    the dtype of the array that it meets."""

    def __init__(self, name: str, root: str, value: Any) -> None:
        self._name = name
        self._root = root
        self.given, self.structure = tree.flatten(value)
        self._dtypes: dict[int, list[DType]] = {}

    def path(self, position: int) -> str:
        return self.structure._paths(self._root)[position]

    def arrays(self, device: Device) -> list[Tensor]:
        return [
            self._array(i, leaf, self._dtypes[i][-1] if i in self._dtypes else None, device)
            for i, leaf in enumerate(self.given)
        ]

    def rebuilt(self, arrays: Sequence[Tensor]) -> Any:
        return tree.unflatten(self.structure, arrays)

    def conforming(self, value: Any, like: Sequence[Tensor], wording: str) -> list[Tensor]:
        """The arrays of another tree. `wording` has places for what this one has, and that one."""
        leaves, structure = tree.flatten(value)
        if structure != self.structure:
            path, mine, its = self.structure._difference(structure, self._root)
            raise TypeError(f"{self._name}: {path} " + wording.format(mine, its))
        arrays = []
        for i, (leaf, old) in enumerate(zip(leaves, like, strict=True)):
            new = self._array(i, leaf, old.dtype if _holds(old.dtype, leaf) else None, old.device)
            if (new.shape, new.device) == (old.shape, old.device) and new.dtype != old.dtype:
                self._promote(i, new.dtype)
            if (new.shape, new.dtype, new.device) != (old.shape, old.dtype, old.device):
                sides = wording.format(_describe(old), _describe(new))
                raise TypeError(f"{self._name}: {self.path(i)} {sides}")
            arrays.append(new)
        return arrays

    def keep_dtypes_of(self, earlier: "Leaves") -> None:
        self._dtypes = earlier._dtypes

    def _promote(self, position: int, dtype: DType) -> None:
        tried = self._dtypes.get(position, [])
        if _holds(dtype, self.given[position]) and dtype not in tried:
            self._dtypes[position] = [*tried, dtype]
            raise RetraceError

    def _array(self, position: int, leaf: Any, dtype: DType | None, device: Device) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf
        if not is_number(leaf):
            raise TypeError(
                f"{self._name}: {self.path(position)} is a {type(leaf).__name__}, not an array or "
                "a number; numweft.asarray converts arrays"
            )
        # A Python number is a kernel's argument, and needs no copy from the host.
        if type(leaf) in (bool, int, float, complex):
            return full((), leaf, dtype=dtype, device=device)
        return asarray(leaf, dtype=dtype, device=device)
