"""Tracing a function once, and replaying it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numweft._core import Tensor, _transforms
from numweft._trees import Structure, Tree, flatten, unflatten

# Of the arguments that are not arrays. Each has plans of its own.
MOST_VARIANTS = 64


def compile[**P, R](f: Callable[P, R]) -> Callable[P, R]:
    """`f`, traced once for each signature and then replayed with fewer kernels.

    The signature is the shapes, strides, dtypes and devices of the arrays, and the values of the
    other arguments. Arrays that `f` uses from outside are read and written where they are, at each
    call. Whatever else it does happens only while it is traced.
    """

    @functools.lru_cache(MOST_VARIANTS)
    def plans_for(structure: Structure) -> _transforms.PlanCache:
        return _transforms.PlanCache()

    @functools.wraps(f)
    def compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        arrays: list[Tensor] = []
        structure = flatten((args, kwargs), arrays)

        def body(symbols: Sequence[Tensor]) -> tuple[list[Tensor], Structure]:
            given, named = unflatten(structure, symbols)
            results: list[Tensor] = []
            return results, flatten(f(*given, **named), results)

        try:
            plans = plans_for(structure)
        except TypeError as error:
            raise TypeError(
                f"compile: an argument is neither a numweft array nor hashable ({error}); "
                "numweft.asarray converts arrays"
            ) from None
        outputs, result_structure = plans(body, arrays)
        result: R = unflatten(result_structure, outputs)
        return result

    return compiled


class Graph:
    """What `capture` gives. Change the elements of `inputs` in place, and call `replay`."""

    def __init__(self, f: Callable[..., Any], inputs: tuple[Tree, ...]) -> None:
        structures: list[Structure] = []

        def body(_: Sequence[Tensor]) -> list[Tensor]:
            results: list[Tensor] = []
            structures.append(flatten(f(*inputs), results))
            return results

        self._graph = _transforms.Graph(body)
        self.inputs = inputs
        self.outputs: Tree = unflatten(structures[0], self._graph.outputs())

    def replay(self) -> Tree:
        """Does the work on what the inputs hold now, and gives `outputs`, which it overwrites."""
        self._graph.replay()
        return self.outputs


def capture(f: Callable[..., Any], *inputs: Tree) -> Graph:
    """Traces `f(*inputs)`, without doing its work, for replays on these very arrays."""
    return Graph(f, inputs)
