"""`compile` and `capture`."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numweft._compilation._effects import Outcome, trace
from numweft._compilation._recipes import NotReplayableError
from numweft._compilation._rules import RuleBook
from numweft._core import Tensor, _transforms
from numweft._trees import Tree

# Of the Python state that a function sees. Each has plans of its own.
MOST_VARIANTS = 64


def _survey(
    f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], book: RuleBook
) -> _transforms.Survey:
    # Code that is met late in a walk may name attributes of objects that were met earlier.
    while True:
        known = len(book.names)
        survey = _transforms.Survey(f, args, kwargs, book)
        if len(book.names) == known:
            return survey


class Variant:
    """The plans for one key. They capture an array that is not among the arguments, until a call
    finds another in its place. From then on that place's array is an argument of the plans."""

    def __init__(self, survey: _transforms.Survey, forget: Callable[[object], None]) -> None:
        self.is_replayable = True
        # A key holds addresses, so it must go when one of those objects does.
        self._watched: list[object] = []
        for item in survey.identities:
            try:
                self._watched.append(weakref.ref(item, forget))
            except TypeError:
                self._watched.append(item)
        in_arguments = set(survey.in_arguments)
        self._start_plans(survey, [position not in in_arguments for position in survey.arrays])

    def _start_plans(self, survey: _transforms.Survey, are_captured: list[bool]) -> None:
        plans = _transforms.PlanCache()
        # The plans hold the memory of what they captured, and so are dropped when an array dies.
        alive = weakref.ref(plans)

        def release(_: object) -> None:
            if (found := alive()) is not None:
                found.clear()

        objects = survey.objects
        captured = [
            weakref.ref(objects[position], release) if is_captured else None
            for position, is_captured in zip(survey.arrays, are_captured, strict=True)
        ]
        self._current = plans, captured

    def plans_for(self, survey: _transforms.Survey) -> tuple[_transforms.PlanCache, list[Tensor]]:
        """With their arguments."""
        while True:
            plans, captured = self._current
            arguments = survey.plan_arguments(captured)
            if arguments is not None:
                return plans, arguments
            objects = survey.objects
            pairs = zip(captured, survey.arrays, strict=True)
            self._start_plans(survey, [old is not None and old() is objects[i] for old, i in pairs])


class Variants:
    """What one compiled function keeps."""

    def __init__(self) -> None:
        self.book = RuleBook()
        # The last to be used comes last.
        self._by_key: dict[object, Variant] = {}

    def find(self, survey: _transforms.Survey) -> Variant:
        key = survey.key
        variant = self._by_key.pop(key, None) or self._new_variant(survey)
        self._by_key[key] = variant
        return variant

    def _new_variant(self, survey: _transforms.Survey) -> Variant:
        for old in list(self._by_key)[: 1 - MOST_VARIANTS]:
            self._by_key.pop(old, None)
        alive, key = weakref.ref(self), survey.key

        def forget(_: object) -> None:
            if (variants := alive()) is not None:
                variants._by_key.pop(key, None)

        return Variant(survey, forget)

    def replay(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any] | None:
        """The function's result, in a tuple, or None if it has to be called plainly."""
        try:
            survey = _survey(f, args, kwargs, self.book)
            variant = self.find(survey)
        except RecursionError:
            return None
        except TypeError as error:
            raise TypeError(
                f"compile: an argument is neither a numweft array nor hashable ({error}); "
                "numweft.asarray converts arrays"
            ) from None
        if not variant.is_replayable:
            return None
        plans, arguments = variant.plans_for(survey)

        def body(symbols: Sequence[Tensor]) -> tuple[list[Tensor], Outcome]:
            by_id = dict(zip(map(id, arguments), symbols, strict=True))
            return trace(f, (args, kwargs), survey, self.book, by_id)

        try:
            replayed = plans.replay(body, arguments)
        except NotReplayableError:
            variant.is_replayable = False
            return None
        return replayed and (replayed[1].enact(replayed[0], survey.objects),)


def compile[**P, R](f: Callable[P, R]) -> Callable[P, R]:
    """`f`, traced once for each signature and then replayed with fewer kernels.

    The signature is the shapes, strides, dtypes and devices of the arrays, and the values of all
    else that `f` can see: its other arguments, their attributes, and the variables that it names.
    What `f` assigns to containers, attributes and variables is assigned at each call. Printing, and
    other libraries' work, happen only while it is traced.

    Args:
        f: Any function, method or callable object.

    Returns:
        A function that takes the same arguments, and gives the same results.

    Example:
        >>> @nw.compile
        ... def step(state):
        ...     state["m"] = 0.5 * state["m"] + 1
        >>> state = {"m": nw.zeros(2)}
        >>> step(state), step(state), state["m"].tolist()
        (None, None, [1.5, 1.5])
    """
    variants = Variants()

    @functools.wraps(f)
    def compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        replayed = None if _transforms.is_tracing() else variants.replay(f, args, kwargs)
        result: R = f(*args, **kwargs) if replayed is None else replayed[0]
        return result

    return compiled


class Graph:
    """What `capture` gives. Change the elements of `inputs` in place, and call `replay`."""

    def __init__(self, f: Callable[..., Any], inputs: tuple[Tree, ...]) -> None:
        book = RuleBook()
        survey = _survey(f, inputs, {}, book)
        outcomes: list[Outcome] = []

        def body(_: Sequence[Tensor]) -> list[Tensor]:
            outputs, outcome = trace(f, (inputs, {}), survey, book, {})
            if outcome.assignments:
                name = outcome.assignments[0][0].name
                target = (
                    f"`{name}`" if name not in ("", "cell_contents") else "what it did not make"
                )
                raise NotReplayableError(f"assigns to {target}")
            outcomes.append(outcome)
            return outputs

        try:
            self._graph = _transforms.Graph(body)
        except NotReplayableError as error:
            raise ValueError(
                f"capture: the function {error}, and a replay would not; write into arrays in "
                "place, or use compile"
            ) from None
        self.inputs = inputs
        self.outputs: Tree = outcomes[0].enact(self._graph.outputs(), survey.objects)

    def replay(self) -> Tree:
        """Does the work on what the inputs hold now, and gives `outputs`, which it overwrites."""
        self._graph.replay()
        return self.outputs


def capture(f: Callable[..., Any], *inputs: Tree) -> Graph:
    """Traces `f(*inputs)`, without doing its work, for replays on these very arrays."""
    return Graph(f, inputs)
