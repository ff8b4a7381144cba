"""What a function's bytecode names, and whose code it is."""

import dis
import functools
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, ModuleType
from typing import NamedTuple

# A variable that is used for nothing but these methods is a log. The function cannot depend on
# what a log holds, so it is not followed, and is written to only while the function is traced.
LOGGING_METHODS = frozenset({"append", "write"})
# With these, code can reach attributes that it does not name.
REFLECTION = frozenset(
    {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "deepcopy"}
)
# Stands among the names for all of them.
ANY_NAME = "*"
# Stands among the names for a call of `type`, which would tell a stand-in from a float.
ASKS_TYPES = "type()"

# The flag of a class that is written in C.
_IMMUTABLE_TYPE = 1 << 8
_GLOBAL_OPERATIONS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})
_CELL_OPERATIONS = frozenset({"LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF"})


class Names(NamedTuple):
    globals: set[str]
    cells: set[str]
    attributes: set[str]


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@functools.lru_cache(maxsize=256)
def names_in(code: CodeType, follows_logs: bool) -> Names:
    """The variables and attributes that the code uses, with the functions defined inside it."""
    names = Names(set(), set(), set())
    logging_methods = () if follows_logs else LOGGING_METHODS
    # A constructor's assignments go to a new object.
    attribute_operations = {"LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM", "DELETE_ATTR"}
    if code.co_name not in ("__init__", "__post_init__"):
        attribute_operations.add("STORE_ATTR")
    for part in _with_inner_code(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for step, following in itertools.pairwise(steps):
            is_log = following.opname == "LOAD_ATTR" and following.argval in logging_methods
            if step.opname in attribute_operations:
                names.attributes.add(step.argval)
            elif step.opname in _GLOBAL_OPERATIONS and not is_log:
                names.globals.add(step.argval)
            elif step.opname in _CELL_OPERATIONS and not is_log:
                names.cells.add(step.argval)
            elif step.opname == "MATCH_CLASS":
                names.attributes.add(ANY_NAME)
    if REFLECTION & (names.globals | names.attributes):
        names.attributes.add(ANY_NAME)
    if "type" in names.globals:
        names.attributes.add(ASKS_TYPES)
    return names


def is_ours(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] == "numweft"


def is_users(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of the user's code: not Python's own, and not an installed
    package's, unless that module uses numweft."""
    name = str(namespace.get("__name__"))
    if is_ours(name) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = str(namespace.get("__file__"))
    if "site-packages" not in file and "dist-packages" not in file:
        return True
    return any(
        is_ours(value.__name__ if isinstance(value, ModuleType) else _module_name_of(value))
        for value in list(namespace.values())
    )


def _module_name_of(value: object) -> object:
    return getattr(value, "__module__", None) if callable(value) else None


def is_users_class(cls: type) -> bool:
    if cls.__flags__ & _IMMUTABLE_TYPE or cls.__module__ == "nanobind":
        return False
    # A class that `exec` made has no module, or says that it is a builtin.
    module = sys.modules.get(cls.__module__)
    return module is None or cls.__module__ == "builtins" or is_users(vars(module))
