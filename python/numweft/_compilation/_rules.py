"""What a survey follows in each kind of object."""

import collections
import enum
import functools
import numbers
import types
from typing import NamedTuple

from numweft._compilation import _code
from numweft._module import Module


class Follow(enum.IntFlag):
    """The same bits as in bindings/survey.cpp."""

    NOTHING = 0
    # Its address is in the key. Without this, another object with equal parts shares the plans.
    IDENTITY = 1
    # It is immutable, and is itself in the key.
    VALUE = 2
    # What iterating over it gives, or over its `items()`.
    ITEMS = 4
    PAIRS = 8
    # The entries of its `__dict__` that some code names, or all of them.
    ATTRIBUTES = 16
    EVERY_ATTRIBUTE = 32
    # Its class, for the methods and the variables that they name.
    CLASS = 64
    # Its items and members cannot be assigned to.
    READ_ONLY = 128


class Rule(NamedTuple):
    follow: int
    # An object's attributes outside its `__dict__`; a function's globals; or for a value, a method
    # whose result stands for it in the key.
    members: tuple[str, ...] = ()
    # For each of a function's cells, whether it is passed over.
    skipped_cells: tuple[bool, ...] = ()
    # The class, module or code that the rule is for, whose address must not be used again.
    subject: object = None


# Immutable objects that only wrap others.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_NATIVE_METHODS = ("builtin_function_or_method", "method-wrapper", "nb_bound_method")
_CONTAINERS: dict[type, Follow] = {
    dict: Follow.PAIRS,
    list: Follow.ITEMS,
    tuple: Follow.ITEMS,
    collections.deque: Follow.ITEMS,
    set: Follow.ITEMS | Follow.READ_ONLY,
    frozenset: Follow.ITEMS | Follow.READ_ONLY,
    types.MappingProxyType: Follow.PAIRS | Follow.READ_ONLY,
}
# Python calls special methods without their being named. These few do not shape a result.
_IDLE_METHODS = frozenset(
    {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__", "__annotate__"}
)


class RuleBook:
    """The rules that one compiled function has needed, and the attributes that its code names."""

    def __init__(self, follows_logs: bool = False) -> None:
        self._follows_logs = follows_logs
        self.rules: dict[int, Rule] = {}
        self.names: set[str] = set()
        # The float arguments, by their positions among those, whose values are in the key.
        self.specialised: set[int] = set()

    def is_specialised(self, position: int) -> bool:
        return position in self.specialised or _code.ASKS_TYPES in self.names

    def rule_for(self, item: object) -> Rule:
        is_singular = isinstance(item, type | types.ModuleType)
        subject = item if is_singular else type(item)
        if isinstance(item, types.FunctionType):
            is_singular, subject = True, item.__code__
        address = -id(subject) if is_singular else id(subject)
        if address not in self.rules:
            rule = self._new_rule(item)
            self.rules[address] = rule._replace(follow=int(rule.follow), subject=subject)
        return self.rules[address]

    def follows_attribute(self, item: object, name: str) -> bool:
        follow = self.rule_for(item).follow
        is_reflected = follow & Follow.CLASS and _code.ANY_NAME in self.names
        return bool(follow & Follow.EVERY_ATTRIBUTE or is_reflected or name in self.names)

    def _new_rule(self, item: object) -> Rule:
        if isinstance(item, types.FunctionType):
            return self._function_rule(item)
        if isinstance(item, types.ModuleType):
            is_followed = _code.is_users(vars(item))
            return Rule(Follow.IDENTITY | (Follow.ATTRIBUTES if is_followed else Follow.NOTHING))
        if isinstance(item, type):
            return self._class_rule(item)
        return self._instance_rule(type(item))

    def _function_rule(self, function: types.FunctionType) -> Rule:
        code = function.__code__
        if not _code.is_users(function.__globals__):
            # A library's decorator, such as `grad`, holds the user's function in a cell.
            return Rule(Follow.NOTHING, (), (False,) * len(code.co_freevars))
        names = _code.names_in(code, self._follows_logs)
        self.names |= names.attributes
        skipped = tuple(name not in names.cells for name in code.co_freevars)
        return Rule(Follow.ATTRIBUTES, tuple(sorted(names.globals)), skipped)

    def _class_rule(self, cls: type) -> Rule:
        if not _code.is_users_class(cls):
            return Rule(Follow.IDENTITY)
        self.names |= {
            name
            for name, value in vars(cls).items()
            if name.startswith("__") and isinstance(value, types.FunctionType)
        } - _IDLE_METHODS
        if issubclass(cls, Module):
            self.names.add("forward")
        return Rule(Follow.IDENTITY | Follow.ATTRIBUTES, ("__bases__",))

    def _instance_rule(self, cls: type) -> Rule:
        if cls is types.CellType:
            return Rule(Follow.NOTHING, ("cell_contents",))
        if cls in _WRAPPERS:
            return Rule(Follow.READ_ONLY, _WRAPPERS[cls])
        if cls.__name__ in _NATIVE_METHODS:
            return Rule(Follow.IDENTITY | Follow.READ_ONLY, ("__self__",))
        if cls.__module__.startswith(__package__):
            return Rule(Follow.IDENTITY)
        if issubclass(cls, numbers.Number) and not issubclass(cls, enum.Enum):
            return Rule(Follow.VALUE, ("__repr__",))

        is_users = _code.is_users_class(cls)
        if not is_users and hasattr(cls, "__array__") and cls.__hash__ is None:
            return Rule(Follow.IDENTITY)
        is_record = is_record_class(cls)
        compares_parts = cls.__eq__ is not object.__eq__
        container = next((how for kind, how in _CONTAINERS.items() if issubclass(cls, kind)), None)
        is_hashable = compares_parts and cls.__hash__ not in (None, object.__hash__)
        is_open = (is_users or _code.is_ours(cls.__module__)) and is_plain_class(cls)
        if issubclass(cls, enum.Enum) or (is_hashable and not (container or is_record or is_open)):
            return Rule(Follow.VALUE)

        follow = Follow.CLASS if is_users else Follow.NOTHING
        if container:
            follow |= container
        elif not ((compares_parts and (is_record or is_open)) or issubclass(cls, Module)):
            follow |= Follow.IDENTITY
        if any("__dict__" in vars(base) for base in cls.__mro__):
            follow |= Follow.ATTRIBUTES
            if is_record or _has_unread_code(cls):
                follow |= Follow.EVERY_ATTRIBUTE
        extra = ("default_factory",) if issubclass(cls, collections.defaultdict) else ()
        return Rule(follow, slots_of(cls) + extra)


def _has_unread_code(cls: type) -> bool:
    """Whether a library's methods turn the class's attributes into what the user's code reads."""
    return any(
        _code.is_ours(base.__module__)
        or any(
            name in ("__getattr__", "__getitem__", "__call__") or isinstance(value, property)
            for name, value in vars(base).items()
        )
        for base in cls.__mro__
        if not _code.is_users_class(base) and base.__module__ != "logging"
    )


def slots_of(cls: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if isinstance(value, types.MemberDescriptorType)
    )


def is_record_class(cls: type) -> bool:
    is_record = hasattr(cls, "__dataclass_fields__") or cls is types.SimpleNamespace
    return is_record or issubclass(cls, Module)


def is_plain_class(cls: type) -> bool:
    """Whether its instances hold nothing but their attributes."""
    makers: list[object] = [base.__new__ for base in cls.__mro__]
    native = next(maker for maker in makers if not isinstance(maker, types.FunctionType))
    return native is makers[-1] or cls is types.SimpleNamespace
