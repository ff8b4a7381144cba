"""`compile` and `capture`."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from numweft._compilation._effects import PLAIN_TYPES, Outcome, plain_values, trace
from numweft._compilation._recipes import NotReplayableError
from numweft._compilation._rules import RuleBook
from numweft._core import Tensor, _transforms
from numweft._trees import Tree

# Of the Python state that a function sees. Each has plans of its own.
MOST_VARIANTS = 64


def take_survey(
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
        # What the function was found to do that a replay could not.
        self.obstacle = ""
        self.has_been_traced = False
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
        self.traces = 0
        self.cause_of_last_trace = ""
        # The plain values that the last trace saw, by their names.
        self._values: dict[str, list[object]] = {}
        self.after_trace: Callable[[int], None] = lambda _: None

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

    def use_plans[R](
        self,
        use: Callable[[_transforms.PlanCache, Any, list[Tensor]], R],
        f: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[R, _transforms.Survey]:
        """Calls `use` with the plans for this call, a function that traces it, and their arguments.
        It raises NotReplayableError if there can be no plan."""
        try:
            survey = take_survey(f, args, kwargs, self.book)
            variant = self.find(survey)
        except RecursionError:
            raise NotReplayableError("can reach objects that are nested too deeply") from None
        except TypeError as error:
            raise TypeError(
                f"compile: an argument is neither a numweft array nor hashable ({error}); "
                "numweft.asarray converts arrays"
            ) from None
        if variant.obstacle:
            raise NotReplayableError(variant.obstacle)
        plans, arguments = variant.plans_for(survey)

        def body(symbols: Sequence[Tensor]) -> tuple[list[Tensor], Outcome]:
            named = {f"argument {i}": x for i, x in enumerate(args)}
            named |= {f"`{name}`": x for name, x in kwargs.items()}
            values = {name: [x] for name, x in named.items() if type(x) in PLAIN_TYPES}
            self._note_trace(variant, plans, plain_values(survey.objects, self.book) | values)
            by_id = dict(zip(map(id, arguments), symbols, strict=True))
            return trace(f, (args, kwargs), survey, self.book, by_id)

        try:
            return use(plans, body, arguments), survey
        except NotReplayableError as error:
            variant.obstacle = str(error)
            raise

    def _note_trace(
        self, variant: Variant, plans: _transforms.PlanCache, values: dict[str, list[object]]
    ) -> None:
        if variant.has_been_traced:
            cause = plans.cause_of_last_trace() or "an array in a variable was replaced by another"
        else:
            cause = _changed_value(self._values, values) if self.traces else "it was the first call"
        variant.has_been_traced = True
        self.cause_of_last_trace, self._values = cause, values
        self.traces += 1
        self.after_trace(self.traces)


def _changed_value(before: dict[str, list[object]], now: dict[str, list[object]]) -> str:
    for name, values in now.items():
        for old, new in zip(before.get(name, ()), values, strict=False):
            if type(old) is not type(new) or old != new:
                return f"{name} changed from {old!r} to {new!r}"
    return "the arguments, or other objects that the function can see, were of another kind"


class Compiled[**P, R](Protocol):
    """What `compile` gives."""

    traces: int

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str: ...


def compile[**P, R](f: Callable[P, R], *, strict: bool = False) -> Compiled[P, R]:
    """`f`, traced once for each signature and then replayed with fewer kernels.

    The signature is the shapes, strides, dtypes and devices of the arrays, and the values of all
    else that `f` can see: its other arguments, their attributes, and the variables that it names.
    What `f` assigns to containers, attributes and variables is assigned at each call. Printing, and
    other libraries' work, happen only while it is traced.

    Args:
        f: Any function, method or callable object.
        strict: Whether to raise ValueError where there can be no plan, and not call `f` plainly.

    Returns:
        A function that takes the same arguments, and gives the same results. Its `traces` counts
        the traces. Its `explain(*args)` lists the kernels of a call without running them, and says
        why the last trace was needed.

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
        # Inside another trace it joins that one.
        if _transforms.is_tracing():
            return f(*args, **kwargs)
        try:
            (outputs, rest), survey = variants.use_plans(
                _transforms.PlanCache.replay, f, args, kwargs
            )
        except NotReplayableError as error:
            outputs, rest = None, str(error)
        if outputs is not None:
            result: R = rest.enact(outputs, survey.objects)
            return result
        if strict:
            raise ValueError(f"compile: the function {rest}, so it has no plan, and strict is set")
        return f(*args, **kwargs)

    def explain(*args: P.args, **kwargs: P.kwargs) -> str:
        try:
            plan, _ = variants.use_plans(_transforms.PlanCache.describe, f, args, kwargs)
        except NotReplayableError as error:
            plan = f"No plan: the function {error}."
        cause = f", the last because {variants.cause_of_last_trace}." if variants.traces else ""
        return f"{plan}\nTraces: {variants.traces}{cause}"

    # A strong reference would be a cycle, which would keep the plans' memory after the last use.
    alive = weakref.ref(compiled)

    def publish(traces: int) -> None:
        if (function := alive()) is not None:
            vars(function)["traces"] = traces

    variants.after_trace = publish
    vars(compiled).update(traces=0, explain=explain)
    return cast(Compiled[P, R], compiled)


class Graph:
    """What `capture` gives. Change the elements of `inputs` in place, and call `replay`."""

    def __init__(self, f: Callable[..., Any], inputs: tuple[Tree, ...]) -> None:
        book = RuleBook()
        survey = take_survey(f, inputs, {}, book)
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
