"""Tracing a function so that what it assigns is noted, and undone."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

import contextlib
import copy
import io
import operator
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numweft._compilation._recipes import (
    ABSENT,
    MUTABLE_CONTAINERS,
    Ingredients,
    NotReplayableError,
    Recipe,
    RecipeWriter,
    items_of,
    new_tuple,
    refill,
    set_attribute,
    set_entry,
)
from numweft._compilation._rules import Follow, RuleBook
from numweft._core import Tensor, _transforms

# A NumPy array of up to this size is copied before a trace, so that a write to it can be seen and
# undone. Of a larger one there is only a checksum.
MOST_COPIED_BYTES = 1 << 20
PLAIN_TYPES = (bool, int, float, complex, str, type(None))


def _set_items(container: Any, _: str, items: Sequence[Any]) -> None:
    refill(container, items)


def _set_global(function: types.FunctionType, name: str, value: Any) -> None:
    set_entry(function.__globals__, name, value)


class Place(NamedTuple):
    """An attribute or a variable, or all the items of a container."""

    # Of its owner, in the survey.
    position: int
    setter: Callable[[Any, str, Any], None]
    name: str = ""


type Snapshot = dict[Place, Any]


def _snapshot(objects: Sequence[Any], book: RuleBook) -> Snapshot:
    """What the objects hold, in all the places that the survey has followed."""
    held: Snapshot = {}
    for position, owner in enumerate(objects):
        if isinstance(owner, Tensor):
            continue
        rule = book.rule_for(owner)
        if isinstance(owner, MUTABLE_CONTAINERS):
            held[Place(position, _set_items)] = items_of(owner)
        for name in rule.members:
            if isinstance(owner, types.FunctionType):
                held[Place(position, _set_global, name)] = owner.__globals__.get(name, ABSENT)
            elif not rule.follow & Follow.READ_ONLY:
                with contextlib.suppress(AttributeError, ValueError):
                    held[Place(position, set_attribute, name)] = getattr(owner, name)
        if rule.follow & Follow.ATTRIBUTES:
            for name, value in list(vars(owner).items()):
                if book.follows_attribute(owner, name):
                    held[Place(position, set_attribute, name)] = value
    return held


def _changes(old: Snapshot, new: Snapshot) -> Snapshot:
    def is_same(place: Place, a: Any, b: Any) -> bool:
        if place.setter is _set_items:
            return len(a) == len(b) and all(map(operator.is_, a, b))
        return a is b

    values = dict.fromkeys(old, ABSENT) | new
    return {at: x for at, x in values.items() if not is_same(at, old.get(at, ABSENT), x)}


def _assign(objects: Sequence[Any], values: Snapshot) -> None:
    for place, value in values.items():
        place.setter(objects[place.position], place.name, value)


def _checksum(array: Any) -> int:
    flags = ["external_loop", "buffered", "refs_ok"]
    checksum = 0
    for chunk in sys.modules["numpy"].nditer(array, flags, buffersize=1 << 16):
        checksum = zlib.crc32(chunk.tobytes(), checksum)
    return checksum


def _refuse_large_write(_: int) -> None:
    raise ValueError(
        "compile: a NumPy array of over 1 MiB was written while the function was traced, which a "
        "replay would not repeat; write it outside the function, or keep it in a numweft array"
    )


def _host_states(objects: Sequence[Any], book: RuleBook) -> Iterator[tuple[Any, Any]]:
    """A getter and a setter for each piece of state that changes without an assignment."""
    # A module that nothing has imported has no instances.
    random, numpy, numpy_random = map(sys.modules.get, ("random", "numpy", "numpy.random"))
    modules = [random, numpy_random] if "random" in book.names else []
    for x in [*modules, *objects]:
        if random and (x is random or type(x) is random.Random):
            yield x.getstate, x.setstate
        elif numpy_random and (x is numpy_random or isinstance(x, numpy_random.RandomState)):
            yield x.get_state, x.set_state
        elif numpy_random and isinstance(x, numpy_random.Generator):
            bits = x.bit_generator
            yield (lambda bits=bits: bits.state), (lambda s, bits=bits: setattr(bits, "state", s))
        elif numpy and isinstance(x, numpy.ndarray) and x.flags.writeable:
            if x.nbytes <= MOST_COPIED_BYTES:
                plain = numpy.asarray(x)
                yield plain.copy, (lambda old, x=plain: numpy.copyto(x, old))
            else:
                yield (lambda x=x: _checksum(x)), _refuse_large_write


@contextlib.contextmanager
def _host_state_unchanged(objects: Sequence[Any], book: RuleBook) -> Iterator[None]:
    """Refuses a function that draws from Python's or NumPy's generators or writes a NumPy array,
    and puts back what it changed."""
    import pickle

    for x in objects:
        if hasattr(type(x), "__next__") and not isinstance(x, io.IOBase):
            raise NotReplayableError(f"uses an iterator, a {type(x).__name__}")
    states = [(get, put, get()) for get, put in _host_states(objects, book)]
    try:
        yield
    finally:
        changed = [
            (put, old) for get, put, old in states if pickle.dumps(get()) != pickle.dumps(old)
        ]
        for put, old in changed:
            put(old)
    if changed:
        raise NotReplayableError("changes a NumPy array, or draws from a generator of the host's")


def _name_of(place: Place, objects: Sequence[Any]) -> str:
    """In words that a user knows it by."""
    owner = objects[place.position]
    if place.setter is _set_items:
        return f"the items of a {type(owner).__name__}"
    if not isinstance(owner, types.CellType):
        return f"`{place.name}`"
    names = (
        name
        for f in objects
        if isinstance(f, types.FunctionType)
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True)
        if cell is owner
    )
    return f"`{next(names, place.name)}`"


def plain_values(objects: Sequence[Any], book: RuleBook) -> dict[str, list[object]]:
    """The numbers and strings that the objects hold, by the names of their places."""
    found: dict[str, list[object]] = {}
    for place, value in _snapshot(objects, book).items():
        for item in value if place.setter is _set_items else [value]:
            if type(item) in PLAIN_TYPES:
                found.setdefault(_name_of(place, objects), []).append(item)
    return found


@contextlib.contextmanager
def refusing_effects(objects: Sequence[Any], book: RuleBook) -> Iterator[None]:
    """Refuses a function that changes anything in the objects but the elements of our arrays, and
    puts back what it changed."""
    before = _snapshot(objects, book)
    try:
        with _host_state_unchanged(objects, book):
            yield
    finally:
        undone = _changes(_snapshot(objects, book), before)
        _assign(objects, undone)
    if undone:
        raise NotReplayableError(f"changes {_name_of(next(iter(undone)), objects)}")


class Outcome(NamedTuple):
    """All that a function does besides its work on arrays."""

    # Whether it only returns its one output. The bindings read this, and then need no `enact`.
    is_one_array: bool
    result: Recipe
    assignments: list[tuple[Place, Recipe]]

    def enact(self, outputs: Sequence[Tensor], objects: Sequence[Any]) -> Any:
        given = Ingredients(outputs, objects)
        for (position, setter, name), recipe in self.assignments:
            setter(objects[position], name, recipe(given))
        return self.result(given)


def trace(
    call: Callable[..., Any],
    arguments: tuple[tuple[Any, ...], dict[str, Any]],
    survey: _transforms.Survey,
    book: RuleBook,
    symbols: dict[int, Tensor],
) -> tuple[list[Tensor], Outcome]:
    """Calls the function with `symbols` in place of the arrays that have those `id`s. Gives the
    arrays that it made, and leaves all that the survey found as it was."""
    originals = survey.objects
    # Other threads may be reading the arguments, so plain containers in them are copied, unless the
    # function can also reach them another way.
    private = set(survey.in_arguments) - set(survey.shared)
    objects = [
        copy.copy(x)
        if i in private and isinstance(x, MUTABLE_CONTAINERS)
        else symbols.get(id(x), x)
        for i, x in enumerate(originals)
    ]
    stand_ins = {id(x): y for x, y in zip(originals, objects, strict=True)}

    def stand_in(value: Any) -> Any:
        if not isinstance(value, tuple):
            return stand_ins.get(id(value), value)
        items = [stand_in(item) for item in value]
        return value if all(map(operator.is_, items, value)) else new_tuple(type(value), items)

    before = _snapshot(objects, book)
    at_start = {
        place: [stand_in(x) for x in value] if place.setter is _set_items else stand_in(value)
        for place, value in before.items()
    }
    args, kwargs = arguments
    try:
        _assign(objects, _changes(before, at_start))
        with _host_state_unchanged(objects, book):
            result = call(*stand_in(args), **{name: stand_in(x) for name, x in kwargs.items()})
        writer = RecipeWriter(book, {id(x): i for i, x in enumerate(objects)})
        changes = _changes(at_start, _snapshot(objects, book))
        assignments = [
            (place, (writer.recipe_for_all if place.setter is _set_items else writer.recipe_for)(x))
            for place, x in changes.items()
        ]
        recipe = writer.recipe_for(result)
        is_one_array = not assignments and len(writer.outputs) == 1 and writer.outputs[0] is result
        return writer.outputs, Outcome(is_one_array, recipe, assignments)
    finally:
        _assign(objects, _changes(_snapshot(objects, book), before))
