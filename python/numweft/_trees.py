"""How transforms see a tree: its arrays as a flat list, and all else as constants."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from numweft._core import Tensor, asarray
from numweft._structures import leaves, open_node

type Tree = Any


class Constant(NamedTuple):
    value: Any


class Node(NamedTuple):
    # None in a list or a tuple.
    keys: tuple[Any, ...] | None
    children: tuple["Structure", ...]
    build: Callable[[list[Any]], Any]


# None stands for an array.
type Structure = Node | Constant | None


def open_container(tree: Tree) -> tuple[tuple[Any, ...] | None, list[Tree], Any] | None:
    """A container's keys and children, and how to build another like it. None for a leaf."""
    if isinstance(tree, (list, tuple)):
        kind = type(tree)
        return None, list(tree), (lambda items: kind(*items)) if hasattr(kind, "_fields") else kind
    if isinstance(tree, dict):
        keys = tuple(tree)
        return keys, list(tree.values()), lambda items: dict(zip(keys, items, strict=True))
    opened = None if tree is None or isinstance(tree, Tensor) else open_node(tree)
    return None if opened is None else (tuple(opened[0]), list(opened[0].values()), opened[1])


def open_if_needed(tree: Tree) -> tuple[tuple[Any, ...] | None, list[Tree], Any] | None:
    """An object that holds no array, such as a dataclass of settings, is passed on as it is."""
    opened = open_container(tree)
    if opened is None or isinstance(tree, (list, tuple, dict)):
        return opened
    return opened if any(isinstance(x, Tensor) for x in leaves(opened[1])) else None


def flatten(tree: Tree, arrays: list[Tensor]) -> Structure:
    """Appends the arrays to `arrays`."""
    if isinstance(tree, Tensor):
        arrays.append(tree)
        return None
    opened = open_if_needed(tree)
    if opened is None:
        return Constant(tree)
    keys, items, build = opened
    return Node(keys, tuple([flatten(item, arrays) for item in items]), build)


def unflatten(structure: Structure, items: Iterable[Tree]) -> Tree:
    """Puts the next of `items` in the place of each array."""
    return _build(structure, iter(items))


def _build(structure: Structure, items: Iterator[Tree]) -> Tree:
    if structure is None:
        return next(items)
    if isinstance(structure, Constant):
        return structure.value
    return structure.build(
        [next(items) if child is None else _build(child, items) for child in structure.children]
    )


def count_arrays(structure: Structure) -> int:
    if isinstance(structure, Node):
        return sum(map(count_arrays, structure.children))
    return 1 if structure is None else 0


def pair_leaves(structure: Structure, tree: Tree, what: str) -> list[tuple[Constant | None, Tree]]:
    """Each leaf of `structure`, with what `tree` has for it. A leaf of that serves all below."""
    if not isinstance(structure, Node):
        if isinstance(tree, (list, tuple, dict)):
            raise ValueError(f"{what} has a {type(tree).__name__} where there is a single value")
        return [(structure, tree)]
    keys, children, _ = structure
    items = [tree] * len(children)
    if (opened := open_container(tree)) is not None:
        its_keys, items, _ = opened
        if (its_keys is None) != (keys is None) or set(its_keys or ()) != set(keys or ()):
            raise ValueError(f"{what} does not have the keys {list(keys or [])}")
        if len(items) != len(children):
            raise ValueError(f"{what} has {len(items)} items where there are {len(children)}")
        if keys is not None and its_keys is not None:
            by_key = dict(zip(its_keys, items, strict=True))
            items = [by_key[key] for key in keys]
    pairs = zip(children, items, strict=True)
    return [pair for child, item in pairs for pair in pair_leaves(child, item, what)]


def spread(structure: Structure, tree: Tree, what: str) -> list[Tree]:
    """What `tree` has for each array of `structure`."""
    return [item for leaf, item in pair_leaves(structure, tree, what) if leaf is None]


def flatten_numbers(tree: Tree, arrays: list[Tensor], name: str) -> Structure:
    """`flatten` for what is differentiated: numbers become arrays, and little else is allowed."""
    if isinstance(tree, Tensor):
        arrays.append(tree)
        return None
    if tree is None:
        return Constant(None)
    if isinstance(tree, (float, complex, int)):
        return flatten(asarray(tree), arrays)
    opened = open_container(tree)
    if opened is None:
        raise TypeError(
            f"{name}: cannot differentiate a {type(tree).__name__}, or with respect to one; "
            "it takes numweft arrays, in trees such as lists, dicts, dataclasses and modules"
        )
    keys, items, build = opened
    return Node(keys, tuple([flatten_numbers(item, arrays, name) for item in items]), build)
