"""Recipes that build again, after each replay, the values that a traced function made."""

# The values are whatever a user's function handles.
# ruff: noqa: ANN401

import collections
import copy
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numweft._compilation import _code
from numweft._compilation._rules import Follow, RuleBook, is_plain_class, is_record_class, slots_of
from numweft._compilation._stand_ins import StandIn
from numweft._core import Tensor


class NotReplayableError(Exception):
    """The function did something that a replay could not do. The message says what."""


class Ingredients:
    __slots__ = ("built", "objects", "outputs")

    def __init__(self, outputs: Sequence[Tensor], objects: Sequence[Any]) -> None:
        self.outputs = outputs
        # What this call's survey found.
        self.objects = objects
        # The new objects that have been built, since one may stand in several places.
        self.built: dict[int, Any] = {}


type Recipe = Callable[[Ingredients], Any]
MUTABLE_CONTAINERS = (list, dict, set, collections.deque)


def items_of(container: Any) -> list[Any]:
    """A dict's keys and values alternate."""
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def refill(container: Any, items: Sequence[Any]) -> Any:
    """The inverse of `items_of`."""
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
    return container


def new_tuple(cls: type, items: Iterable[Any]) -> Any:
    return tuple.__new__(cls, items) if hasattr(cls, "_fields") else cls(items)


class RecipeWriter:
    """Turns the values of one trace into recipes, and collects the arrays in them."""

    def __init__(self, book: RuleBook, positions: dict[int, int]) -> None:
        """`positions` takes the `id` of an object that the function found to its place in the
        survey."""
        self.outputs: list[Tensor] = []
        self._book = book
        self._positions = positions
        self._new: dict[int, Recipe | None] = {}

    def recipe_for(self, value: Any) -> Recipe:
        if id(value) in self._positions:
            position = self._positions[id(value)]
            return lambda given: given.objects[position]
        if id(value) not in self._new:
            self._new[id(value)] = None
            self._new[id(value)] = self._new_recipe(value)
        recipe = self._new[id(value)]
        if recipe is None:
            raise NotReplayableError(f"makes a {type(value).__name__} that holds itself")
        return recipe

    def recipe_for_all(self, values: Iterable[Any]) -> Recipe:
        recipes = [self.recipe_for(value) for value in values]
        return lambda given: [recipe(given) for recipe in recipes]

    def _new_recipe(self, value: Any) -> Recipe:
        cls = type(value)
        if issubclass(cls, StandIn):
            remake = value.remake()
            return lambda _: remake()
        if isinstance(value, Tensor):
            index = len(self.outputs)
            self.outputs.append(value)
            return lambda given: given.outputs[index]
        if self._is_constant(value):
            return lambda _: value
        if isinstance(value, tuple | frozenset):
            items = self.recipe_for_all(value)
            return lambda given: new_tuple(cls, items(given))
        is_container = isinstance(value, MUTABLE_CONTAINERS)
        is_open = (is_record_class(cls) or _code.is_users_class(cls)) and is_plain_class(cls)
        if not (is_container or is_open) or hasattr(cls, "__del__"):
            raise NotReplayableError(f"makes a {cls.__name__}, which cannot be made again")
        return _once(id(value), self._object_recipe(value, is_container))

    def _object_recipe(self, value: Any, is_container: bool) -> Recipe:
        cls = type(value)
        if cls in (list, dict):
            parts = self.recipe_for_all(items_of(value))
            return parts if cls is list else lambda given: refill({}, parts(given))
        # The copy keeps what is not an item, such as a defaultdict's factory.
        empty = refill(copy.copy(value), []) if is_container else None
        items = self.recipe_for_all(items_of(value) if is_container else ())
        held = {name: getattr(value, name) for name in slots_of(cls) if hasattr(value, name)}
        held |= getattr(value, "__dict__", {})
        names, attributes = list(held), self.recipe_for_all(held.values())
        allocate: Any = cls.__new__ if cls is types.SimpleNamespace else object.__new__

        def build(given: Ingredients) -> Any:
            made = refill(copy.copy(empty), items(given)) if is_container else allocate(cls)
            for name, attribute in zip(names, attributes(given), strict=True):
                set_attribute(made, name, attribute)
            return made

        return build

    def _is_constant(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType):
            return "<locals>" not in value.__code__.co_qualname
        if value is None or value is ... or isinstance(value, type | types.ModuleType):
            return True
        return bool(self._book.rule_for(value).follow & Follow.VALUE)


def _once(number: int, recipe: Recipe) -> Recipe:
    def build(given: Ingredients) -> Any:
        if number not in given.built:
            given.built[number] = recipe(given)
        return given.built[number]

    return build


# The value of an attribute or variable that is not there.
ABSENT: Any = type("Absent", (), {})


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """Changes what is stored, without the class's `__setattr__`, which has had its say."""
    if isinstance(owner, type):
        setter: Any = type
    elif isinstance(getattr(type(owner), name, None), _STORED_OUTSIDE_DICT):
        setter = object
    else:
        return set_entry(vars(owner), name, value)
    setter.__delattr__(owner, name) if value is ABSENT else setter.__setattr__(owner, name, value)


def set_entry(entries: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        entries.pop(name, None)
    else:
        entries[name] = value


_STORED_OUTSIDE_DICT = (types.MemberDescriptorType, types.GetSetDescriptorType)
