"""Objects that stand for a value while a function is traced. The bindings hand them each
elementwise call that has one among its operands."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from numweft._core import Tensor, _transforms

type Function = Callable[..., Any]


class StandIn:
    __slots__ = ()
    # Of two stand-ins in one call, the one with the higher rank handles it.
    rank: ClassVar[int] = 0
    # What `x[mask]` gives in a trace, or None where it is an error.
    select: ClassVar[Callable[[Tensor, Tensor], "StandIn | None"]]

    @staticmethod
    def call(function: Function, name: str, operands: Sequence[Any], out: Tensor | None) -> Any:
        first = max((x for x in operands if isinstance(x, StandIn)), key=lambda x: x.rank)
        return first.handle(function, name, operands, out)

    def handle(self, function: Function, name: str, operands: Sequence[Any], out: Any) -> Any:
        raise NotImplementedError

    def assign_to(self, x: Tensor, key: Any) -> None:
        """`x[key] = self`."""
        raise NotImplementedError

    def remake(self) -> Callable[[], Any]:
        """What gives its value after each replay, when the function returns or stores it."""
        raise NotImplementedError


_transforms.set_stand_in_class(StandIn)
