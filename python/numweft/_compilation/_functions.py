"""`compile` and `capture`."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, cast

from numweft._compilation._effects import PLAIN_TYPES, Outcome, plain_values, trace
from numweft._compilation._floats import Floats, StalePlanError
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
        self.forget = forget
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

    def plans_for(
        self, survey: _transforms.Survey
    ) -> tuple[_transforms.PlanCache, list[Any], list[Tensor]]:
        """With what they capture, and their arguments."""
        while True:
            plans, captured = self._current
            arguments = survey.plan_arguments(captured)
            if arguments is not None:
                return plans, captured, arguments
            objects = survey.objects
            pairs = zip(captured, survey.arrays, strict=True)
            self._start_plans(survey, [old is not None and old() is objects[i] for old, i in pairs])


class SpecialiseError(Exception):
    """A trace with stand-ins for floats has failed, perhaps because of them."""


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
        self.last_call = _transforms.LastCall()
        self.after_trace: Callable[[int], None] = lambda _: None

    def find(self, survey: _transforms.Survey) -> Variant:
        key = survey.key
        variant = self._by_key.pop(key, None) or self._new_variant(survey)
        self._by_key[key] = variant
        return variant

    def specialise(self, positions: Iterable[int]) -> None:
        self.book.specialised.update(positions)
        self.last_call.forget()

    def _new_variant(self, survey: _transforms.Survey) -> Variant:
        for old in list(self._by_key)[: 1 - MOST_VARIANTS]:
            self._by_key.pop(old, None)
        alive = weakref.ref(self)

        def forget(_: object) -> None:
            if (variants := alive()) is not None:
                variants.last_call.forget()
                for key, variant in list(variants._by_key.items()):
                    if variant.forget is mine():
                        variants._by_key.pop(key, None)

        mine = weakref.ref(forget)
        return Variant(survey, forget)

    def use_plans[R](
        self,
        use: Callable[[_transforms.PlanCache, Any, list[Tensor], _transforms.Survey], R],
        f: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> R:
        """Calls `use` with the plans for this call, a function that traces it, their arguments and
        the survey. It raises NotReplayableError if there can be no plan."""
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
        plans, captured, arguments = variant.plans_for(survey)

        def body(symbols: Sequence[Tensor]) -> tuple[list[Tensor], Outcome]:
            named = {f"argument {i}": x for i, x in enumerate(args)}
            named |= {f"`{name}`": x for name, x in kwargs.items()}
            values = {name: [x] for name, x in named.items() if type(x) in PLAIN_TYPES}
            self._note_trace(variant, plans, plain_values(survey.objects, self.book) | values)
            by_id = dict(zip(map(id, arguments), symbols, strict=True))
            floats = Floats(survey.floats)
            positions = itertools.count()

            def given(x: object) -> object:
                if type(x) is not float or self.book.is_specialised(position := next(positions)):
                    return x
                stand_ins.append(floats.stand_in(position))
                return stand_ins[-1]

            stand_ins: list[object] = []
            call = tuple(map(given, args)), {name: given(x) for name, x in kwargs.items()}
            try:
                traced = trace(f, call, survey, self.book, by_id)
            except NotReplayableError:
                raise
            except (TypeError, AttributeError, SystemError):
                if stand_ins:
                    raise SpecialiseError from None
                raise
            finally:
                floats.is_tracing = False
            if floats.looked_at:
                floats.guard()
                self.specialise(floats.looked_at)
                self._by_key.pop(survey.key, None)
                self._by_key[take_survey(f, args, kwargs, self.book).key] = variant
            return traced

        known = len(self.book.specialised)
        try:
            result = use(plans, body, arguments, survey)
        except NotReplayableError as error:
            variant.obstacle = str(error)
            raise
        except (SpecialiseError, StalePlanError):
            self.specialise(range(len(survey.floats)))
            self._by_key.pop(survey.key, None)
            return self.use_plans(use, f, args, kwargs)
        if len(self.book.specialised) == known and self._by_key.get(survey.key) is variant:
            self.last_call.remember(survey, plans, captured)
        return result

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
    A float argument counts only if `f` looks at its value, and not if it only does arithmetic.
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
        result: R
        try:
            result = variants.last_call.repeat(f, args, kwargs, variants.book)
            if result is not NotImplemented:
                return result
        except StalePlanError:
            pass
        # Inside another trace it joins that one.
        if _transforms.is_tracing():
            return f(*args, **kwargs)
        try:
            result, obstacle = variants.use_plans(_transforms.PlanCache.replay, f, args, kwargs)
        except NotReplayableError as error:
            obstacle = str(error)
        if not obstacle:
            return result
        if strict:
            raise ValueError(
                f"compile: the function {obstacle}, so it has no plan, and strict is set"
            )
        return f(*args, **kwargs)

    def explain(*args: P.args, **kwargs: P.kwargs) -> str:
        try:
            plan = variants.use_plans(_transforms.PlanCache.describe, f, args, kwargs)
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
